use pvehatch_pve::config::GuestConfig;

use super::*;

/// A node with these folders, each with its mode, all of them root's.
const FOLDERS: [(&str, u32); 8] = [
    ("/srv", 0o755),
    ("/srv/a", 0o755),
    ("/srv/a/sub", 0o755),
    ("/srv/b", 0o777),
    ("/srv/pool", 0o755),
    ("/srv/closed", 0o750),
    ("/srv/closed/share", 0o755),
    ("/dev/dri", 0o755),
];

fn walk(path: &HostPath) -> BindSource {
    let folder = |(path, mode): (&str, u32)| Folder {
        path: path.parse().unwrap(),
        uid: 0,
        gid: 0,
        mode,
    };
    let folders = Vec::from_iter(
        FOLDERS
            .map(folder)
            .into_iter()
            .filter(|it| path.is_within(&it.path)),
    );
    let state = match path.as_str() {
        "/srv/link" => SourceState::Link(path.clone()),
        _ if folders.iter().any(|it| it.path == *path) => SourceState::Folder,
        _ => SourceState::Missing(path.clone()),
    };
    BindSource {
        state,
        folders,
        loose: Vec::new(),
    }
}

/// The codes for a config whose lines are parted by `|`, where `raw` begins a mount entry.
fn found(lines: &str) -> String {
    let text = lines
        .replace('|', "\n")
        .replace("raw ", "lxc.mount.entry: ")
        .replace("map ", "lxc.idmap: ");
    let settings = GuestConfig::parse(GuestKind::Container, text.as_bytes()).effective();
    let kind = |path: &str| match path {
        _ if path == "/srv/link" || FOLDERS.iter().any(|it| it.0 == path) => FileKind::Folder,
        "/dev/dri/card0" => FileKind::Special,
        "/srv/file" => FileKind::Regular,
        _ => FileKind::Missing,
    };
    let card = pvehatch_model::device::Node {
        path: "/dev/dri/card0".parse().unwrap(),
        number: pvehatch_pve::lxc::DeviceNumber {
            block: false,
            major: 226,
            minor: 0,
        },
        mode: 0o660,
        uid: 0,
        gid: 44,
        hardware: None,
    };
    let facts = StartFacts {
        kinds: paths(&settings)
            .into_iter()
            .map(|it| (it.clone(), kind(&it)))
            .collect(),
        devices: [(card.path.clone(), Found::Node(card))].into(),
        sources: folders_to_walk(&settings)
            .into_iter()
            .map(|it| (it.clone(), walk(&it)))
            .collect(),
        mount_points: vec!["/srv/pool".into(), "/srv/pool/inner".into()],
        delegated: IdKind::BOTH
            .map(|it| (it, "root:130000:35536\nroot:100000:30000\nroot:44:1".into()))
            .into(),
    };
    let name = |it: Diagnosis| {
        format!(
            "{:?}{}",
            it.code(),
            if it.severity() == DiagnosisSeverity::Error {
                ""
            } else {
                "?"
            }
        )
    };
    Vec::from_iter(
        problems(100.try_into().unwrap(), &settings, &facts)
            .into_iter()
            .map(name),
    )
    .join(" ")
}

#[track_caller]
fn check(head: &str, cases: &[(&str, &str)]) {
    for (lines, expected) in cases {
        assert_eq!(found(&format!("{head}|{lines}")), *expected, "{lines}");
    }
}

#[test]
fn a_later_mount_hides_an_earlier_one_beneath_it() {
    check(
        "unprivileged: 1",
        &[
            (
                "mp0: /srv/a,mp=/m|mp1: /srv/b,mp=/m/x|mp2: /srv/b,mp=/mx",
                "",
            ),
            (
                "mp1: /srv/a,mp=/m|mp0: local:100/vm-100-disk-1.raw,mp=/m/x",
                "MountCovered",
            ),
            (
                "mp9: /srv/b,mp=/m/x|raw /srv/a m none bind,create=dir",
                "MountCovered",
            ),
            (
                "raw /srv/b m/x none bind,create=dir|raw /srv/a m none bind,create=dir",
                "MountCovered",
            ),
            (
                "raw /dev/dri/card0 dev/dri/card0 none bind,create=file|raw /dev/dri dev/dri none bind,create=dir",
                "",
            ),
        ],
    );
}

#[test]
fn a_raw_source_must_be_open_to_the_containers_root_and_a_slots_need_not() {
    let cases = [
        "raw /srv/closed/share m none bind,create=dir",
        "raw /srv/pool m none bind,create=dir",
    ];
    check(
        "unprivileged: 1",
        &cases.map(|it| (it, "BindSourceUnusable")),
    );
    check("arch: amd64", &cases.map(|it| (it, "")));
    check(
        "unprivileged: 1",
        &[
            (
                "raw /srv/closed m none bind,create=dir|raw /srv/pool n none rbind,create=dir",
                "",
            ),
            (
                "raw /srv/pool m none bind,optional,create=dir",
                "BindSourceUnusable?",
            ),
            ("mp0: /srv/closed/share,mp=/m", ""),
            ("mp0: /srv/pool,mp=/m", "BindSourceUnusable?"),
            ("mp0: /srv/gone,mp=/m", "BindSourceMissing"),
        ],
    );
}

#[test]
fn a_target_in_another_mount_must_exist_or_be_possible_to_create() {
    check(
        "unprivileged: 1",
        &[
            ("mp0: /srv/a,mp=/m,ro=1|mp1: /srv/b,mp=/m/sub", ""),
            (
                "mp0: /srv/a,mp=/m,ro=1|mp1: /srv/b,mp=/m/new",
                "MountTargetMissing",
            ),
            (
                "mp0: /srv/a,mp=/m|raw /srv/b m/new none bind,create=dir",
                "MountTargetMissing",
            ),
            (
                "mp0: /srv/b,mp=/m|raw /srv/a m/new none bind,create=dir",
                "",
            ),
            (
                "mp0: /srv/b,mp=/m|raw /srv/a m/new none bind",
                "MountTargetMissing",
            ),
            (
                "mp0: /srv,mp=/m|mp1: /srv/b,mp=/m/link",
                "BindSourceUnusable? MountTargetMissing",
            ),
            (
                "raw /dev/dri/card0 dev/dri/card0 none bind",
                "MountTargetMissing",
            ),
        ],
    );
}

#[test]
fn a_path_must_be_the_kind_of_file_that_its_entry_needs() {
    let cases = [
        "dev0: /dev/dri",
        "mp0: /srv/file,mp=/m",
        "mp0: /srv/link,mp=/m",
        "raw /srv/a m none bind,create=file",
        "raw /dev/dri/card0 dev/dri/card0 none bind,create=dir",
    ];
    check("unprivileged: 1", &cases.map(|it| (it, "WrongKindOfFile")));
}

#[test]
fn a_slot_needs_its_path_to_itself() {
    let cases = [
        "dev1: /dev/dri/card0",
        "raw /dev/dri dev/dri none bind,create=dir",
        "raw /dev/dri/card0 dev/dri/card0 none bind,create=file",
    ];
    check(
        "unprivileged: 1|dev0: /dev/dri/card0",
        &cases.map(|it| (it, "DevicePathTaken")),
    );
}

#[test]
fn the_last_cgroup2_rule_that_matches_decides() {
    check(
        "raw /dev/dri/card0 dev/dri/card0 none bind,create=file",
        &[
            ("", "DeviceNotAllowed"),
            ("unprivileged: 1", ""),
            ("lxc.cgroup.devices.allow: c 226:0 rwm", "DeviceNotAllowed"),
            ("lxc.cgroup2.devices.allow: a", ""),
            (
                "lxc.cgroup2.devices.deny: a|lxc.cgroup2.devices.allow: c 226:* rwm",
                "",
            ),
            (
                "lxc.cgroup2.devices.allow: c 226:* rwm|lxc.cgroup2.devices.deny: a",
                "DeviceNotAllowed",
            ),
        ],
    );
}

#[test]
fn an_id_map_has_both_roots_no_id_twice_and_only_delegated_ids() {
    check(
        "unprivileged: 1|map g 0 100000 44|map g 44 44 1|map g 45 100045 65491",
        &[
            ("map u 0 100000 65536", ""),
            ("", "IdMapInvalid"),
            ("map u 0 100000 65536|map u 44 44 1", "IdMapInvalid"),
            ("map u 0 100000 100|map u 100 100099 5", "IdMapInvalid"),
            ("map u 0 100000 65537", "IdNotDelegated"),
            (
                "map u 0 100000 100|dev0: /dev/dri/card0,uid=100",
                "IdMapInvalid",
            ),
        ],
    );
}
