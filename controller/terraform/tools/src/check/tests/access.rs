use super::*;

#[test]
fn each_closed_setting_is_found_with_its_replacement_and_its_open_twin_is_not() {
    let block = |name: &str, key: &str, value: Value| json!({name: [{key: value}]});
    for (kind, name, key, closed, open, instead) in [
        (
            CONTAINER,
            "mount_point",
            "volume",
            json!("/srv"),
            json!("local"),
            "mounts = ",
        ),
        (
            CONTAINER,
            "features",
            "keyctl",
            json!(true),
            json!(false),
            "features = { keyctl = ",
        ),
        (
            CONTAINER,
            "features",
            "fuse",
            json!(true),
            json!(false),
            "features = { fuse = ",
        ),
        (
            CONTAINER,
            "features",
            "mknod",
            json!(true),
            json!(false),
            "features = { mknod = ",
        ),
        (
            CONTAINER,
            "features",
            "mount",
            json!(["nfs"]),
            json!([]),
            "mount = ",
        ),
        (VM, "hostpci", "id", json!("01:00"), json!(""), "pci = "),
        (
            VM,
            "usb",
            "host",
            json!("1a86:55d4"),
            json!("spice"),
            "usb = ",
        ),
        (
            VM,
            "serial_device",
            "device",
            json!("/dev/ttyS0"),
            json!("socket"),
            "serial_ports = ",
        ),
        (
            VM,
            "disk",
            "path_in_datastore",
            json!("/dev/sdb"),
            json!("vm-1-disk-0"),
            "disks = ",
        ),
        (
            VM,
            "cpu",
            "affinity",
            json!("0-3"),
            json!(""),
            "affinity = ",
        ),
        (
            VM,
            "cpu",
            "architecture",
            json!("aarch64"),
            json!(null),
            "arch = ",
        ),
        (
            VM,
            "memory",
            "hugepages",
            json!("2"),
            json!(""),
            "hugepages = ",
        ),
    ] {
        finds(
            Code::TokenRefused,
            &create(kind, block(name, key, closed)),
            &[],
            &[instead],
        );
        passes(
            Code::TokenRefused,
            &create(kind, block(name, key, open)),
            &[],
        );
    }
    for (kind, name, closed, open, instead) in [
        (
            CONTAINER,
            "device_passthrough",
            json!([{"path": "/dev/kvm"}]),
            json!([]),
            "devices = ",
        ),
        (
            CONTAINER,
            "hook_script_file_id",
            json!("local:snippets/a"),
            json!(""),
            "hookscript = ",
        ),
        (
            VM,
            "hook_script_file_id",
            json!("local:snippets/a"),
            json!(null),
            "hookscript = ",
        ),
        (
            VM,
            "kvm_arguments",
            json!("-secret"),
            json!(""),
            "ignition = ",
        ),
    ] {
        let (closed, open) = (json!({name: closed}), json!({name: open}));
        finds(
            Code::TokenRefused,
            &create(kind, closed.clone()),
            &[],
            &[instead],
        );
        assert!(!found(Code::TokenRefused, &create(kind, closed.clone()), &[]).contains("secret"));
        passes(Code::TokenRefused, &create(kind, open.clone()), &[]);
        let ignore = format!("ignore_changes = [{name}]");
        finds(
            Code::TokenRefused,
            &update(kind, closed.clone(), open),
            &[],
            &["remove", &ignore],
        );
        passes(
            Code::TokenRefused,
            &update(kind, closed.clone(), closed),
            &[],
        );
    }
}

#[test]
fn nesting_is_open_only_in_a_new_unprivileged_container() {
    let nested = |unprivileged| {
        create(
            CONTAINER,
            json!({"unprivileged": unprivileged, "features": [{"nesting": true}]}),
        )
    };
    finds(
        Code::TokenRefused,
        &nested(false),
        &[],
        &["which is privileged"],
    );
    passes(Code::TokenRefused, &nested(true), &[]);
    let turned_on = update(
        CONTAINER,
        json!({}),
        json!({"features": [{"nesting": true}]}),
    );
    finds(
        Code::TokenRefused,
        &turned_on,
        &[],
        &["every other feature"],
    );
}

#[test]
fn cloning_is_refused_where_the_source_has_a_raw_device() {
    let raw = [guest(false, &[("hostpci0", "0000:01:00")])];
    let open = [guest(false, &[("args", ""), ("usb0", "spice")])];
    for clone in [
        create(VM, json!({"clone": [{"vm_id": 150}]})),
        create("proxmox_cloned_vm", json!({"clone": {"source_vm_id": 150}})),
    ] {
        assert_eq!(
            Plan::parse(clone.to_string().as_bytes()).unwrap().guests(),
            [150]
        );
        finds(
            Code::TokenRefused,
            &clone,
            &raw,
            &["hostpci0", "clone = 150"],
        );
        passes(Code::TokenRefused, &clone, &open);
    }
}

#[test]
fn file_id_snippets_and_idmap_need_ssh() {
    let disk = |key: &str| json!({"disk": [{"interface": "scsi0", key: "local:iso/a.img"}]});
    finds(
        Code::NeedsSsh,
        &create(VM, disk("file_id")),
        &[],
        &["scsi0", "import_from"],
    );
    passes(Code::NeedsSsh, &create(VM, disk("import_from")), &[]);
    passes(
        Code::NeedsSsh,
        &update(VM, disk("file_id"), disk("file_id")),
        &[],
    );

    let file = |content| {
        create(
            "proxmox_virtual_environment_file",
            json!({"content_type": content}),
        )
    };
    finds(
        Code::NeedsSsh,
        &file("snippets"),
        &[],
        &["pvehatch_snippet"],
    );
    finds(Code::NeedsSsh, &file("backup"), &[], &["backup"]);
    passes(Code::NeedsSsh, &file("iso"), &[]);

    let mapped = |idmap| create(CONTAINER, json!({"idmap": idmap}));
    finds(
        Code::NeedsSsh,
        &mapped(json!([{"type": "uid"}])),
        &[],
        &["idmap = "],
    );
    passes(Code::NeedsSsh, &mapped(json!([])), &[]);
}

#[test]
fn only_a_compressed_disk_image_is_a_closed_download() {
    let download = |content, url| {
        create(
            "proxmox_download_file",
            json!({"content_type": content, "url": url}),
        )
    };
    let code = Code::CompressedDownload;
    finds(
        code,
        &download("import", "https://a/b.qcow2.xz?x=1"),
        &[],
        &["pvehatch_image"],
    );
    finds(
        code,
        &download("iso", "https://a/b.img.gz"),
        &[],
        &["pvehatch_image"],
    );
    passes(code, &download("import", "https://a/b.qcow2"), &[]);
    passes(code, &download("vztmpl", "https://a/b.tar.zst"), &[]);
    passes(code, &download("iso", "https://a/b.iso.gz"), &[]);
}

#[test]
fn whatever_the_key_table_closes_is_refused_in_every_kind_of_vm() {
    for (kind, after, says) in [
        (VM, json!({"amd_sev": [{"type": "std"}]}), "amd-sev"),
        (VM, json!({"memory": [{"shared": 64}]}), "ivshmem"),
        (
            VM,
            json!({"memory": [{"keep_hugepages": true}]}),
            "keephugepages",
        ),
        (
            VM,
            json!({"hostpci": [{"mapping": "gpu", "rom_file": "a"}]}),
            "romfile",
        ),
        (VM, json!({"cdrom": [{"file_id": ""}]}), "Sys.Console"),
        (
            VM,
            json!({"rng": [{"source": "/dev/hwrng"}]}),
            "/mapping/hwrng",
        ),
        (
            VM,
            json!({"virtiofs": [{"mapping": "a"}]}),
            "/mapping/dir/a",
        ),
        ("proxmox_vm", json!({"cpu": {"affinity": "0"}}), "affinity"),
        (
            "proxmox_cloned_vm",
            json!({"cdrom": {"ide2": {"file_id": "cdrom"}}}),
            "Sys.Console",
        ),
    ] {
        finds(Code::TokenRefused, &create(kind, after), &[], &[says]);
    }
    let open = json!({
        "memory": [{"shared": 0, "dedicated": 512}], "cdrom": [{"file_id": "none"}],
        "rng": [{"source": "/dev/urandom"}], "smbios": [{"serial": "a"}], "tags": ["a"],
    });
    passes(Code::TokenRefused, &create(VM, open), &[]);
    let startup = json!({"startup": [{"order": 1}]});
    passes(Code::TokenRefused, &create(CONTAINER, startup), &[]);
    let computed = json!({"cpu": {"affinity": true}});
    let new = create("proxmox_vm", json!({"cpu": {"cores": 1}}));
    passes(Code::TokenRefused, &with_unknown(new, computed), &[]);
}

#[test]
fn a_bind_mount_that_stays_is_refused_when_another_mount_point_changes() {
    let mounts =
        |size| json!({"mount_point": [{"volume": "/srv"}, {"volume": "local", "size": size}]});
    let grown = update(CONTAINER, mounts("1G"), mounts("2G"));
    finds(Code::TokenRefused, &grown, &[], &["a bind mount"]);
}

#[test]
fn a_resource_that_is_no_guest_is_refused_by_its_privilege() {
    for (kind, privilege) in [
        ("proxmox_acme_account", "every token"),
        ("proxmox_acme_dns_plugin", "Sys.Modify"),
        ("proxmox_virtual_environment_firewall_rules", "Sys.Modify"),
        ("proxmox_haresource", "Sys.Console"),
        ("proxmox_hardware_mapping_pci", "Mapping.Modify"),
        ("proxmox_storage_nfs", "Datastore.Allocate"),
        ("proxmox_virtual_environment_pool", "Pool.Allocate"),
    ] {
        finds(
            Code::TokenRefused,
            &create(kind, json!({})),
            &[],
            &[privilege],
        );
        let kept = json!({"actions": ["no-op"], "before": {}, "after": {}});
        passes(Code::TokenRefused, &plan(kind, kept), &[]);
    }
    for kind in [
        "proxmox_virtual_environment_firewall_rules",
        "proxmox_replication",
    ] {
        passes(
            Code::TokenRefused,
            &create(kind, json!({"vm_id": 150})),
            &[],
        );
    }
}
