use super::*;

#[test]
fn a_replacement_says_why_and_what_is_lost() {
    let mut node = [guest(
        true,
        &[
            ("rootfs", "local:150/vm-150-disk-0.raw,size=8G"),
            ("mp0", "/tank/media,mp=/mnt"),
            ("dev0", "/dev/net/tun"),
        ],
    )];
    node[0].set_kind(pvehatch_proto::v1::GuestKind::Container);
    let bound = update(
        CONTAINER,
        json!({"mount_point": [{"volume": "/tank/media"}]}),
        json!({}),
    );
    passes(Code::GuestReplaced, &bound, &node);
    finds(
        Code::GuestReplaced,
        &replacing(bound, json!(["mount_point"])),
        &node,
        &[
            "a bind mount that the resource does not declare",
            "lost: rootfs (local:150/vm-150-disk-0.raw, 8G)\nlost: snapshots before-upgrade",
            "settings mp0, dev0",
            "ignore_changes = [mount_point]",
        ],
    );
}

#[test]
fn unprivileged_and_a_snippet_id_are_named_as_causes() {
    let flipped = update(
        CONTAINER,
        json!({"unprivileged": true}),
        json!({"unprivileged": false}),
    );
    let flipped = replacing(flipped, json!(["unprivileged"]));
    finds(
        Code::GuestReplaced,
        &flipped,
        &[],
        &["set unprivileged = true", "all of its volumes"],
    );

    let snippet = update(VM, json!({}), json!({"initialization": [{}]}));
    let snippet = with_unknown(
        snippet,
        json!({"initialization": [{"user_data_file_id": true}]}),
    );
    let snippet = replacing(snippet, json!(["initialization", 0, "user_data_file_id"]));
    finds(
        Code::GuestReplaced,
        &snippet,
        &[],
        &["not known until the apply", "pvehatch_snippet"],
    );
}

#[test]
fn every_kind_of_guest_that_is_destroyed_is_a_finding_and_one_that_is_forgotten_is_not() {
    let gone = |kind, verb| {
        plan(
            kind,
            json!({"actions": [verb], "before": {"id": "150"}, "after": null}),
        )
    };
    for kind in [VM, CONTAINER, "proxmox_vm", "proxmox_cloned_vm"] {
        let says = ["150 will be destroyed", "lost: snapshots before-upgrade"];
        finds(
            Code::GuestDestroyed,
            &gone(kind, "delete"),
            &[guest(true, &[])],
            &says,
        );
        passes(Code::GuestDestroyed, &gone(kind, "forget"), &[]);
    }
    passes(Code::GuestDestroyed, &gone("proxmox_pool", "delete"), &[]);
}

#[test]
fn a_rename_is_told_by_the_id_or_the_name() {
    let renamed = |kind, before: Value, after| {
        let mut plan = plan(kind, json!({"actions": ["delete"], "before": before}));
        let mut new = create(kind, after)["resource_changes"][0].take();
        new["address"] = json!(format!("{kind}.b"));
        plan["resource_changes"].as_array_mut().unwrap().push(new);
        plan
    };
    for (kind, key, same, other) in [
        (VM, "vm_id", json!(150), json!(151)),
        (VM, "name", json!("a"), json!("b")),
        ("pvehatch_container", "vmid", json!(100), json!(101)),
        ("pvehatch_snippet", "name", json!("a"), json!("b")),
    ] {
        let to = |value| renamed(kind, json!({key: same}), json!({key: value}));
        let fix = format!("from = {kind}.a and to = {kind}.b");
        finds(Code::RenamedWithoutMoved, &to(&same), &[], &[&fix]);
        passes(Code::RenamedWithoutMoved, &to(&other), &[]);
    }
}

#[test]
fn a_disk_that_leaves_the_backups_is_a_finding() {
    let disk = |backup| json!({"disk": [{"interface": "scsi1", "backup": backup}]});
    finds(
        Code::BackupDropped,
        &update(VM, disk(true), disk(false)),
        &[],
        &["scsi1 of VM 150"],
    );
    passes(
        Code::BackupDropped,
        &update(VM, disk(false), disk(false)),
        &[],
    );
}

#[test]
fn a_plan_that_leaves_changes_out_is_a_finding() {
    for (key, partial, whole) in [
        ("complete", json!(false), json!(true)),
        (
            "deferred_changes",
            json!([{"reason": "provider_config_unknown"}]),
            json!([]),
        ),
    ] {
        let mut plan = create(VM, json!({}));
        plan[key] = partial;
        finds(Code::PlanIncomplete, &plan, &[], &["-target"]);
        plan[key] = whole;
        passes(Code::PlanIncomplete, &plan, &[]);
    }
}

#[test]
fn any_disk_change_detaches_a_disk_that_only_the_node_knows() {
    let node = [guest(
        false,
        &[
            ("scsi0", "local:150/a.raw,size=8G"),
            ("scsi1", "local:150/data.raw,size=2T"),
            ("ide2", "local:150/vm-150-cloudinit.qcow2,media=cdrom"),
            ("scsihw", "virtio-scsi-pci"),
        ],
    )];
    let disk = |size| json!({"disk": [{"interface": "scsi0", "size": size}]});
    let text = found(Code::DiskDetached, &update(VM, disk(8), disk(16)), &node);
    assert!(text.starts_with("scsi1 (local:150/data.raw, 2T) will be detached from VM 150"));
    assert_eq!(text.matches("detached").count(), 1);
    passes(Code::DiskDetached, &update(VM, disk(8), disk(8)), &node);
    finds(
        Code::DiskDetached,
        &update(VM, disk(8), json!({})),
        &[],
        &["scsi0 will"],
    );

    let deleting = json!({"delete": {"disk": ["scsi1"]}});
    let cloned = |after| update("proxmox_cloned_vm", json!({}), after);
    finds(
        Code::DiskDetached,
        &cloned(deleting),
        &node,
        &["scsi1", "delete.disk"],
    );
    passes(Code::DiskDetached, &cloned(json!({"name": "b"})), &node);
}
