//! Checks a guest's plain fields, by the table of fields.

use pvehatch_model::error::{Error, Result};
use pvehatch_plan::fields::GuestMessage;
use pvehatch_pve::fields::{Group, Setting};
use pvehatch_pve::qemu::ignition::{self, Args};

/// Each field that is named in one part of a guest, with its value in normal form.
pub(super) fn check(
    guest: &mut impl GuestMessage,
    group: Group,
    key: &str,
) -> Result<Vec<(Setting, String)>> {
    let mut values = Vec::new();
    for (name, field) in guest.part(group, key).fields() {
        let Some(text) = field.get() else { continue };
        let invalid = |path: Vec<&str>, cause: &str| match group {
            Group::Container | Group::Features => Error::invalid(cause).at(name),
            _ => Error::invalid(format!("{}: {cause}", path.join("."))).at(name),
        };
        let setting = Setting::find(group, key, name);
        let setting = setting
            .ok_or_else(|| invalid(group.path(key), &format!("such a slot has no {name}")))?;
        let value = setting
            .check(&text)
            .and_then(|value| own_files(&setting, value));
        let value = value.map_err(|cause| invalid(setting.path(), &cause))?;
        values.push((setting, value));
    }
    Ok(values)
}

/// A stored Ignition config holds another VM's secrets, and the planner takes a reference to one
/// for its own work.
fn own_files(setting: &Setting, value: String) -> Result<String, String> {
    let refers = match setting.key() {
        "args" => Args::parse(Some(&value)).ignition.is_some(),
        "cicustom" | "hookscript" => ignition::is_snippet(&value),
        _ => false,
    };
    match refers {
        true => Err("a stored Ignition config is attached only through `ignition`".to_owned()),
        false => Ok(value),
    }
}
