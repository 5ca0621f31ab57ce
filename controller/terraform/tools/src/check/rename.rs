//! Resources that get a new address without a `moved` block.

use serde_json::Value;

use super::plan::{Action, Resource, is_unknown};
use super::{Code, Finding};
use crate::bpg::is_set;

pub(super) fn without_moved(resources: &[Resource]) -> Vec<Finding> {
    let with = |action| resources.iter().filter(move |it| it.action == action);
    let finding = |old: &Resource| {
        let new = with(Action::Create).find(|new| is_same(old, new))?;
        let (from, to) = (&old.address, &new.address);
        let message =
            format!("it seems to be renamed to {to}, which Terraform takes for another resource");
        let mut finding = Finding::new(Code::RenamedWithoutMoved, old, message)
            .detail(match old.guest_kind() {
                Some(_) => "the guest is destroyed, and an empty one is made",
                None => "destroying the old one can remove what the new one has just written",
            })
            .fix(format!(
                "add a moved block with from = {from} and to = {to}"
            ));
        if let (Some(vmid), Some(other)) = (old.vmid(), new.vmid())
            && vmid != other
        {
            finding = finding.fix(format!(
                "keep the id {vmid}, or the guest is replaced even so"
            ));
        }
        Some(finding)
    };
    with(Action::Destroy).filter_map(finding).collect()
}

fn is_same(old: &Resource, new: &Resource) -> bool {
    let is_ours = old.kind.starts_with("pvehatch_");
    let same_id = old.vmid().is_some() && old.vmid() == new.vmid();
    let same_name = name(&old.before).is_some_and(|it| name(&new.after) == Some(it))
        && ["storage", "node"]
            .iter()
            .all(|key| old.before[key] == new.after[key]);
    // Of a guest that is made anew in the same plan, only the reference is known.
    let follows_guest = is_unknown(&new.after["vmid"])
        && (new.after.as_object().into_iter().flatten())
            .all(|(key, value)| is_unknown(value) || old.before[key] == *value);
    old.kind == new.kind
        && (is_ours || old.guest_kind().is_some())
        && (same_id || same_name || follows_guest)
}

fn name(values: &Value) -> Option<&Value> {
    let names = [&values["name"], &values["initialization"][0]["hostname"]];
    names.into_iter().find(|name| is_set(name))
}
