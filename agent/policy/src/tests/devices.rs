use super::*;

const ALL: &str = "devices = ['/dev/*', '/dev/*/*', '/dev/*/*/*']";

#[test]
fn a_wildcard_matches_the_listed_classes_by_name_and_number_and_nothing_else() {
    for (path, major, minor, matches) in [
        ("/dev/dri/card0", 226, 0, true),
        ("/dev/nvidia-caps/nvidia-cap1", 510, 1, true),
        ("/dev/ttyUSB0", 188, 0, true),
        ("/dev/net/tun", 10, 200, true),
        ("/dev/hidraw0", 241, 0, false),
        ("/dev/rtc0", 249, 0, false),
        ("/dev/ttyS0", 4, 64, false),
        ("/dev/i2c-0", 89, 0, false),
        ("/dev/vhost-net", 10, 238, false),
        ("/dev/dri/mem", 1, 1, false),
        ("/dev/fuse", 10, 237, false),
    ] {
        let mut world = World::new("", "");
        world.device(path, major, minor);
        let steps = [world.set(100, "dev0", path)];
        assert_eq!(world.refusals(ALL, &steps).is_empty(), matches, "{path}");
        assert_eq!(world.refusals(&format!("devices = ['{path}']"), &steps), "");
    }
}

#[test]
fn a_wildcard_does_not_tell_whether_a_device_of_another_class_exists() {
    let mut world = World::new("", "");
    let absent = world.refuses(ALL, world.set(100, "dev0", "/dev/hidraw0"), "wildcard");
    world.device("/dev/hidraw0", 241, 0);
    assert_eq!(
        world.refuses(ALL, world.set(100, "dev0", "/dev/hidraw0"), ""),
        absent
    );
}

#[test]
fn a_wildcard_reserves_no_usb_number_that_is_still_free() {
    let mut world = World::new("", "");
    let line =
        "lxc.mount.entry: /dev/bus/usb/001/009 dev/bus/usb/001/009 none bind,optional,create=file";
    world.refuses(
        "devices = ['/dev/bus/usb/*/*']",
        world.raw(&[], &[line]),
        "may not pass",
    );
    world.passes(
        "devices = ['/dev/bus/usb/001/009']",
        world.raw(&[], &[line]),
    );
}
