//! Generated histories of a container: what its owner wrote by hand, and what a client then asks for.

use std::fs;
use std::os::unix::fs::chown;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use pvehatch_tests::Sandbox;
use serde_json::{Value, json};

use crate::set_mode;

/// Each with its mode and owner. Each holds the folder `in` and the file `file`.
const SOURCES: [(&str, u32, u32); 6] = [
    ("/srv/plain", 0o755, 0),
    ("/srv/guests", 0o755, 100_000),
    ("/srv/users", 0o755, 1037),
    ("/srv/private", 0o700, 0),
    ("/srv/closed/inner", 0o755, 0),
    ("/srv/pool", 0o755, 0),
];
const TARGETS: [&str; 10] = [
    "/mnt",
    "/mnt",
    "/mnt/in",
    "/mnt/in",
    "/mnt/new",
    "/mnt/in/a b",
    "/mnt/file",
    "/mnt2",
    "/dev/net",
    "/proc/new",
];
const DEVICES: [&str; 7] = [
    "/dev/net/tun",
    "/dev/net",
    "/dev/dri",
    "/dev/dri/card0",
    "/dev/dri/renderD128",
    "/dev/dri/by-path/pci-0000:00:02.0-render",
    "gpu",
];
/// What guides tell an owner to paste.
const PASTED: [&str; 4] = [
    "lxc.cgroup2.devices.allow: c 10:200 rwm\n\
     lxc.mount.entry: /dev/net/tun dev/net/tun none bind,create=file",
    "lxc.cgroup2.devices.allow: c 10:200 rwm\nlxc.mount.entry: /dev/net dev/net none bind,create=dir",
    "lxc.cgroup2.devices.allow: c 226:0 rwm\nlxc.cgroup2.devices.allow: c 226:128 rwm\n\
     lxc.mount.entry: /dev/dri dev/dri none bind,optional,create=dir\n\
     lxc.mount.entry: /dev/dri/renderD128 dev/dri/renderD128 none bind,optional,create=file",
    "lxc.idmap: u 0 100000 65536\nlxc.idmap: g 0 100000 65536",
];
/// Raw lines that the owner has approved, wisely or not.
const APPROVED: [&str; 6] = [
    "lxc.idmap: u 0 100000 65536",
    "lxc.idmap: g 0 100000 65536",
    "lxc.idmap: u 70000 2000 1",
    "lxc.mount.entry: /srv/absent opt none bind,create=dir 0 0",
    "lxc.mount.entry: /srv/plain/file opt none bind,create=dir 0 0",
    "lxc.mount.entry: /srv/pool opt none rbind,create=dir 0 0",
];

#[derive(Clone, Debug)]
pub enum Item {
    Privileged,
    /// Lines that the config has from the beginning. A later slot replaces an earlier one.
    ByHand(String),
    /// An entry of a manifest: its section, its key unless any label will do, and its value.
    Wish(&'static str, Option<String>, Value),
    /// The wishes after this go into another manifest.
    Apply,
    /// `pvehatch device convert`.
    Convert,
}

/// Gives the client all that a case may ask for.
pub fn grant(sb: &Sandbox) {
    lay_out(sb);
    sb.add_mount("/srv/pool/dataset");
    sb.grant(
        SOURCES
            .iter()
            .flat_map(|(path, ..)| ["--add-bind-root", path]),
    );
    sb.grant(APPROVED.iter().flat_map(|line| ["--add-lxc-line", line]));
    sb.grant(
        "--privileged --add-host-uid 44,1037,1038 --add-host-gid 44,1037,1038 \
         --add-device /dev/net/* --add-device /dev/dri/by-path/*"
            .split(' '),
    );
}

/// Makes the sources and volumes anew, because a start leaves its mount points in them.
pub fn lay_out(sb: &Sandbox) {
    let volumes = (1..4).map(|n| format!("/var/lib/vz/images/100/subvol-100-disk-{n}.subvol"));
    let volumes = volumes.map(|path| (path, 0o755, 100_000));
    let sources = SOURCES.map(|(path, mode, owner)| (path.to_owned(), mode, owner));
    for (path, mode, owner) in volumes.chain(sources) {
        let folder = sb.path(&path);
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(folder.join("in")).unwrap();
        if path.starts_with("/srv") {
            fs::write(folder.join("file"), "").unwrap();
        }
        for folder in [folder.join("in"), folder] {
            chown(&folder, Some(owner), Some(owner)).unwrap();
            set_mode(folder, mode);
        }
    }
    fs::create_dir(sb.path("/srv/pool/dataset")).unwrap();
    set_mode(sb.path("/srv/closed"), 0o700);
    sb.write("/etc/subuid", "root:100000:65536\n");
    sb.write("/etc/subgid", "root:100000:65536\n");
}

fn source() -> impl Strategy<Value = &'static str> {
    // Mostly one that can be bound at all, so that the fault lies in how mounts go together.
    prop_oneof![3 => 0..3usize, 1 => 3..SOURCES.len()].prop_map(|index| SOURCES[index].0)
}

fn by_hand() -> impl Strategy<Value = Item> {
    let place = || (1..4u8, select(&TARGETS[..5]), prop::bool::weighted(0.2));
    let ro = |on| if on { ",ro=1" } else { "" };
    prop_oneof![
        3 => place().prop_map(move |(n, target, on)| {
            format!("mp{n}: local:100/subvol-100-disk-{n}.subvol,mp={target}{},size=0T", ro(on))
        }),
        1 => (source(), place())
            .prop_map(move |(source, (n, target, on))| format!("mp{n}: {source},mp={target}{}", ro(on))),
        1 => (source(), place()).prop_map(|(source, (_, target, _))| {
            format!("lxc.mount.entry: {source} {} none bind,create=dir 0 0", &target[1..])
        }),
        3 => select(&PASTED[..]).prop_map(str::to_owned),
    ]
    .prop_map(Item::ByHand)
}

fn mount() -> impl Strategy<Value = Item> {
    let slot = prop::option::weighted(0.2, (0..5u8).prop_map(|n| format!("mp{n}")));
    let flags = (prop::bool::weighted(0.4), prop::bool::weighted(0.3));
    (slot, source(), select(&TARGETS[..]), flags).prop_map(
        |(slot, source, target, (raw, read_only))| {
            let mount =
                json!({ "source": source, "target": target, "raw": raw, "read_only": read_only });
            Item::Wish("mounts", slot.filter(|_| !raw), mount)
        },
    )
}

fn device() -> impl Strategy<Value = Item> {
    (select(&DEVICES[..]), prop::option::of(any::<bool>())).prop_map(|(path, raw)| {
        let mut device = json!({ "path": path });
        if let Some(raw) = raw {
            device["raw"] = raw.into();
        }
        Item::Wish("devices", None, device)
    })
}

fn id_map() -> impl Strategy<Value = Item> {
    let ids = || subsequence(vec![44, 1037, 1038], 0..3);
    let pair = (
        select(vec![1, 44, 104, 65_535, 70_000]),
        select(vec![44, 1037]),
    );
    let pair = pair.prop_map(|(guest, host)| json!({ "guest": guest, "host": host }));
    (ids(), ids(), prop::collection::vec(pair, 0..2)).prop_map(|(uids, gids, pairs)| {
        Item::Wish(
            "idmap",
            None,
            json!({ "uids": uids, "gids": gids, "gid_pairs": pairs }),
        )
    })
}

fn other() -> impl Strategy<Value = Item> {
    let removal = select(vec![
        "/mnt",
        "/mnt/in",
        "/dev/dri",
        "/dev/net/tun",
        "idmap",
        APPROVED[1],
    ]);
    prop_oneof![
        select(&APPROVED[..]).prop_map(|line| Item::Wish("lxc", None, line.into())),
        removal.prop_map(|what| Item::Wish("delete", None, what.into())),
        Just(Item::Convert),
    ]
}

/// Most wishes are applied one by one, because one that is refused takes its manifest with it.
fn requests(wish: impl Strategy<Value = Item>) -> impl Strategy<Value = Vec<Item>> {
    let request = (wish, prop::bool::weighted(0.7));
    let request = request.prop_map(|(wish, ends)| [Some(wish), ends.then_some(Item::Apply)]);
    prop::collection::vec(request, 2..6)
        .prop_map(|all| all.into_iter().flatten().flatten().collect())
}

pub fn case() -> impl Strategy<Value = Vec<Item>> {
    let requests = prop_oneof![
        2 => requests(prop_oneof![9 => mount(), 1 => other()]),
        1 => requests(prop_oneof![3 => device(), 1 => other()]),
        1 => requests(prop_oneof![2 => mount(), 1 => device(), 3 => id_map(), 2 => other()]),
    ];
    let scene = prop::collection::vec(by_hand(), 0..3);
    (prop::bool::weighted(0.15), scene, requests).prop_map(|(privileged, scene, requests)| {
        let kind = privileged.then_some(Item::Privileged);
        kind.into_iter().chain(scene).chain(requests).collect()
    })
}
