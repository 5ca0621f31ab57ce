//! Replays `commands.json`, in order: exit code, stdout, stderr and the config afterwards.

use std::fs;
use std::time::Duration;

use pvehatch_sandbox::Node;
use regex::bytes::Regex;
use serde_json::Value;

use crate::{Lab, bytes, recording, text};

/// What the agent never runs, and the stand-ins lack or only sketch.
const NOT_STOOD_IN: &[&str] = &[
    "pct list",
    "pct pending",
    "pct status 200 --verbose",
    "pvesm list",
    "qm cloudinit pending",
    "qm destroy",
    "qm list",
    "qm pending",
    "qm showcmd",
    "pvesh get /cluster/resources",
    "pvesh get /nodes/pve1/dns",
    "pvesh get /nodes/pve1/lxc",
    "pvesh get /nodes/pve1/qemu",
    "pvesh get /nodes/pve1/storage",
    "pvesh get /storage",
    "pvesh set",
    // It reports on the mock that stood for QEMU in the recording.
    "qm status 104",
];

/// Progress reports of the programs that Proxmox calls.
const CHATTER: &str = r"(?m)^(Formatting|transferred|allocated target|clone |Creating filesystem|Filesystem UUID|Superblock|\t8193|INFO:|Wide character).*\n";
/// UUIDs, MAC addresses, salted hashes, times and free space.
const VARYING: &str =
    r"[0-9a-f]{8}-[0-9a-f-]{27}|BC:24:11(:..){3}|\$5\$\S+|ctime=\d+| +[1-9]\d+ +\d+ +\d+ +[\d.]+%";

#[test]
fn stand_ins_answer_as_the_real_tools_did() {
    let lab = Lab::empty();
    lay_out_the_recorded_node(&lab.node);
    let (chatter, varying) = (Regex::new(CHATTER).unwrap(), Regex::new(VARYING).unwrap());
    let steady = |bytes: &[u8]| {
        varying
            .replace_all(&chatter.replace_all(bytes, b""), b"*")
            .escape_ascii()
            .to_string()
    };

    let (mut replayed, mut differences) = (0, Vec::new());
    for record in recording("commands.json") {
        let argv: Vec<_> = record["argv"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap())
            .collect();
        // The long waits for a lock are replayed by a test of their own, beside this one.
        if NOT_STOOD_IN
            .iter()
            .any(|start| argv.join(" ").starts_with(start))
            || record["exit_code"] == 4
        {
            continue;
        }
        replayed += 1;
        for (field, actual) in replay(&lab.node, &record, &argv) {
            let expected =
                bytes(&record, field).unwrap_or_else(|| record[field].to_string().into());
            let (expected, actual) = (steady(&expected), steady(&actual));
            if expected != actual {
                differences.push(format!(
                    "{}: {field}\n  real     {expected}\n  stand-in {actual}",
                    argv.join(" ")
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(replayed, 255);
}

#[test]
fn a_held_lock_times_out_as_recorded() {
    std::thread::scope(|scope| {
        let records = recording("commands.json")
            .into_iter()
            .filter(|record| record["exit_code"] == 4);
        let replays = records.map(|record| {
            scope.spawn(move || {
                let lab = Lab::empty();
                let argv: Vec<_> = record["argv"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|word| word.as_str().unwrap())
                    .collect();
                for (field, actual) in replay(&lab.node, &record, &argv) {
                    assert_eq!(
                        text(&actual),
                        record[field].as_str().map_or("4".into(), str::to_owned)
                    );
                }
            })
        });
        assert_eq!(replays.count(), 2);
    });
}

/// Sets the scene as recorded, runs the command, and returns what it gave for each field.
fn replay(node: &Node, record: &Value, argv: &[&str]) -> Vec<(&'static str, Vec<u8>)> {
    let config = record["config_path"].as_str();
    if let (Some(path), Some(before)) = (config, bytes(record, "config_before")) {
        node.write(path, before).unwrap();
        let vmid = path.rsplit(['/', '.']).nth(1).unwrap().parse().unwrap();
        node.set_running(vmid, record["guest_state"].is_string())
            .unwrap();
    }
    let (locale, argv) = match argv {
        ["env", "LANG=C", rest @ ..] => ("C", rest),
        _ => ("C.UTF-8", argv),
    };
    let note = record["note"].as_str().unwrap_or_default();
    let mut lock = note
        .strip_prefix("another process holds flock on ")
        .map(|rest| {
            let file = fs::File::create(node.path(rest.split(' ').next().unwrap())).unwrap();
            file.lock().unwrap();
            file
        });
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| node.path(name));
    let mut command = node.tool(argv[0]);
    command.args(&argv[1..]).env("LANG", locale);
    command
        .stdout(fs::File::create(&stdout).unwrap())
        .stderr(fs::File::create(&stderr).unwrap());
    let mut child = command.spawn().unwrap();
    if note.ends_with("for 3 s") {
        while fs::read(&stderr).unwrap().is_empty() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
        lock.take().unwrap().unlock().unwrap();
    }
    let code = child.wait().unwrap().code().unwrap();

    let mut fields = vec![
        ("exit_code", code.to_string().into()),
        ("stdout", fs::read(stdout).unwrap()),
        ("stderr", fs::read(stderr).unwrap()),
    ];
    fields.extend(config.map(|path| {
        (
            "config_after",
            fs::read(node.path(path)).unwrap_or("null".into()),
        )
    }));
    fields
}

fn lay_out_the_recorded_node(node: &Node) {
    let write = |path: &str, content: &[u8]| node.write(path, content).unwrap();
    write(
        "/etc/pve/storage.cfg",
        include_bytes!("../../../recordings/samples/storage.cfg"),
    );
    for folder in ["/srv/My Files", "/srv/images", "/srv/store2"] {
        fs::create_dir_all(node.path(folder)).unwrap();
    }
    node.add_device("/dev/ttyUSB0", "tty", 188, 0).unwrap();
    node.write_script("/var/lib/vz/snippets/hook.sh", "#!/bin/sh\n")
        .unwrap();
    write("/var/lib/vz/snippets/noexec.sh", b"#!/bin/sh\n");
    write("/var/lib/vz/snippets/user.yaml", b"#cloud-config\n");
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHHMZi2kVfzyeMEdDBkaWWPORc1LQteSyZdn+yaf7KB1 alice@laptop.example\n";
    write("/srv/id.pub", key.as_bytes());
    write("/var/lib/vz/images/200/vm-200-disk-0.raw", b"rootfs");

    // The recorded `pvesm list` shows this volume, which no recorded command made.
    write(
        "/var/lib/vz/images/102/base-102-disk-0.qcow2",
        &blank_qcow2(""),
    );
    for folder in ["/srv/images", "/var/lib/vz/import"] {
        write(&format!("{folder}/cloud.qcow2"), &blank_qcow2(""));
        write(
            &format!("{folder}/overlay.qcow2"),
            &blank_qcow2("cloud.qcow2"),
        );
    }
    write("/srv/images/cloud.img", &blank_qcow2(""));
    write("/var/lib/vz/import/mislabelled.raw", &blank_qcow2(""));
    write("/srv/images/cloud.qcow2.xz", b"\xfd7zXZ\0");
    write("/srv/images/empty.raw", b"");
    fs::File::create(node.path("/srv/images/cloud.raw"))
        .unwrap()
        .set_len(32 << 20)
        .unwrap();
}

/// A 64 MiB disk, in a file as long as the one that `qemu-img create` made for the recording.
fn blank_qcow2(backing: &str) -> Vec<u8> {
    let mut image = vec![0; 196_616];
    let mut put =
        |offset: usize, field: &[u8]| image[offset..][..field.len()].copy_from_slice(field);
    put(0, b"QFI\xfb\0\0\0\x03");
    put(23, &[16]);
    put(24, &(64u64 << 20).to_be_bytes());
    put(39, &[1]);
    put(40, &196_608u64.to_be_bytes());
    if !backing.is_empty() {
        put(14, &[2, 0, 0, 0, 0, backing.len() as u8]);
        put(512, backing.as_bytes());
    }
    image
}
