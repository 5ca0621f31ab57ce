use pvehatch_tests::Sandbox;

use crate::properties::recorded_containers;
use crate::{Container, TUN_LINES};

fn export(sb: &Sandbox) {
    sb.file("exported.yaml", sb.run("export 100").ok().stdout);
}

#[test]
fn the_export_of_every_recorded_container_has_an_empty_plan() {
    let sb = Sandbox::start();
    for case in recorded_containers() {
        sb.set_config(100, &case.input);
        export(&sb);
        let planned = sb.run("plan --detailed-exitcode -f exported.yaml");
        assert_eq!(
            planned.code, 0,
            "{}: {}{}",
            case.name, planned.stdout, planned.stderr
        );
    }
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn a_recreated_container_gets_its_settings_back_with_one_apply() {
    let sb = Sandbox::start();
    let line = "lxc.apparmor.profile: unconfined";
    sb.grant(["--add-lxc-line", line]);
    sb.allow("--add-feature keyctl,mount --add-host-gid 993,1000 --add-bind-root /srv/media");
    let new = sb.config(100);
    sb.add_lines(&format!("{TUN_LINES}{line}"));
    sb.manage(
        "devices: { dev1: { path: gpu, group: render, mode: 0640, read_only: true } }, \
         mounts: { mp3: { source: /srv, target: /a, shared: true, idmap: { gids: [1000] } }, \
                   b: { source: /srv/media, target: /b, raw: true, read_only: true } }, \
         features: { keyctl: true, mount: nfs }, idmap: { gid_pairs: [{ guest: 104, host: 993 }] }",
    )
    .ok();
    let lines = || {
        let mut lines: Vec<String> = sb.config(100).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let configured = lines();
    export(&sb);
    sb.set_config(100, new);
    sb.run("apply -f exported.yaml").ok();
    assert_eq!(lines(), configured);
}

#[test]
fn what_a_manifest_cannot_hold_is_named() {
    let sb = Sandbox::start();
    sb.add_lines("mp0: /srv/Büro,mp=/a\nmp1: /srv,mp=/b,acl=1\n\n[old]\nlxc.cap.drop: mknod");
    let exported = sb
        .run("export 100")
        .ok()
        .warns("mp0 of container 100 is left out");
    exported
        .warns("the option acl in mp1")
        .warns("only under [old]");
}

#[test]
fn an_optional_port_that_is_unplugged_does_not_stop_a_restore() {
    let sb = Sandbox::start();
    let new = sb.config(100);
    let port = "lxc.mount.entry: /dev/ttyACM0 dev/ttyACM0 none bind,optional,create=file";
    sb.add_lines(&format!("{TUN_LINES}{port}"));
    let exported = sb.run("export 100").ok().prints("optional: true");
    sb.set_config(100, new);
    sb.allow("--add-device /dev/ttyACM*");
    sb.apply(&exported.stdout).ok().warns("does not exist now");
    sb.assert_line(port);
    assert!(sb.config(100).contains("dev/net/tun"));
}
