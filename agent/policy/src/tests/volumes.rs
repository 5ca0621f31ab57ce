use super::*;

#[test]
fn a_changed_slot_needs_its_storage_and_its_owner_in_both_kinds_of_guest() {
    let (mount, disk) = ("tank:subvol-5000-disk-1,mp=/a", "tank:vm-5000-disk-0");
    let mut world = World::new(
        &format!("mp0: {mount},ro=1"),
        &format!("scsi0: {disk},ro=1"),
    );
    for step in [world.set(100, "mp0", mount), world.set(200, "scsi0", disk)] {
        world.refuses("", step.clone(), "--add-storage tank");
        world.refuses("storages = ['tank']", step, "--add-guests 5000");
    }
}

#[test]
fn a_volume_belongs_to_each_guest_that_names_it_however_that_spells_it() {
    for theirs in [
        "scsi0: tank:vm-200-disk-0",
        "unused3: tank:vm-200-disk-0",
        "scsi0: tank:base-9000-disk-0/vm-200-disk-0",
        "scsi0: /dev/zvol/tank/vm-200-disk-0",
        "[before]\nscsi0: tank:vm-200-disk-0",
    ] {
        let mut world = World::new("", "");
        world.guest(GuestKind::Vm, 5000, theirs);
        world.passes(
            "storages = ['tank']",
            world.set(200, "scsi1", "tank:vm-200-disk-1"),
        );
        for value in [
            "tank:vm-200-disk-0",
            "tank:0,import-from=tank:vm-200-disk-0",
        ] {
            let refusal = world.refuses(
                "storages = ['tank']",
                world.set(200, "scsi1", value),
                "every guest that uses it",
            );
            assert!(!refusal.contains("5000"), "{refusal}");
        }
    }
}

#[test]
fn a_template_needs_its_firmware_volumes_like_its_disks() {
    for key in ["scsi1", "efidisk0", "tpmstate0"] {
        let mut world = World::new("", &format!("{key}: thin:vm-5000-disk-0"));
        let step = Step::MakeTemplate {
            vmid: id(200),
            disks: Default::default(),
        };
        world.refuses("", step, "--add-storage thin");
    }
}

#[test]
fn an_unfinished_vm_is_removed_only_by_a_client_that_could_have_made_it() {
    let mut world = World::new("", "");
    let discard = |vmid, pool: Option<&str>| Step::DiscardVm {
        vmid: id(vmid),
        left: pvehatch_model::Unfinished {
            pool: pool.map(Into::into),
            volumes: vec![format!("tank:vm-{vmid}-disk-0").parse().unwrap()],
            doubtful: Vec::new(),
        },
    };
    let (storage, by_pool) = (
        "storages = ['tank']",
        "storages = ['tank']\npools = ['ci']\napi = true",
    );
    world.passes(storage, discard(201, Some("ci")));
    world.passes(by_pool, discard(5000, Some("ci")));
    world.refuses("", discard(201, None), "--add-storage tank");
    world.refuses(by_pool, discard(5000, None), "--add-guests 5000");
    world.refuses(by_pool, discard(5000, Some("other")), "--add-pool other");
}

#[test]
fn a_new_vm_is_placed_only_by_a_client_that_has_it_and_its_pool() {
    let mut world = World::new("", "");
    let place = |vmid| Step::PlaceVm {
        vmid: id(vmid),
        left: pvehatch_model::Placement {
            pool: Some("ci".into()),
            node: None,
        },
    };
    let pool = "pools = ['ci']\napi = true";
    world.passes(pool, place(201));
    world.refuses("", place(201), "--add-pool ci");
    world.refuses(pool, place(5000), "--add-guests 5000");
}

#[test]
fn a_clone_that_got_a_device_of_this_node_meanwhile_is_not_placed_on_another() {
    let mut world = World::new("", "");
    let place = || Step::PlaceVm {
        vmid: id(201),
        left: pvehatch_model::Placement {
            pool: None,
            node: Some("pve2".parse().unwrap()),
        },
    };
    world.guest(GuestKind::Vm, 201, "cores: 2");
    world.passes("", place());
    world.guest(GuestKind::Vm, 201, "hostpci0: 0000:01:00.0");
    world.refuses("", place(), "to another node");
}
