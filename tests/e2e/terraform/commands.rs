//! `pvehatch terraform check`, `adopt` and `tidy`. Each finding has its own tests beside its code.

use pvehatch_client::{Client, IdentitySource, stub};
use pvehatch_proto::v1::DescribeGuestsRequest;
use pvehatch_proto::v1::inventory_service_client::InventoryServiceClient;
use pvehatch_tests::{Sandbox, run};
use serde_json::{Value, json};

use crate::project::{Project, repository};

with_both_tools!(
    what_adopt_prints_is_formatted_and_imports_without_a_change,
    an_imported_secret_stays_on_the_node_whether_or_not_it_is_declared,
    check_finds_a_key_that_terraform_drops,
);

fn update(vmid: u32, before: Value, after: Value) -> String {
    let [before, after] = [before, after].map(|disks| json!({"vm_id": vmid, "disk": disks}));
    let plan = json!({"format_version": "1.2", "resource_changes": [{
        "address": "proxmox_virtual_environment_vm.web",
        "mode": "managed",
        "type": "proxmox_virtual_environment_vm",
        "change": {"actions": ["update"], "before": before, "after": after},
    }]});
    plan.to_string()
}

fn growing_scsi0(vmid: u32) -> String {
    let disk = |size| json!([{"interface": "scsi0", "size": size}]);
    update(vmid, disk(8), disk(16))
}

#[test]
fn check_finds_with_the_nodes_help_a_disk_that_the_plan_does_not_show() {
    let sb = Sandbox::start();
    sb.file("plan.json", growing_scsi0(200));
    sb.cli(["terraform", "check", "plan.json"])
        .ok()
        .prints("Nothing found");

    sb.tool(["qm", "set", "200", "--scsi1", "local:1"]).ok();
    sb.cli(["terraform", "check", "plan.json"])
        .exits(2)
        .prints("1G) will be detached from VM 200");
    let found = sb.cli_stdin(["terraform", "check", "--json", "-"], growing_scsi0(200));
    assert_eq!(
        found.exits(2).json()["findings"][0]["code"],
        "disk_detached"
    );
    sb.cli(["terraform", "check", "--offline", "plan.json"])
        .ok();
}

#[test]
fn check_never_passes_in_silence_what_it_could_not_ask_about() {
    let sb = Sandbox::start();
    sb.cli_stdin(["terraform", "check", "-"], growing_scsi0(5000))
        .ok()
        .warns("judged by the plan alone");
    sb.cli_stdin(["terraform", "check", "-"], "{}")
        .fails("not a plan");
    sb.stop_agent();
    sb.cli_stdin(["terraform", "check", "-"], growing_scsi0(200))
        .fails("--offline");
}

#[tokio::test]
async fn a_description_holds_no_secret() {
    let sb = Sandbox::start();
    sb.add_vm(
        201,
        "#hunter2\nargs: -x hunter2\ncipassword: hunter2\nmemory: 512\n",
    );
    sb.add_container(
        101,
        "env: A=hunter2\nlxc.environment: B=hunter2\nlxc.idmap: u 0 100000 1\n",
    );
    let client = Client::new(IdentitySource::File(sb.identity())).unwrap();
    let answer = client.on_node(None, |node| async move {
        let request = DescribeGuestsRequest {
            vmids: vec![101, 201],
        };
        Ok(stub!(InventoryServiceClient, node)
            .describe_guests(request)
            .await?
            .into_inner())
    });
    let text = json!(answer.await.unwrap()).to_string();
    assert!(!text.contains("hunter2"), "{text}");
    for shown in ["cipassword", "lxc.environment", "512", "u 0 100000 1"] {
        assert!(text.contains(shown), "{text}");
    }
}

fn what_adopt_prints_is_formatted_and_imports_without_a_change(p: &Project) {
    p.grant(["--add-feature", "affinity"]);
    p.add_container(142, concat!(
        "arch: amd64\ndev0: /dev/dri/renderD128,gid=104\nhostname: media\nmp0: /srv/media,mp=/mnt/media\n",
        "ostype: debian\nrootfs: local:142/vm-142-disk-0.raw,size=8G\nunprivileged: 1\n",
    ));
    p.tool(["qm", "set", "200", "--affinity", "0"]).ok();
    let example = repository().join("docs/terraform/examples/adopt/pvehatch.tf");
    assert_eq!(
        p.cli(["terraform", "adopt", "142"]).ok().stdout,
        std::fs::read_to_string(example).unwrap()
    );

    let printed = p
        .cli(["terraform", "adopt", "200", "142"])
        .ok()
        .prints("[cpu[0].affinity]")
        .stdout;
    let ours: Vec<&str> = printed
        .split("\n\n")
        .filter(|block| !block.contains("to = proxmox_"))
        .collect();
    p.configure(&ours.join("\n\n"));
    run(p.tool_command(&["fmt", "-check", "-diff"])).ok();
    p.apply()
        .ok()
        .prints("2 imported, 0 added, 0 changed, 0 destroyed");
    p.plan().ok();

    // Dropping an adopted setting removes it, although no apply has changed the resource yet.
    let start = printed.find("  devices").unwrap();
    let devices = &printed[start..printed.find("  mounts").unwrap()];
    p.configure(&ours.join("\n\n").replace(devices, ""))
        .apply()
        .ok();
    p.assert_config(142, &["mp0: /srv/media"], &["dev0"]);
}

#[test]
fn tidy_rewrites_the_file_unless_it_is_a_dry_run_or_cannot() {
    let sb = Sandbox::builder().lay_out();
    let generated =
        "resource \"proxmox_virtual_environment_vm\" \"a\" {\n  mac_addresses = []\n}\n";
    let path = sb.file("generated.tf", generated);
    let text = || std::fs::read_to_string(&path).unwrap();
    sb.cli(["terraform", "tidy", "--dry-run", "generated.tf"])
        .ok()
        .prints("generated.tf:2:");
    assert_eq!(text(), generated);
    sb.cli(["terraform", "tidy", "generated.tf"]).ok();
    assert_eq!(text(), generated.replace("  mac_addresses = []\n", ""));

    sb.file("generated.tf", "a = {");
    sb.cli(["terraform", "tidy", "generated.tf"])
        .fails("line 1 is not valid HCL");
    assert_eq!(text(), "a = {");
}

fn check_finds_a_key_that_terraform_drops(p: &Project) {
    let check = |option: &str| {
        p.configure(&format!(
            r#"resource "pvehatch_container" "a" {{
                 vmid   = 100
                 mounts = {{ m = {{ source = "/srv", target = "/m", {option} = true }} }}
               }}
               resource "pvehatch_vm" "a" {{
                 vmid       = 200
                 cloud_init = {{ ssh_keys_file = "later.pub" }}
               }}"#
        ));
        p.tf(&["plan", "-out=plan"]).ok();
        let plan = p.tf(&["show", "-json", "plan"]).ok().stdout;
        p.cli_stdin(["terraform", "check", "-"], plan)
    };
    check("readonly")
        .exits(2)
        .prints("mounts.m.readonly is no key")
        .prints("read_only");
    check("read_only").ok();
}

fn an_imported_secret_stays_on_the_node_whether_or_not_it_is_declared(p: &Project) {
    let args = "-fw_cfg name=opt/a,string=hunter2";
    p.tool(["qm", "set", "200", "--args", args, "--agent", "1"])
        .ok();
    let adopted = p
        .cli(["terraform", "adopt", "200"])
        .ok()
        .prints("[kvm_arguments]");
    assert!(!adopted.warns("each plan hangs").stdout.contains("hunter2"));

    let vm = |body: &str| {
        p.configure(&format!(
            "resource \"pvehatch_vm\" \"a\" {{\nvmid = 200\n{body}\n}}"
        ))
    };
    vm(&format!("args = {args:?}"))
        .tf(&["import", "pvehatch_vm.a", "200"])
        .ok();
    p.plan().ok();
    vm("cores = 7").apply().ok();
    p.assert_config(200, &["cores: 7", args], &[]);
}
