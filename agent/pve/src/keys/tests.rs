use std::collections::BTreeSet;

use super::*;
use crate::config::GuestConfig;

const KINDS: [GuestKind; 2] = [GuestKind::Container, GuestKind::Vm];

#[test]
fn no_name_has_two_rows() {
    let keys = KINDS.map(rows);
    let properties = keys
        .iter()
        .flat_map(|rows| rows.iter().map(Row::properties));
    for table in properties.chain(keys) {
        let mut seen = BTreeSet::new();
        for name in table.iter().flat_map(Row::names) {
            assert!(seen.insert(name), "{name}");
        }
    }
}

#[test]
fn every_key_and_property_that_proxmox_wrote_in_the_recordings_has_a_row() {
    let recorded = include_str!("../../../../tests/recordings/commands.json");
    let runs: Vec<serde_json::Value> = serde_json::from_str(recorded).unwrap();
    let mut checked = 0;
    for run in &runs {
        let kind = match run["argv"][0].as_str() {
            Some("pct") => GuestKind::Container,
            Some("qm") => GuestKind::Vm,
            _ => continue,
        };
        let text = run["config_after"]
            .as_str()
            .filter(|_| run["config_before"] != run["config_after"]);
        let config = GuestConfig::parse(kind, text.unwrap_or_default().as_bytes());
        for (key, value) in config.main().iter() {
            assert!(find(kind, key).is_some(), "{key}");
            let is_listed = |it: &Mention| it.resource != Resource::Unlisted;
            assert!(mentions(kind, key, value).iter().all(is_listed), "{value}");
            checked += 1;
        }
    }
    assert!(checked > 500, "{checked}");
}

#[test]
fn what_the_table_lacks_is_the_owners_and_is_secret() {
    for key in ["skiplock", "delete", "netN", "net32", "scsi01", "dev0"] {
        let [found] = &mentions(GuestKind::Vm, key, "1")[..] else {
            panic!("{key}");
        };
        assert_eq!(found.resource, Resource::OwnersOnly, "{key}");
        assert!(is_secret(GuestKind::Vm, key, "1"));
    }
}

#[test]
fn each_of_two_values_for_one_property_is_found() {
    let found = mentions(
        GuestKind::Vm,
        "scsi0",
        "local:1,volume=/dev/sda,file=/etc/shadow",
    );
    let found: Vec<_> = found.into_iter().map(|it| it.resource).collect();
    let space = Resource::Space("local".parse().unwrap());
    let disk = Resource::Disk("/dev/sda".parse().unwrap());
    assert_eq!(found, [space, disk, Resource::OwnersOnly]);
}
