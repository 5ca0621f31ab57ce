//! Writes the configuration with which Terraform takes over existing guests.

use pvehatch_proto::v1::{GuestDescription, GuestKind, Warning};
use pvehatch_pve::props::Props;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::settings::{Settings, hiding};
use crate::{bpg, token};

/// What to write for one guest.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Adoption {
    pub vmid: u32,
    /// The address of bpg's resource.
    pub address: String,
    /// What bpg's resource needs in `ignore_changes`.
    pub ignore_changes: Vec<String>,
    /// The `import` blocks and the pvehatch resource, formatted as by `terraform fmt`.
    pub hcl: String,
    pub warnings: Vec<Warning>,
}

/// `guests` pairs each guest with its exported settings.
pub fn adopt(guests: &[(GuestDescription, Settings)]) -> Vec<Adoption> {
    let labels: Vec<String> = guests.iter().map(|(guest, _)| label(guest)).collect();
    let each = guests
        .iter()
        .zip(&labels)
        .map(|((guest, settings), label)| {
            match labels.iter().filter(|other| *other == label).count() {
                1 => adopt_one(guest, settings, label),
                _ => adopt_one(guest, settings, &format!("{label}_{}", guest.vmid)),
            }
        });
    each.collect()
}

fn adopt_one(guest: &GuestDescription, exported: &Settings, label: &str) -> Adoption {
    let (noun, theirs, ours) = match guest.kind() {
        GuestKind::Container => ("Container", bpg::CONTAINER, "pvehatch_container"),
        _ => ("VM", bpg::VM, "pvehatch_vm"),
    };
    let (vmid, address) = (guest.vmid, format!("{theirs}.{label}"));
    let settings = exported.closed_to_tokens();
    let ignore_changes = ignore_changes(guest, &settings);
    let import = |to: &str, id: &str| format!("import {{\n  to = {to}\n  id = {}\n}}\n", quote(id));

    let mut hcl = format!("# {noun} {vmid}\n");
    hcl += &import(&address, &format!("{}/{vmid}", guest.node));
    if !ignore_changes.is_empty() {
        hcl += &format!(
            "\n# {address} needs this block.\n\
             # `pvehatch terraform tidy` adds it to generated configuration.\n\
             #   lifecycle {{\n#     ignore_changes = [{}]\n#   }}\n",
            ignore_changes.join(", ")
        );
    }
    if !settings.keys.is_empty() {
        let mut keys = Map::from_iter([("vmid".to_owned(), vmid.into())]);
        keys.extend(settings.keys);
        hcl += &format!(
            "\n{}",
            import(&format!("{ours}.{label}"), &vmid.to_string())
        );
        hcl += &format!("\nresource \"{ours}\" \"{label}\" {}\n", object(&keys, ""));
    }
    let has_agent = guest.settings.iter().any(|it| {
        it.key == "agent" && Props::parse(it.value(), "enabled").flag("enabled") == Some(true)
    });
    Adoption {
        vmid,
        address,
        ignore_changes,
        hcl,
        warnings: Vec::from_iter(has_agent.then(|| bpg::agent_warning(&format!("VM {vmid}")))),
    }
}

/// An export leaves out secrets and what the grant does not cover, but bpg sees those too.
fn ignore_changes(guest: &GuestDescription, settings: &Settings) -> Vec<String> {
    let mut names = settings.ignore_changes();
    for setting in &guest.settings {
        if token::is_closed(guest.kind(), &setting.key, setting.value()) {
            names.extend(hiding(guest.kind(), &setting.key, setting.value()));
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}

fn label(guest: &GuestDescription) -> String {
    let keep = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '_'
        }
    };
    let name: String = guest.name.chars().map(keep).collect();
    match name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        true => name,
        false => format!("guest_{}", guest.vmid),
    }
}

fn expression(value: &Value, indent: &str) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Object(keys) => object(keys, indent),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            let numbers: Vec<String> = items.iter().map(Value::to_string).collect();
            format!("[{}]", numbers.join(", "))
        }
        Value::Array(items) => {
            let inner = format!("{indent}  ");
            let line = |item| format!("{inner}{},\n", expression(item, &inner));
            format!("[\n{}{indent}]", items.iter().map(line).collect::<String>())
        }
        scalar => scalar.to_string(),
    }
}

fn object(keys: &Map<String, Value>, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let name = |key: &str| match hcl_edit::Ident::try_new(key) {
        Ok(_) if key != "for" => key.to_owned(),
        _ => quote(key),
    };
    let lines: Vec<_> = keys
        .iter()
        .map(|(k, v)| (name(k), expression(v, &inner)))
        .collect();
    let mut text = String::from("{\n");
    // `terraform fmt` lines up the equals signs of neighbours that take one line each.
    for run in lines.chunk_by(|a, b| !a.1.contains('\n') && !b.1.contains('\n')) {
        let width = run
            .iter()
            .map(|(key, _)| key.chars().count())
            .max()
            .unwrap_or(0);
        text.extend(
            run.iter()
                .map(|(key, value)| format!("{inner}{key:width$} = {value}\n")),
        );
    }
    text + indent + "}"
}

/// A string in which nothing is interpolated.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    let mut rest = text.chars().peekable();
    while let Some(character) = rest.next() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            '$' | '%' if rest.peek() == Some(&'{') => quoted.extend([character, character]),
            // HCL would take a sign before a doubled one for part of the escape.
            '$' | '%' if rest.peek() == Some(&character) => {
                quoted += &format!("\\u{:04x}", u32::from(character));
            }
            _ if character.is_control() => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use pvehatch_proto::v1::GuestSetting;
    use serde_json::json;

    use super::*;

    fn vm(vmid: u32, name: &str, settings: Value) -> (GuestDescription, Settings) {
        let guest = GuestDescription {
            vmid,
            kind: GuestKind::Vm.into(),
            name: name.into(),
            node: "pve1".into(),
            ..GuestDescription::default()
        };
        (guest, Settings::exported(GuestKind::Vm, settings))
    }

    #[test]
    fn text_from_the_node_stays_text() {
        let text = "\"${file(\"/x\")}\" $${a} %{if} $(id) \\ \n\t é";
        let parsed: hcl_edit::expr::Expression = quote(text).parse().unwrap();
        assert_eq!(parsed.as_str(), Some(text));
    }

    #[test]
    fn labels_are_valid_and_distinct() {
        let names = [
            (1, "Web.example"),
            (2, "web-example"),
            (3, "9lives"),
            (4, "db"),
        ];
        let guests = names.map(|(vmid, name)| vm(vmid, name, json!({})));
        let adopted = adopt(&guests);
        let labels: Vec<_> = adopted
            .iter()
            .filter_map(|a| a.address.split('.').nth(1))
            .collect();
        assert_eq!(labels, ["web_example_1", "web_example_2", "guest_3", "db"]);
    }

    #[test]
    fn a_guest_that_a_token_can_manage_gets_only_its_import() {
        let adopted = adopt(&[vm(150, "db", json!({"memory": 512}))]);
        assert_eq!(
            adopted[0].hcl,
            "# VM 150\nimport {\n  to = proxmox_virtual_environment_vm.db\n  id = \"pve1/150\"\n}\n"
        );
    }

    #[test]
    fn only_a_guest_agent_that_is_on_draws_a_warning() {
        for (agent, warnings) in [("1", 1), ("enabled=1,type=isa", 1), ("0,type=isa", 0)] {
            let mut guest = vm(150, "db", json!({}));
            guest.0.settings.push(GuestSetting {
                key: "agent".into(),
                value: Some(agent.into()),
            });
            assert_eq!(adopt(&[guest])[0].warnings.len(), warnings, "{agent}");
        }
    }

    #[test]
    fn a_setting_that_is_not_exported_is_still_ignored() {
        let mut guest = vm(150, "db", json!({}));
        guest.0.settings.push(GuestSetting {
            key: "args".into(),
            value: None,
        });
        assert_eq!(adopt(&[guest])[0].ignore_changes, ["kvm_arguments"]);
    }
}
