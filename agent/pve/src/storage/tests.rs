use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Vmid;

const SAMPLE: &str = include_str!("../../../../tests/recordings/samples/storage.cfg");
const COMMANDS: &str = include_str!("../../../../tests/recordings/commands.json");
const MIXED: &str = "\
zfspool: tank
\tpool rpool/data
\tcontent images,rootdir,snippets

lvmthin: thin
\tvgname pve

rbd: ceph
\tpool vms

btrfs: butter
\tpath /mnt/butter

nfs: nas
\tpath /mnt/pve/nas
# a comment does not end a section
\tcontent snippets, import
\tcontent-dirs snippets=/cloud/init
\tnodes pve2,pve3

dir: usb
\tpath /mnt/usb/pve/
\tis_mountpoint /mnt/usb
\tshared 1
\tcontent none
";

fn get(config: &StorageConfig, id: &str) -> Storage {
    config.get(&id.parse().unwrap()).unwrap().clone()
}

fn refusal(text: &str, id: &str, content: Content) -> String {
    let Unusable { problem, command } = StorageConfig::parse(text)
        .usable(&id.parse().unwrap(), content, &"pve1".parse().unwrap())
        .unwrap_err();
    format!("{problem}; {}", command.unwrap_or_default())
}

#[test]
fn paths_agree_with_every_recorded_pvesm_path() {
    let config = StorageConfig::parse(SAMPLE);
    let runs: Vec<serde_json::Value> = serde_json::from_str(COMMANDS).unwrap();
    let asks_for_a_path =
        |run: &&serde_json::Value| run["argv"][0] == "pvesm" && run["argv"][1] == "path";
    let mut seen = 0;
    for run in runs.iter().filter(asks_for_a_path) {
        let id = run["argv"][2].as_str().unwrap();
        let printed = (id.parse().ok())
            .and_then(|id| config.volume(&id).ok()?.path)
            .map_or(String::new(), |path| format!("{}\n", path.display()));
        assert_eq!(printed, run["stdout"], "{id}");
        seen += 1;
    }
    assert_eq!(seen, 11);
}

#[test]
fn local_is_implied_and_cannot_be_moved_or_restricted() {
    for text in ["", "dir: local\n\tpath /srv\n\tcontent import\n"] {
        let local = get(&StorageConfig::parse(text), "local");
        assert_eq!(local.path(), Some("/var/lib/vz".into()));
        assert!(local.holds(Content::Snippets) && !local.holds(Content::Import));
    }
    let local = get(&StorageConfig::parse("dir: local\n\tnodes b\n"), "local");
    assert!(local.is_on(&"a".parse().unwrap()));
}

#[test]
fn content_is_limited_to_what_the_plugin_can_hold_and_defaults_by_plugin() {
    let config = StorageConfig::parse(MIXED);
    let guests = BTreeSet::from([Content::Images, Content::Rootdir]);
    assert_eq!(get(&config, "tank").content, guests);
    assert_eq!(get(&config, "thin").content, guests);
    assert_eq!(get(&config, "ceph").content, [Content::Images].into());
    assert!(get(&config, "usb").content.is_empty());
}

#[test]
fn folders_mount_points_and_sharing_follow_the_properties() {
    let config = StorageConfig::parse(MIXED);
    let (nas, usb) = (get(&config, "nas"), get(&config, "usb"));
    let snippets = nas.folder(Content::Snippets);
    assert_eq!(snippets, Some("/mnt/pve/nas/cloud/init".into()));
    assert_eq!(nas.mount_point(), Some("/mnt/pve/nas".into()));
    assert_eq!(usb.mount_point(), Some("/mnt/usb".into()));
    assert_eq!(get(&config, "butter").mount_point(), None);
    assert!(nas.shared && usb.shared && !get(&config, "tank").shared);
}

#[test]
fn a_header_without_an_empty_line_before_it_starts_no_section() {
    let config = StorageConfig::parse("dir: aa\n\tpath /a\ndir: bb\n\tpath /b\n\tdisable\n");
    assert!(config.get(&"bb".parse().unwrap()).is_none());
    assert_eq!(get(&config, "aa").path(), Some("/a".into()));
    assert!(get(&config, "aa").disabled);
}

#[test]
fn an_unusable_storage_comes_with_its_remedy() {
    for (text, id, expected) in [
        (SAMPLE, "isos", "pvesm set isos --content iso,snippets"),
        (SAMPLE, "off", "pvesm set off --disable 0"),
        (SAMPLE, "nas", "storage nas does not exist"),
        (MIXED, "nas", "not available on node pve1"),
        (MIXED, "tank", "zfspool, which cannot hold snippets"),
    ] {
        let refusal = refusal(text, id, Content::Snippets);
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_volume_name_gives_its_owner_and_place() {
    let config = StorageConfig::parse(MIXED);
    let describe = |id: &str| {
        let volume = config.volume(&id.parse().unwrap()).unwrap();
        let guest = |id: Option<Vmid>| id.map_or("-".into(), |id| id.to_string());
        let path = volume.path.unwrap_or("-".into());
        let (owner, base) = (guest(volume.owner), guest(volume.base_owner));
        format!("{owner} {base} {} {}", volume.format, path.display())
    };
    for (id, expected) in [
        (
            "tank:base-900-disk-0/vm-101-disk-0",
            "101 900 raw /dev/zvol/rpool/data/vm-101-disk-0",
        ),
        (
            "tank:subvol-102-disk-1",
            "102 - subvol /rpool/data/subvol-102-disk-1",
        ),
        ("thin:vm-103-disk-0", "103 - raw /dev/pve/vm-103-disk-0"),
        ("thin:root", "- - raw -"),
        ("ceph:vm-104-disk-0", "104 - raw -"),
        (
            "butter:105/vm-105-disk-0.raw",
            "105 - raw /mnt/butter/images/105/vm-105-disk-0/disk.raw",
        ),
        // The folder decides the owner, whatever the file is called.
        (
            "local:106/vm-999-disk-0.qcow2",
            "106 - qcow2 /var/lib/vz/images/106/vm-999-disk-0.qcow2",
        ),
    ] {
        assert_eq!(describe(id), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn local_exists_whatever_the_file_holds(
        text in "(dir: local\n|nfs:|\t(path|content|nodes) |[a-z/,=#é ]{0,6}|\r?\n){0,30}",
    ) {
        let local = get(&StorageConfig::parse(&text), "local");
        prop_assert_eq!(local.path(), Some("/var/lib/vz".into()));
    }
}
