//! A few general manifests against every config that was recorded from Proxmox.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use pvehatch_tests::GuestKind;
use regex::Regex;
use serde_json::Value;

use crate::corpus::{self, Case};
use crate::scene::Scene;
use crate::text::{self, Groups};

struct Recorded {
    name: String,
    vmid: u32,
    config: Vec<u8>,
}

fn recording(file: &str) -> Vec<Value> {
    let path = format!("{}/recordings/{file}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn bytes(entry: &Value, key: &str) -> Option<Vec<u8>> {
    let encoded = entry[key]["base64"].as_str();
    match encoded.or(entry[format!("{key}_base64")].as_str()) {
        Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
        None => entry[key].as_str().map(Vec::from),
    }
}

/// Each distinct config of a kind, named after the first recording that has it.
fn configs(kind: GuestKind) -> Vec<Recorded> {
    let label = if kind == GuestKind::Vm { "qemu" } else { "lxc" };
    let mut all = Vec::new();
    for entry in recording("configs.json") {
        if entry["kind"] == label {
            let name = entry["name"].as_str().unwrap().to_owned();
            let (vmid, config) = (100, bytes(&entry, "input").unwrap());
            all.push(Recorded { name, vmid, config });
        }
    }
    for entry in recording("commands.json") {
        let is_its = |vmid: &u32| entry["config_path"] == kind.config_path(*vmid);
        for when in ["before", "after"] {
            let config = bytes(&entry, &format!("config_{when}"));
            if let (Some(config), Some(vmid)) = (config, (100..300).find(is_its)) {
                let name = format!("{when} {}", entry["name"].as_str().unwrap());
                all.push(Recorded { name, vmid, config });
            }
        }
    }
    let mut seen = BTreeSet::new();
    all.retain(|it| seen.insert(it.config.clone()));
    all
}

/// The first config's text in full, and for each later one only how it differs from that.
fn compare(kind: GuestKind, mut observe: impl FnMut(&Scene, u32) -> String) -> String {
    let (mut scene, mut groups, mut first) = (Scene::start(), Groups::default(), None);
    let name = Regex::new(r#"(?-u)\bID "[[:ascii:]]*?": "#).unwrap();
    let mut configs = configs(kind);
    let is_plain = |it: &Recorded| ["plain", "before pct-config"].contains(&it.name.as_str());
    configs.sort_by_key(|it| !is_plain(it));
    for recorded in configs {
        scene.set_up_guest(kind, recorded.vmid, &recorded.config);
        let vmid = Regex::new(&format!(r"(?-u)\b{}\b", recorded.vmid)).unwrap();
        let seen = observe(&scene, recorded.vmid);
        let seen = vmid.replace_all(&seen, "ID");
        let seen = name.replace_all(&seen, "ID: ").into_owned();
        let first = first.get_or_insert_with(|| seen.clone());
        let shown = match seen == *first {
            true => seen,
            false => text::diff(first, &seen),
        };
        groups.add(&recorded.name, shown);
    }
    groups.to_string()
}

fn snapshot(kind: GuestKind, name: &str) {
    let general = corpus::read("general");
    let case = general.into_iter().find(|case| case.name == name).unwrap();
    let all = compare(kind, |scene, vmid| {
        let case = for_guest(case.clone(), vmid);
        let plan = scene.plan(&case);
        let narrow = scene.plan_with_guests_only(&case, &plan);
        let applied = scene.apply(&case, &plan);
        plan + &applied + &text::section("guests only", &narrow)
    });
    insta::assert_snapshot!(name, all, name);
}

fn for_guest(mut case: Case, vmid: u32) -> Case {
    let manifest = &mut case.manifest;
    if let Some(container) = manifest.containers.remove(&case.vmid) {
        manifest.containers.insert(vmid, container);
    }
    if let Some(vm) = manifest.vms.remove(&case.vmid) {
        manifest.vms.insert(vmid, vm);
    }
    Case { vmid, ..case }
}

#[test]
fn recorded_containers_get_slots_as_in_the_snapshot() {
    snapshot(GuestKind::Container, "container-slots");
}

#[test]
fn recorded_containers_get_raw_lines_as_in_the_snapshot() {
    snapshot(GuestKind::Container, "container-raw-lines");
}

#[test]
fn recorded_containers_lose_settings_as_in_the_snapshot() {
    snapshot(GuestKind::Container, "container-removals");
}

#[test]
fn recorded_vms_get_settings_as_in_the_snapshot() {
    snapshot(GuestKind::Vm, "vm-additions");
}

#[test]
fn recorded_vms_lose_settings_as_in_the_snapshot() {
    snapshot(GuestKind::Vm, "vm-removals");
}

#[test]
fn recorded_containers_are_exported_as_in_the_snapshot() {
    let all = compare(GuestKind::Container, Scene::export);
    insta::assert_snapshot!("container-exports", all, "export");
}

#[test]
fn recorded_vms_are_exported_as_in_the_snapshot() {
    let all = compare(GuestKind::Vm, Scene::export);
    insta::assert_snapshot!("vm-exports", all, "export");
}
