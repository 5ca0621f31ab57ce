use super::*;

const GRANT: &str = "bind_roots = ['/srv', '/tank']\nstorages = ['bulk', 'tank']";

#[test]
fn a_source_in_or_above_a_storages_content_is_judged_as_that_content_or_refused() {
    let mut world = World::new("", "");
    world.guest(GuestKind::Container, 101, "");
    for (source, cause) in [
        ("/srv", "overlaps the"),
        ("/srv/bulk,ro=1", "overlaps the"),
        ("/srv/bulk/images/200", "images content"),
        ("/srv/bulk/dump,ro=1", "backup content"),
        ("/srv/bulk/snippets,ro=1", "snippets content"),
        ("/srv/bulk/template/iso", "read-only"),
        (
            "/srv/bulk/images/5000/subvol-5000-disk-0.subvol/etc",
            "--add-guests 5000",
        ),
        ("/tank", "storage tank"),
        ("/tank/subvol-5000-disk-0", "--add-guests 5000"),
        ("/tank/subvol-101-disk-0", "--privileged"),
    ] {
        world.refuses(
            GRANT,
            world.set(100, "mp0", &format!("{source},mp=/a")),
            cause,
        );
    }
    for source in [
        "/srv/bulk/media",
        "/srv/bulk2",
        "/srv/bulk/template/iso,ro=1",
        "/tank/media",
        "/tank/subvol-100-disk-1/a",
    ] {
        world.passes(GRANT, world.set(100, "mp0", &format!("{source},mp=/a")));
    }
    world.refuses(
        GRANT,
        world.raw(&[], &["lxc.mount.entry: /tank a none bind"]),
        "overlaps the",
    );
}

#[test]
fn a_mount_of_a_storage_can_be_taken_away_or_approved_by_the_printed_entry() {
    let mut world = World::new("mp0: /tank,mp=/a,ro=1", "");
    let line = "lxc.mount.entry: /tank a none bind,create=dir";
    world.passes(GRANT, world.set(100, "mp0", ""));
    world.refuses(GRANT, world.set(100, "mp0", "/tank,mp=/a"), line);
    world.passes(
        &format!("{GRANT}\nlxc_lines = ['{line}']"),
        world.set(100, "mp0", "/tank,mp=/a"),
    );
}

#[test]
fn the_device_of_a_volume_is_judged_as_that_volume() {
    let (mut world, path) = (World::new("", ""), "/dev/pve/vm-5000-disk-0");
    let number = DeviceNumber {
        block: true,
        major: 252,
        minor: 3,
    };
    let node = Node {
        path: path.parse().unwrap(),
        number,
        mode: 0,
        hardware: None,
    };
    world
        .0
        .device
        .insert(node.path.clone(), Ok(Some(Found::Node(node))));
    world.refuses(
        &format!("devices = ['{path}']\nstorages = ['thin']"),
        world.set(200, "scsi1", path),
        "--add-guests 5000",
    );
}
