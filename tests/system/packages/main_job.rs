use std::io::Read;

use pvehatch_tests::system::{Machine, Release};
use pvehatch_tests::wait_until;

use crate::release::can_be_made;
use crate::{GRANT, agent, bare_node, debs, journal};

#[test]
fn the_debs_do_the_main_job_on_bookworm() {
    main_job(Release::Bookworm);
}

#[test]
fn the_debs_do_the_main_job_on_trixie() {
    main_job(Release::Trixie);
}

fn main_job(release: Release) {
    let Some(node) = bare_node(release).filter(|_| can_be_made()) else {
        return;
    };
    debs::install_from_the_repository(&node);
    is_set_up(&node);
    node.enrol(GRANT);
    passes_a_device_through(&node);
    imports_a_disk(&node);
    warns_of_churn(&node);
    assert_eq!(agent(&node, "NRestarts"), "0");
}

fn is_set_up(node: &Machine) {
    assert_eq!(agent(node, "ActiveState"), "active");
    node.sh("systemctl is-enabled pvehatchd; systemctl is-enabled pvehatch-pin");
    node.sh("systemd-analyze security --threshold=40 pvehatchd.service");
    assert_eq!(
        node.sh("systemd-analyze verify --man=no pvehatchd.service pvehatch-pin.service 2>&1"),
        ""
    );
    node.sh(
        "for program in pvehatch pvehatchd; do
            test -s /usr/share/man/man1/$program.1.gz
            test -s /usr/share/zsh/vendor-completions/_$program
            source /usr/share/bash-completion/completions/$program
            complete -p $program
        done
        test -x /usr/share/terraform/plugins/*/pvehatch/pvehatch/*/linux_*/terraform-provider-pvehatch_v*
        test -s /usr/share/pvehatch/terraform/modules/container/main.tf",
    );
}

fn passes_a_device_through(node: &Machine) {
    node.sh("pvehatch device add 100 /dev/net/tun");
    assert!(
        node.read("/etc/pve/lxc/100.conf")
            .contains("dev255: /dev/net/tun")
    );
    node.exec(["pvehatch", "device", "add", "100", "/dev/null"])
        .fails("may not");

    let is_pct = |record: &serde_json::Value| {
        record["UNIT"]
            .as_str()
            .is_some_and(|unit| unit.starts_with("pvehatch-run-"))
            && record["MESSAGE"]
                .as_str()
                .is_some_and(|text| text.contains("pct set 100"))
    };
    assert!(journal(node, "_PID=1 JOB_RESULT=done").iter().any(is_pct));

    let audit = "_SYSTEMD_UNIT=pvehatchd.service AUDIT=1 CLIENT=test GUEST=100";
    let changed = journal(node, &format!("{audit} RESULT=changed"));
    assert_eq!(changed.len(), 1);
    assert_eq!(
        (&changed[0]["KEY"], &changed[0]["AFTER"]),
        (&"dev255".into(), &"/dev/net/tun".into())
    );
    assert_eq!(journal(node, &format!("{audit} RESULT=refused")).len(), 1);
}

fn imports_a_disk(node: &Machine) {
    let disk: Vec<u8> = (0..1 << 20).map(|offset| (offset % 251) as u8).collect();
    let mut packed = Vec::new();
    liblzma::read::XzEncoder::new(&disk[..], 0)
        .read_to_end(&mut packed)
        .unwrap();
    node.write("/root/disk.raw", &disk);
    node.write("/root/disk.raw.xz", packed);

    let import = "pvehatch disk import 200 scsi1 disk.raw.xz --storage local";
    node.sh(import);
    node.sh("cmp disk.raw /var/lib/vz/images/200/vm-200-disk-1.raw");
    let calls = node.read("/var/log/tool-calls.jsonl");
    node.sh(import);
    assert_eq!(node.read("/var/log/tool-calls.jsonl"), calls);
}

fn warns_of_churn(node: &Machine) {
    node.sh("pvehatch cloudinit check");
    node.write("/etc/resolv.conf", "nameserver 192.0.2.54\n");
    node.exec(["pvehatch", "cloudinit", "check"])
        .exits(2)
        .prints("200");
    wait_until("the alert is in the journal", || {
        node.holds("journalctl --unit=pvehatchd --priority=warning | grep 'resolv.conf'")
    });
    wait_until("root has mail", || node.holds("grep 200 /var/mail/root"));
}
