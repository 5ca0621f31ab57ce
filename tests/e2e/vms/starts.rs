//! A plan, `doctor` and `guest start` agree on whether a VM will start, and failures tell the truth.

use pvehatch_tests::{Fault, Sandbox};

use crate::*;

const GPU: &str = "pci: { hostpci0: { host: '00:02.0' } }";

fn sandbox() -> Sandbox {
    let grant = "--power --unlock --pci 0000:00:02.0 --snippet *";
    Sandbox::builder().grant(grant.split(' ')).start()
}

/// Whether the stand-in starts the VM, which is then stopped again.
fn starts(sb: &Sandbox) -> bool {
    let qm = |verb| sb.tool(["qm", verb, "200"]).code == 0;
    qm("start") && qm("stop")
}

fn doctor(sb: &Sandbox) -> String {
    sb.cli(["doctor", "200", "--json"]).stdout
}

#[test]
fn what_stops_a_start_is_found_by_doctor_and_refused_by_guest_start() {
    let sb = sandbox();
    sb.write("/var/lib/vz/template/iso/a.iso", "iso");
    let sound = sb.config(200);
    assert!(starts(&sb));
    for (lines, code, cause) in [
        ("ide0: local:iso/a.iso", "iso_lacks_media", "without media="),
        (
            "cicustom: user=local:snippets/gone.yaml",
            "snippet_missing",
            "gone.yaml",
        ),
        (
            "net1: virtio=BC:24:11:00:02:01,bridge=vmbr9",
            "bridge_missing",
            "vmbr9",
        ),
        (
            "hostpci0: 00:02.0,legacy-igd=1",
            "settings_conflict",
            "vga: none",
        ),
        ("hostpci0: 00:02.0,pcie=1", "settings_conflict", "q35"),
        ("lock: backup", "lock_stale", "locked (backup)"),
    ] {
        sb.set_config(200, format!("{lines}\n{sound}"));
        assert!(doctor(&sb).contains(code), "{lines}: {}", doctor(&sb));
        sb.cli(["guest", "start", "200"]).fails(cause);
        assert_eq!(calls(&sb), [""; 0]);
        assert!(!starts(&sb), "{lines}");
    }
}

#[test]
fn without_an_iommu_a_plan_may_mend_or_ignore_a_pci_device_but_not_add_or_change_one() {
    let sb = sandbox();
    sb.remove_iommu();
    assert_refused(&sb, &vm(200, GPU), "without an IOMMU");

    prepend(&sb, 200, "hostpci0: 00:02.0");
    assert!(!starts(&sb) && doctor(&sb).contains("iommu_missing"));
    assert_refused(
        &sb,
        &vm(200, "pci: { hostpci0: { rombar: false } }"),
        "without an IOMMU",
    );
    assert_eq!(warnings(&sb, &vm(200, "cores: 4")), ["no_iommu"]);
    assert_eq!(warnings(&sb, &vm(200, "cores: 2")), [""; 0]);
    sb.apply(vm(200, "delete: [hostpci0]")).ok();
    assert!(starts(&sb));
}

#[test]
fn one_of_two_missing_snippets_can_be_mended_alone() {
    let sb = sandbox();
    prepend(
        &sb,
        200,
        "cicustom: user=local:snippets/a.yaml,vendor=local:snippets/b.yaml",
    );
    let mend = vm(200, "delete: [cloud_init.user_data]");
    sb.apply(mend).ok().prints("cicustom");
    assert!(doctor(&sb).contains("b.yaml") && !doctor(&sb).contains("a.yaml"));
}

#[test]
fn a_pci_device_is_not_taken_from_a_running_container() {
    let sb = sandbox();
    prepend(&sb, 100, "dev0: /dev/dri/renderD128");
    assert!(warnings(&sb, &vm(200, GPU)).contains(&"pci_in_use".to_owned()));
    sb.set_running(100, true);
    assert_refused(&sb, &vm(200, GPU), "container 100, which is running");
    let mediated = "pci: { hostpci0: { host: '00:02.0', mdev: i915-GVTg_V5_4 } }";
    assert_eq!(warnings(&sb, &vm(200, mediated)), ["pci_device"]);

    prepend(&sb, 200, "hostpci0: 00:02.0");
    assert!(doctor(&sb).contains("pci_used_by_container"));
    sb.cli(["guest", "start", "200"]).fails("container 100");
}

#[test]
fn a_vm_that_would_not_come_back_is_restarted_only_by_a_plan_that_mends_it() {
    let sb = sandbox();
    sb.set_running(200, true);
    prepend(&sb, 200, "hostpci0: 00:02.0,pcie=1");
    let apply = |settings| sb.cli_stdin(["apply", "-f", "-", "--restart"], vm(200, settings));
    apply("cores: 4").fails("q35");
    sb.cli(["guest", "restart", "200"]).fails("q35");
    assert_eq!(calls(&sb), [""; 0]);
    apply("machine: q35").ok();
    assert_eq!(
        calls(&sb),
        ["qm set 200", "qm shutdown 200", "qm start 200"]
    );
}

#[test]
fn a_failed_start_gives_qemus_own_cause() {
    let sb = sandbox();
    prepend(&sb, 200, "hostpci0: 00:02.0,romfile=gone.rom");
    sb.cli(["guest", "start", "200"])
        .fails("failed to find romfile");
}

#[test]
fn a_failed_start_does_not_quote_args() {
    let sb = sandbox();
    // With a hookscript, the missing file is left for QEMU to find.
    sb.write_script("/var/lib/vz/snippets/hook.sh", "#!/bin/sh\n");
    prepend(
        &sb,
        200,
        "hookscript: local:snippets/hook.sh\nargs: -fw_cfg name=opt/hunter2,file=/gone",
    );
    let run = sb
        .cli(["guest", "start", "200"])
        .fails("-fw_cfg (hidden): can't load");
    assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
}

#[test]
fn unlocking_names_a_snapshot_that_is_half_deleted() {
    let sb = sandbox();
    let config = sb.config(200);
    sb.set_config(
        200,
        format!("lock: snapshot-delete\n{config}\n[nightly]\n{config}snapstate: delete\n"),
    );
    let run = sb.cli([
        "guest",
        "unlock",
        "200",
        "--lock",
        "snapshot-delete",
        "--json",
    ]);
    run.ok().prints("nightly of VM 200 is half deleted");
}

#[test]
fn a_failed_hot_plug_is_pending_with_proxmoxs_message_and_a_restart_goes_on() {
    let sb = sandbox();
    sb.set_running(200, true);
    sb.fault("qm set", Fault::HotplugFails("the bus is full".into()));
    let apply = |slot: &str, flags: &[&str]| {
        let args = [&["apply", "-f", "-", "--json"], flags].concat();
        let run = sb.cli_stdin(args, vm(200, &format!("nics: {{ {slot}: {{}} }}")));
        run.ok().prints("the bus is full").json()["reports"][0]["outcome"].clone()
    };
    assert_eq!(apply("net1", &[]), "pending_restart");
    assert_eq!(setting(&sb, 200, "net1"), None);
    assert_eq!(apply("net2", &["--restart"]), "changed");
    assert_has(&sb, 200, "net2", "virtio");
    assert!(sb.is_running(200));
}

#[test]
fn a_busy_shared_storage_is_tried_again() {
    let sb = Sandbox::builder().grant(["--storage", "nas"]).start();
    sb.add_shared_storage("nas", "images");
    sb.fault("qm set", Fault::Times(2, Box::new(Fault::StorageBusy)));
    sb.apply(vm(200, "disks: { scsi1: { storage: nas, size: 8M } }"))
        .ok();
    assert_eq!(calls(&sb), ["qm set 200"; 3]);
    assert_has(&sb, 200, "scsi1", "nas:200/vm-200-disk-0");
}
