use std::collections::BTreeMap;

use pvehatch_pve::version::Version;

use super::*;
use crate::api::GuestState::{self, Ordinary, Privileged, Undecided};
use crate::api::{Scene, acl, require_admission, require_api};

/// The pool `web` has 300 and 301.
fn caller(grant: &str) -> Caller {
    let grant = Grant::parse(format!("format = 1\napi = true\n{grant}").as_bytes()).unwrap();
    let pools = BTreeMap::from([("web".to_owned(), [id(300), id(301)].into())]);
    Caller::client("test", grant, &pools)
}

fn scene(guests: &[(u32, GuestState)], open: &[u32]) -> Scene {
    Scene {
        guests: guests
            .iter()
            .map(|&(vmid, state)| (id(vmid), state))
            .collect(),
        open: open.iter().copied().map(id).collect(),
        has_leased_token: true,
        ..Scene::default()
    }
}

fn entries(grant: &str, scene: &Scene) -> Vec<String> {
    let acl = acl(&caller(grant), scene).into_iter();
    acl.map(|(path, role)| format!("{path} {role:?}")).collect()
}

const EVERY_KIND: &str =
    "guests = '100-199'\npools = 'web'\nstorages = 'local'\nbridges = 'vmbr0'\n";

#[test]
fn each_thing_of_the_grant_gets_one_entry_and_nothing_else_does() {
    let scene = scene(&[(100, Ordinary), (200, Ordinary), (300, Ordinary)], &[200]);
    assert_eq!(
        entries(&format!("{EVERY_KIND}mappings = 'gpu'"), &scene),
        [
            "/mapping/cpu/gpu Mapping",
            "/mapping/dir/gpu Mapping",
            "/mapping/pci/gpu Mapping",
            "/mapping/usb/gpu Mapping",
            "/pool/web Pool",
            "/sdn/zones/localnetwork/vmbr0 Bridge",
            "/storage/local Storage",
            "/vms/100 Guests",
            "/vms/300 Guests"
        ]
    );
}

#[test]
fn a_read_only_client_only_audits_and_has_no_free_id() {
    let scene = Scene {
        has_standing_token: true,
        ..scene(&[(100, Ordinary)], &[101])
    };
    assert_eq!(
        entries(&format!("{EVERY_KIND}read_only = true"), &scene),
        [
            "/pool/web GuestAudit",
            "/sdn/zones/localnetwork/vmbr0 Audit",
            "/storage/local Audit",
            "/vms/100 GuestAudit"
        ]
    );
}

#[test]
fn a_privileged_container_is_closed_by_id_and_through_its_pool() {
    let scene = scene(&[(100, Privileged), (300, Privileged)], &[100]);
    assert!(entries("guests = 100", &scene).is_empty());
    assert_eq!(
        entries("pools = 'web'", &scene),
        ["/pool/web Pool", "/vms/300 NoAccess"]
    );
    assert_eq!(
        entries("guests = 100\npools = 'web'\nprivileged = true", &scene),
        ["/pool/web Pool", "/vms/100 Guests", "/vms/300 Guests"]
    );
}

#[test]
fn a_container_that_is_being_created_keeps_its_entry_but_gets_none() {
    let scene = scene(&[(100, Undecided), (101, Undecided)], &[100]);
    assert_eq!(entries("guests = '100-101'", &scene), ["/vms/100 Guests"]);
}

#[test]
fn a_config_tells_its_state() {
    for (config, state) in [
        ("unprivileged: 1\n", Ordinary),
        ("lock: create\n", Undecided),
        (
            "lock: create\nrootfs: local:100/vm-100-disk-0.raw\n",
            Privileged,
        ),
        ("unprivileged: 1\nlxc.idmap: u 0 0 65536\n", Privileged),
        ("unprivileged: 1\n\n[old]\nmemory: 512\n", Privileged),
    ] {
        let parsed = GuestConfig::parse(GuestKind::Container, config.as_bytes());
        assert_eq!(GuestState::of(&parsed), state, "{config}");
    }
}

#[test]
fn an_admitted_id_stays_open_only_within_the_grant_and_during_a_lease() {
    let mut scene = scene(&[], &[100, 500]);
    assert_eq!(entries("guests = '100-199'", &scene), ["/vms/100 Guests"]);
    assert!(entries("pools = 'web'", &scene).contains(&"/vms/500 Guests".to_owned()));
    scene.has_leased_token = false;
    assert_eq!(
        entries("guests = 100\npools = 'web'", &scene),
        ["/pool/web Pool"]
    );
}

#[test]
fn a_standing_token_gets_only_the_lowest_free_ids_of_a_vast_range() {
    let scene = Scene {
        has_standing_token: true,
        ..scene(&[(100, Privileged)], &[])
    };
    let entries = entries("guests = '100-999999999'", &scene);
    assert_eq!((entries.len(), &*entries[0]), (250, "/vms/101 Guests"));
}

#[test]
fn a_pattern_opens_the_bridges_and_vnets_that_it_matches() {
    let scene = Scene {
        vnets_cfg: "vnet: lab1\n\tzone inner\n\nvnet: dmz\n\tzone inner\n".into(),
        bridges: ["lab0", "vmbr0"].map(|it| it.parse().unwrap()).into(),
        ..Scene::default()
    };
    assert_eq!(
        entries("bridges = 'lab*'", &scene),
        [
            "/sdn/zones/inner/lab1 Bridge",
            "/sdn/zones/localnetwork/lab0 Bridge"
        ]
    );
    assert_eq!(entries("bridges = '*'", &scene), ["/sdn/zones Bridge"]);
}

#[test]
fn a_name_that_proxmox_would_shorten_to_a_wider_path_opens_nothing() {
    assert!(
        entries(
            "pools = ['/', 'a/']\nmappings = ['/', 'a/b']",
            &Scene::default()
        )
        .is_empty()
    );
}

#[test]
fn an_old_pve_container_needs_privileged_unless_the_client_is_read_only() {
    let allowed =
        |grant, patch| require_api(&caller(grant), Some(Version::new(6, 0, patch))).is_ok();
    assert!(allowed("", 6) && !allowed("", 5));
    assert!(allowed("privileged = true", 5) && allowed("read_only = true", 5));
    assert!(require_api(&Caller::granted("power = true"), None).is_err());
}

#[test]
fn a_pool_admits_any_free_id_but_no_guest_of_another() {
    let admits =
        |vmid, pool, state| require_admission(&caller(EVERY_KIND), id(vmid), pool, state).is_ok();
    assert!(admits(100, None, None) && admits(500, Some("web"), None));
    assert!(!admits(500, None, None) && !admits(100, Some("other"), None));
    assert!(!admits(500, Some("web"), Some(Ordinary)) && !admits(100, None, Some(Privileged)));
}

#[test]
fn becoming_read_only_narrows_a_grant_and_ceasing_to_be_does_not() {
    let narrows = |after, before| {
        caller(after)
            .grant()
            .unwrap()
            .narrows(caller(before).grant().unwrap())
    };
    assert!(narrows("read_only = true", "") && !narrows("", "read_only = true"));
    assert!(
        narrows("guests = 100", "guests = '100-101'")
            && !narrows("guests = '100-101'", "guests = 100")
    );
}

#[test]
fn a_token_may_only_clone_a_template_and_not_a_privileged_one() {
    let scene = scene(
        &[
            (100, Ordinary),
            (900, Ordinary),
            (901, Privileged),
            (902, Undecided),
        ],
        &[900, 903],
    );
    let grant = "guests = '100'\ntemplates = ['100', '900-903']\n";
    assert_eq!(
        entries(grant, &scene),
        ["/vms/100 Guests", "/vms/900 Template"]
    );
    let read_only = entries(&format!("{grant}read_only = true"), &scene);
    assert_eq!(read_only, ["/vms/100 GuestAudit", "/vms/900 GuestAudit"]);
}
