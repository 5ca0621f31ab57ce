//! What SSH and SFTP refuse.

use std::fs;

use pvehatch_tests::{OpenRun, Sandbox};

use crate::sandbox;
use crate::ssh::{Sftp, Ssh, address_of, counted};

const SNIPPETS: &str = "/var/lib/vz/snippets";
const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const WRITE: u8 = 6;
const HANDLE: u8 = 102;

/// The handle, or the message of the refusal.
fn open(sftp: &mut Sftp, path: &str, flags: u32) -> Result<Vec<u8>, String> {
    match sftp.ask(
        OPEN,
        &[&counted(path.as_bytes()), &flags.to_be_bytes(), &[0; 4]],
    ) {
        answer if answer[0] == HANDLE => Ok(answer[5..].to_vec()),
        answer => Err(String::from_utf8_lossy(&answer).into()),
    }
}

#[test]
fn an_unknown_command_is_refused_unquoted_with_the_versions_that_work() {
    let sb = sandbox();
    let front = sb.open_run();
    let (code, output) = Ssh::to(&front, "pve1").exec("echo hunter2 > /root/x", &[0; 3 << 20]);
    assert!(
        code == 1 && output.contains("no shell") && output.contains("0.111.1"),
        "{output}"
    );
    assert!(
        !output.contains("hunter2") && !front.end(1).warns("no shell").stderr.contains("hunter2")
    );
}

#[test]
fn only_a_granted_snippet_of_at_most_a_mebibyte_is_written() {
    let sb = crate::capped();
    sb.grant(["--remove-snippet", "*", "--add-snippet", "tf-*"]);
    let front = sb.open_run();
    let ssh = Ssh::to(&front, "pve1");
    let mut sftp = ssh.sftp();
    for (path, cause) in [
        ("/etc/cron.d/tf-a", "not the snippets folder"),
        ("/var/lib/vz/dump/tf-a", "not the snippets folder"),
        ("/var/lib/vz/snippets/../tf-a", "not the snippets folder"),
        (
            "/var/lib/vz/snippets/other.yaml",
            "--add-snippet other.yaml",
        ),
    ] {
        let (code, output) = ssh.exec(&format!("tee {path}"), b"x");
        assert!(code == 1 && output.contains(cause), "{output}");
        assert!(open(&mut sftp, path, 0x1a).unwrap_err().contains(cause));
        assert!(!sb.exists(path));
    }

    let path = format!("{SNIPPETS}/tf-large");
    assert!(
        ssh.exec(&format!("tee {path}"), &vec![b'x'; (1 << 20) + 1])
            .1
            .contains("1 MiB")
    );
    let handle = open(&mut sftp, &path, 0x1a).unwrap();
    let mut write = |offset: u64| {
        String::from_utf8_lossy(&sftp.ask(WRITE, &[&handle, &offset.to_be_bytes(), &counted(b"x")]))
            .into_owned()
    };
    assert!(!write(0).contains("1 MiB") && write(u64::MAX).contains("1 MiB"));
    sftp.ask(CLOSE, &[&handle]);
    assert!(!sb.exists(&path));
    assert_eq!(ssh.exec(&format!("tee {path}"), &vec![b'x'; 1 << 20]).0, 0);
    assert_eq!(sb.read(&path).len(), 1 << 20);
}

#[test]
fn sftp_reads_nothing_and_hangs_up_on_an_endless_packet() {
    let sb = crate::capped();
    sb.write(format!("{SNIPPETS}/owners.yaml"), "secret");
    let front = sb.open_run();
    let ssh = Ssh::to(&front, "pve1");
    let mut sftp = ssh.sftp();
    assert!(open(&mut sftp, &format!("{SNIPPETS}/owners.yaml"), 1).is_err());
    assert!(sftp.exchange(&u32::MAX.to_be_bytes()).is_err());
}

#[test]
fn a_nodes_real_address_is_answered_only_under_a_separate_home() {
    let sb = sandbox();
    let start = || OpenRun::start(sb.command("pvehatch").arg("run").env("HOME", sb.work_dir()));
    let plain = start();
    assert_eq!(plain.environment["HOME"], sb.work_dir().to_str().unwrap());
    assert!(Ssh::dial(&plain, "127.0.0.1", plain.secret()).is_err());
    let name = address_of(&plain, "pve1");
    plain.end(1).warns("--separate-home");

    sb.file(
        "main.tf",
        "provider \"proxmox\" {\n  ssh {\n    node {\n      address = var.host\n    }\n  }\n}\n",
    );
    sb.file(".ssh/known_hosts", "the node's own key");
    let separate = start();
    assert_eq!(
        fs::read(format!("{}/.ssh/known_hosts", separate.environment["HOME"])).unwrap(),
        b""
    );
    let ssh = Ssh::dial(&separate, "127.0.0.1", separate.secret()).unwrap();
    assert_eq!(ssh.exec(&format!("tee {SNIPPETS}/a"), b"x").0, 0);
    assert!(name.ends_with(".invalid") && address_of(&separate, "pve1") == name);
}

#[test]
fn another_identity_has_another_host_name() {
    let (one, other) = (sandbox(), Sandbox::builder().grant(["--api"]).start());
    assert_ne!(
        address_of(&one.open_run(), "pve1"),
        address_of(&other.open_run(), "pve1")
    );
}

#[test]
fn a_ninth_open_file_is_refused() {
    let sb = crate::capped();
    let front = sb.open_run();
    let ssh = Ssh::to(&front, "pve1");
    let mut sftp = ssh.sftp();
    let mut create = |number: u32| open(&mut sftp, &format!("{SNIPPETS}/{number}"), 0x1a);
    assert!((0..8).all(|number| create(number).is_ok()));
    assert!(create(8).unwrap_err().contains("at most 8 files"));
}
