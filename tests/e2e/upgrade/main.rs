//! Today's programs, on the files that 0.1.0 left on a node and a workstation.

#[allow(dead_code)]
#[path = "../terraform/project.rs"]
mod project;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use pvehatch_tests::{Sandbox, require_tool, run, wait_until};
use serde_json::{Value, json};

use project::{Project, repository};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/upgrade/0.1.0");
/// Some minutes after the files were written. The certificates in them last only a year.
const THEN: i64 = 1_798_632_300;
const HOLD: &str = "pvehatch-hold-200-b845fa6dd91d.yaml";

fn stored(path: &str) -> String {
    fs::read_to_string(Path::new(FILES).join(path)).unwrap()
}

/// A node and a workstation whose programs have been replaced, and whose clocks say [`THEN`].
struct Upgraded {
    project: Project,
    clock: Vec<(&'static str, String)>,
}

impl Upgraded {
    fn start() -> Option<Self> {
        if !require_tool("faketime") {
            return None;
        }
        let library =
            run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
        let offset = THEN - jiff::Timestamp::now().as_second();
        let clock = vec![
            ("LD_PRELOAD", library.ok().stdout.trim().to_owned()),
            ("FAKETIME", format!("{offset:+}")),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("NO_FAKE_STAT", "1".into()),
        ];
        let sb = Sandbox::builder().lay_out();
        restore_node(&sb);
        for (key, value) in &clock {
            sb.agent().set_env(key, value);
        }
        sb.start_agent();

        let identity = stored("workstation/identity.json");
        let identity = identity.replace("127.0.0.1:8016", &sb.address().to_string());
        let identity = sb.file("identity.json", identity);
        fs::set_permissions(identity, Permissions::from_mode(0o600)).unwrap();
        let project = Project::with("terraform", sb);
        Some(Self { project, clock })
    }

    #[track_caller]
    fn run(&self, mut command: Command) -> pvehatch_tests::Run {
        let identity = self.project.work_dir().join("identity.json");
        run(command
            .envs(self.clock.clone())
            .env("PVEHATCH_CONFIG", identity))
    }

    #[track_caller]
    fn sh(&self, line: &str) -> pvehatch_tests::Run {
        let mut command = self.project.command("sh");
        command.args(["-c", line]);
        self.run(command)
    }

    /// Takes up a configuration and its state, which must need no change, and destroys it.
    #[track_caller]
    fn plan_and_destroy(&self, name: &str) {
        let modules = repository().canonicalize().unwrap().join("controller");
        let configuration = stored(&format!("workstation/{name}.tf"));
        let configuration = configuration.replace("/usr/share/pvehatch", modules.to_str().unwrap());
        let p = &self.project;
        p.file("main.tf", configuration);
        p.file(
            "terraform.tfstate",
            stored(&format!("workstation/{name}-state.json")),
        );
        p.file("disk.img", disk());
        for line in ["get", "plan -detailed-exitcode", "destroy -auto-approve"] {
            self.run(p.tool_command(&Vec::from_iter(line.split(' '))))
                .ok();
        }
    }
}

fn disk() -> Vec<u8> {
    let mut disk = vec![0; 1 << 16];
    disk[510..512].copy_from_slice(&[0x55, 0xAA]);
    disk
}

/// Adds what git does not keep: modes, the image's time, and the disks.
fn restore_node(sb: &Sandbox) {
    let mut find = Command::new("find");
    find.args([&format!("{FILES}/node"), "-type", "f", "-printf", "/%P\n"]);
    for path in run(find).ok().stdout.lines() {
        sb.write(path, stored(&format!("node{path}")));
        if path.starts_with("/var") || path.starts_with("/etc/pve/priv") {
            fs::set_permissions(sb.path(path), Permissions::from_mode(0o600)).unwrap();
        }
    }
    for vmid in [201, 202] {
        sb.add_vm(vmid, sb.config(vmid));
        sb.write(
            format!("/var/lib/vz/images/{vmid}/vm-{vmid}-disk-0.raw"),
            disk(),
        );
    }
    let image = "/var/lib/vz/import/disk.raw";
    sb.write(image, disk());
    let record = stored("node/var/lib/vz/import/.pvehatch/disk.raw.json");
    let record: Value = serde_json::from_str(&record).unwrap();
    let (seconds, nanos) = serde_json::from_value(record["file"]["modified"].clone()).unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos);
    File::open(sb.path(image))
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[test]
fn clients_keep_their_grants_and_the_workstation_its_identity() {
    let Some(it) = Upgraded::start() else {
        return;
    };
    let clients = it.sh("pvehatchd client list --json").ok().json()["clients"].take();
    let row = |it: &Value| json!([it["name"], it["state"], it["read_only"]]);
    assert_eq!(
        Value::from_iter(clients.as_array().unwrap().iter().map(row)),
        json!([
            ["gone", "revoked", false],
            ["invited", "invited", false],
            ["terraform", "enrolled", false],
            ["viewer", "enrolled", true],
        ])
    );
    it.sh("pvehatch device remove 100 /dev/net/tun").ok();
    it.sh("pvehatch exec 100 -- true").fails("lacks --exec");
    it.sh("pvehatch identity renew && pvehatch status").ok();
}

#[test]
fn a_hold_and_a_boot_record_still_tell_what_a_start_will_do() {
    let Some(it) = Upgraded::start() else {
        return;
    };
    let vms = it.sh("pvehatch cloudinit check --json").exits(2).json()["vms"].take();
    let row = |it: &Value| json!([it["vmid"], it["verdict"], it["booted_id"]]);
    assert_eq!(
        Value::from_iter(vms.as_array().unwrap().iter().map(row)),
        json!([
            [200, "stable", "b68acfcac626876a138b93d6ea475f898e8181f7"],
            [
                202,
                "will_churn",
                "2fd789f9258ea26095a95c84a23665347f33f21b"
            ],
        ])
    );
    assert_eq!(vms[1]["certainty"], "recorded");
    wait_until("the cluster has a record of the hold", || {
        let record = format!("/etc/pve/priv/pvehatch/holds/{HOLD}@local.json");
        it.project.exists(record)
    });
}

#[test]
fn an_old_snippet_is_still_the_agents_own_and_an_old_image_keeps_its_source() {
    let Some(it) = Upgraded::start() else {
        return;
    };
    it.project.file("vendor.yaml", "#cloud-config\n");
    it.sh("pvehatch snippet put vendor.yaml --storage local")
        .ok();
    let images = it.sh("pvehatch image list --json").ok().json()["images"].take();
    assert_eq!(images[0]["sources"][0]["size"], 1 << 16);
}

#[test]
fn the_providers_state_needs_no_change_and_its_destroy_removes_what_it_added() {
    if let Some(it) = Upgraded::start().filter(|_| require_tool("terraform")) {
        it.plan_and_destroy("provider");
        let p = &it.project;
        p.assert_config(
            100,
            &["lxc.idmap"],
            &["/dev/net/tun", "mnt/media", "keyctl"],
        );
        p.assert_config(200, &["nameserver: 192.0.2.99"], &[HOLD]);
        assert_eq!(
            p.config(201),
            stored("node/etc/pve/nodes/pve1/qemu-server/201.conf")
        );
        assert!(!p.exists("/var/lib/vz/snippets/vendor.yaml"));
    }
}

#[test]
fn the_modules_state_needs_no_change_and_its_destroy_removes_what_they_added() {
    if let Some(it) = Upgraded::start().filter(|_| require_tool("terraform")) {
        it.plan_and_destroy("modules");
        it.project
            .assert_config(100, &["/dev/net/tun"], &["lxc.idmap"]);
        assert!(!it.project.exists("/var/lib/vz/snippets/mod.yaml"));
    }
}
