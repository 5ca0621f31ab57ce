//! Terraform configurations with many resources.

use std::ops::Range;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use pvehatch_sandbox::{CLIENT, find_binary, find_on_path};
use serde_json::{Value, json};

use super::manifests::write_images;
use super::{Costs, Fleet, exits};
use crate::figure::{self, Figure};
use crate::measure::peak_memory_during;

const PROVIDER: &str = "pvehatch.internal/pvehatch/pvehatch";
const VM: &str = "proxmox_virtual_environment_vm";

/// Only the agent's time counts, as Terraform's own is far larger.
pub(super) fn refresh(fleet: &Fleet) -> Costs {
    if find_on_path("terraform").is_none() {
        eprintln!("SKIPPED: a refresh needs terraform");
        return Ok(Vec::new());
    }
    let provider = find_binary("terraform-provider-pvehatch")?;
    let folder = provider.parent().context("a program has a folder")?;
    let overrides = format!("dev_overrides {{\n{PROVIDER:?} = {folder:?}\n}}");
    fleet.write(
        "cli.tfrc",
        format!("provider_installation {{\n{overrides}\n}}\n"),
    )?;
    write_images(fleet)?;
    let (mut snippets, mut images) = (json!({}), json!({}));
    for id in fleet.vmids() {
        let (name, file) = (format!("r{id}"), format!("{id}.raw"));
        images[&name] = json!({"name": name, "storage": "local", "file": file});
        snippets[&name] =
            json!({"name": format!("{id}.yaml"), "storage": "local", "content": "#cloud-config\n"});
    }
    let configuration = json!({
        "terraform": {"required_providers": {"pvehatch": {"source": PROVIDER}}},
        "resource": {"pvehatch_snippet": snippets, "pvehatch_image": images},
    });
    fleet.write("main.tf.json", configuration.to_string())?;
    let terraform = |line: &str| {
        let mut command = fleet.command(line);
        command.env("TF_CLI_CONFIG_FILE", "cli.tfrc");
        exits(command.env("CHECKPOINT_DISABLE", "1"), 0)
    };
    // More at once would only be turned away by the agent's limit on uploads.
    terraform("terraform apply -auto-approve -parallelism=2")?;
    let before = fleet.agent_time()?;
    terraform("terraform plan -detailed-exitcode")?;
    let cost = fleet.agent_time()? - before;
    Ok(vec![(
        "the agent's part in a Terraform refresh of N snippets and N images",
        cost,
    )])
}

pub(super) fn tools(fleet: &Fleet) -> Costs {
    let generated = fleet.each(|id| {
        let settings = format!("vm_id = {id}\n  kvm_arguments = \"-S\"\n  mac_addresses = []");
        format!("# __generated__ by Terraform\nresource \"{VM}\" \"r{id}\" {{\n  {settings}\n}}\n")
    });
    fleet.write("generated.tf", generated)?;
    fleet.write("plan.json", plan(fleet.vmids()).to_string())?;
    let check = || fleet.usual_cost("pvehatch terraform check plan.json", 2);
    let tidy = fleet.usual_cost("pvehatch terraform tidy --dry-run generated.tf", 0)?;
    let with_token = check()?;
    exits(
        &mut fleet.command(&format!("pvehatchd client edit {CLIENT} --api")),
        0,
    )?;
    Ok(vec![
        ("`terraform tidy` of N VMs", tidy),
        ("`terraform check` of N VMs", with_token),
        ("`terraform check` of N VMs, for `run`", check()?),
    ])
}

pub(super) fn memory_of_check(fleet: &Fleet, vms: u32) -> Result<Figure> {
    let plan = plan(1000..1000 + vms).to_string();
    fleet.write("plan.json", &plan)?;
    let mut check = fleet.command("pvehatch terraform check --offline plan.json");
    let mut check = check.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let peak = peak_memory_during(check.id(), || {
        let status = check.wait()?;
        ensure!(status.code() == Some(2), "the check ended with {status}");
        Ok(())
    })?;
    let name = format!("Peak memory of `terraform check` of {vms} VMs");
    let figure = Figure::new(name, figure::Value::Bytes(peak));
    Ok(figure.beside("the plan", figure::Value::Bytes(plan.len() as u64)))
}

/// Each VM is destroyed, and one with no id yet is made, with a snippet and a resource of pvehatch's.
fn plan(vmids: Range<u32>) -> Value {
    let (mut changes, mut written) = (Vec::new(), Vec::new());
    for id in vmids {
        let mut add = |kind: &str, name: &str, change: Value, expressions: Value| {
            let address = format!("{kind}.{name}{id}");
            changes.push(
                json!({"address": address, "mode": "managed", "type": kind, "change": change}),
            );
            written.push(json!({"address": address, "expressions": expressions}));
        };
        let create = |after: Value, unknown: Value| json!({"actions": ["create"], "after": after, "after_unknown": unknown});
        let old =
            json!({"actions": ["delete"], "before": {"vm_id": id, "name": format!("old{id}")}});
        add(VM, "old", old, json!({}));
        let seed = json!([{"vendor_data_file_id": format!("local:snippets/new{id}.yaml")}]);
        let new = json!({"name": format!("new{id}"), "initialization": seed});
        add(VM, "new", create(new, json!({"vm_id": true})), json!({}));
        let raw = json!([{"file_name": format!("new{id}.yaml"), "data": "#cloud-config\n"}]);
        let file = json!({"datastore_id": "local", "content_type": "snippets", "source_raw": raw});
        add(
            "proxmox_virtual_environment_file",
            "new",
            create(file, json!({})),
            json!({}),
        );
        let reference = json!({"vmid": {"references": [format!("{VM}.new{id}")]}});
        add(
            "pvehatch_vm",
            "new",
            create(json!({}), json!({"vmid": true})),
            reference,
        );
    }
    json!({
        "format_version": "1.2",
        "resource_changes": changes,
        "configuration": {"root_module": {"resources": written}},
    })
}
