//! Whatever a plan accepts starts in real LXC, and shows every mount and device.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use nix::sys::stat::{major, minor};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use pvehatch_tests::Sandbox;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cases::{self, Item};
use crate::container::{self, Bind, quote};

const BARE: &str =
    "arch: amd64\nostype: debian\nrootfs: local:100/subvol-100-disk-0.subvol,size=0T\n";
const DEFAULT_MAP: [&str; 2] = ["lxc.idmap: u 0 100000 65536", "lxc.idmap: g 0 100000 65536"];

enum Verdict {
    /// Every request was refused, or the owner's own lines were at fault.
    Untried,
    Sound,
    Fault(String),
}

/// Starts the container, and returns what is wrong with it.
fn fault_in_lxc(sb: &Sandbox) -> Option<String> {
    let config = sb.config(100);
    let mut lines: Vec<_> = config.lines().map(str::to_owned).collect();
    if config.contains("unprivileged: 1") && !config.contains("lxc.idmap") {
        lines.extend(DEFAULT_MAP.map(str::to_owned));
    }
    let binds = container::binds(sb, &lines);
    let look = |bind: &Bind| format!("busybox stat -Lc '%t:%T %d:%i' {}\n", quote(&bind.target));
    match container::run_in(sb, &lines, &binds.iter().map(look).collect::<String>()) {
        Err(log) => {
            // The other lines say the same with the time, which would make equal faults differ.
            let cause: Vec<_> = log
                .lines()
                .filter(|line| !line.contains(" ERROR "))
                .take(2)
                .collect();
            Some(format!("it does not start: {}", cause.join("\n")))
        }
        Ok(seen) => {
            assert_eq!(seen.lines().count(), binds.len(), "{seen}");
            let mut pairs = binds.iter().zip(seen.lines());
            let (hidden, _) = pairs.find(|(bind, seen)| !shows(bind, seen))?;
            Some(format!("it starts, but {} is hidden", hidden.target))
        }
    }
}

fn shows(bind: &Bind, seen: &str) -> bool {
    let Ok(source) = bind.source.metadata() else {
        return false;
    };
    // A folder above it that the container may not enter says nothing about the mount.
    seen.ends_with("Permission denied")
        || match source.rdev() {
            0 => seen == format!("0:0 {}:{}", source.dev(), source.ino()),
            device => seen.starts_with(&format!("{:x}:{:x} ", major(device), minor(device))),
        }
}

fn set_scene(sb: &Sandbox, case: &[Item]) -> String {
    let mut lines = vec!["unprivileged: 1"];
    for item in case {
        match item {
            Item::Privileged => lines.clear(),
            Item::ByHand(text) => {
                let slot = text.split(' ').next().filter(|key| key.starts_with("mp"));
                lines.retain(|line| line != text && line.split(' ').next() != slot);
                lines.push(text);
            }
            _ => {}
        }
    }
    let lines: String = lines.iter().map(|line| format!("{line}\n")).collect();
    cases::lay_out(sb);
    sb.set_config(100, format!("{BARE}{lines}"));
    lines
}

fn settings(items: &[Item]) -> Value {
    let mut settings = json!({});
    for (index, item) in items.iter().enumerate() {
        let Item::Wish(section, key, value) = item.clone() else {
            continue;
        };
        let entry = &mut settings[section];
        match (section, entry.as_array_mut()) {
            ("idmap", _) => *entry = value,
            (_, Some(list)) => list.push(value),
            ("lxc" | "delete", None) => *entry = json!([value]),
            _ => entry[key.unwrap_or(format!("item{index}"))] = value,
        }
    }
    settings
}

fn judge(sb: &Sandbox, case: &[Item]) -> Verdict {
    let scene = set_scene(sb, case);
    let mut story = format!("by hand:\n{scene}");
    let before = sb.config(100);
    for items in case.split_inclusive(|item| matches!(item, Item::Apply | Item::Convert)) {
        let settings = settings(items);
        let manifest = json!({ "containers": { "100": settings } }).to_string();
        if settings != json!({}) && sb.plan(&manifest).code != 1 {
            story += &format!("apply: {settings}\n");
            let apply = sb.apply(&manifest);
            if apply.code != 0 {
                return Verdict::Fault(format!("{story}the plan accepts it, but {apply}"));
            }
        }
        if matches!(items.last(), Some(Item::Convert))
            && sb.cli(["device", "convert", "100"]).code == 0
        {
            story += "device convert\n";
        }
    }
    let after = sb.config(100);
    if after == before {
        return Verdict::Untried;
    }
    let Some(fault) = fault_in_lxc(sb) else {
        return Verdict::Sound;
    };
    set_scene(sb, case);
    if fault_in_lxc(sb).is_some() {
        return Verdict::Untried;
    }
    let written = after
        .lines()
        .filter(|line| !before.lines().any(|old| old == *line));
    let written: String = written.map(|line| format!("{line}\n")).collect();
    Verdict::Fault(format!("{story}written:\n{written}{fault}"))
}

/// Leaves out every item that the case fails without.
fn shrink(sb: &Sandbox, mut case: Vec<Item>, mut fault: String) -> String {
    for index in (0..case.len()).rev() {
        let item = case.remove(index);
        match judge(sb, &case) {
            Verdict::Fault(smaller) => fault = smaller,
            _ => case.insert(index, item),
        }
    }
    fault
}

#[test]
fn whatever_a_plan_accepts_starts_and_hides_no_mount() {
    let Some(sb) = crate::sandbox() else { return };
    cases::grant(&sb);
    let seed = std::env::var("LXC_SEED").unwrap_or("1".into());
    let count = std::env::var("LXC_CASES").map_or(50, |count| count.parse().unwrap());
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &Sha256::digest(&seed));
    let mut runner = TestRunner::new_with_rng(Config::default(), random);

    let (mut sound, mut faults) = (0, BTreeSet::new());
    for _ in 0..count {
        let case = cases::case().new_tree(&mut runner).unwrap().current();
        match judge(&sb, &case) {
            Verdict::Untried => {}
            Verdict::Sound => sound += 1,
            Verdict::Fault(fault) => {
                let fault = shrink(&sb, case, fault);
                if faults.insert(fault.clone()) {
                    println!("{fault}\n");
                }
            }
        }
    }
    println!("LXC_SEED={seed}: {sound} of {count} cases changed the container and started");
    assert!(faults.is_empty(), "{} faults, printed above", faults.len());
    assert!(
        sound * 4 >= count,
        "the plans refuse so much that too little was tried"
    );
}

#[test]
fn the_judge_tells_a_sound_container_from_a_hidden_mount_and_a_failed_start() {
    let Some(sb) = crate::sandbox() else { return };
    let fault = |lines: &str| {
        set_scene(&sb, &[Item::ByHand(lines.into())]);
        fault_in_lxc(&sb).unwrap_or_default()
    };
    let (outer, inner) = ("/srv/plain,mp=/mnt", "/srv/guests,mp=/mnt/in");
    assert_eq!(
        fault(&format!("dev0: /dev/dri/card0\nmp0: {outer}\nmp1: {inner}")),
        ""
    );
    assert_eq!(
        fault(&format!("mp0: {inner}\nmp1: {outer}")),
        "it starts, but /mnt/in is hidden"
    );
    let covered =
        fault("dev0: /dev/dri/card0\nlxc.mount.entry: /dev/dri dev/dri none bind,create=dir");
    assert!(covered.starts_with("it does not start"), "{covered}");
}
