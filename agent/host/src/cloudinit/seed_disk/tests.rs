use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::*;

fn recording(name: &str) -> Vec<u8> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/recordings");
    fs::read(path.join(name)).unwrap()
}

fn recorded_disk(name: &str) -> Vec<u8> {
    liblzma::decode_all(&*recording(&format!("seeds/{name}"))).unwrap()
}

fn read(bytes: &[u8]) -> io::Result<Option<Summary>> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_seed(file.path())
}

#[test]
fn each_recorded_disk_gives_its_id_and_text() {
    let json = |name| serde_json::from_slice::<Vec<Value>>(&recording(name)).unwrap();
    let (disks, cases) = (json("seeds/index.json"), json("cloudinit.json"));
    assert_eq!(disks.len(), 3);
    for disk in disks {
        let seed = read(&recorded_disk(disk["file"].as_str().unwrap()))
            .unwrap()
            .unwrap();
        let case = cases
            .iter()
            .find(|case| case["name"] == disk["same_content_as_case"]);
        let expected = &case.unwrap()["expected"];
        assert_eq!(seed.instance_id.as_deref(), disk["instance_id"].as_str());
        assert_eq!(expected["format"], seed.format.name());
        assert_eq!(seed.user.text.as_deref(), expected["user_data"].as_str());
        assert_eq!(
            seed.network.text.as_deref(),
            expected["network_data"].as_str()
        );
        assert_eq!(
            seed.dns.to_string(),
            "nameserver 192.0.2.53 192.0.2.54, search lab.example"
        );
    }
}

#[test]
fn a_disk_of_zeros_is_blank_but_other_content_is_an_error() {
    assert_eq!(read(&vec![0; 1 << 20]).unwrap(), None);
    assert!(read(&vec![7; 1 << 20]).is_err());
    assert!(read(&recorded_disk("nocloud.raw.xz")[..40_000]).is_err());
    assert!(read(b"").is_err());
}

#[test]
fn a_backing_file_is_not_followed() {
    let mut image = recorded_disk("nocloud.qcow2.xz");
    image[15] = 200;
    assert!(
        read(&image)
            .unwrap_err()
            .to_string()
            .contains("backing file")
    );
}

#[test]
fn a_folder_that_contains_itself_ends_the_walk() {
    let mut image = recorded_disk("nocloud.raw.xz");
    for descriptor in [16 * 2048, 17 * 2048] {
        let root = image[descriptor + 156..][..34].to_vec();
        let start = u32::from_le_bytes(root[2..6].try_into().unwrap()) as usize * 2048;
        let mut at = start;
        for _dot_entry in 0..2 {
            at += usize::from(image[at]);
        }
        image[at + 2..at + 18].copy_from_slice(&root[2..18]);
        image[at + 25] = 2;
    }
    assert!(read(&image).is_err());
}

#[test]
fn a_fifo_is_refused_without_waiting_for_a_writer() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("disk");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(
        read_seed(&path)
            .unwrap_err()
            .to_string()
            .contains("neither")
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_qcow2_header_gives_an_error_or_nothing_new(
        damage in prop::collection::vec((4..80_usize, any::<u8>()), 1..4),
    ) {
        static IMAGE: std::sync::LazyLock<Vec<u8>> =
            std::sync::LazyLock::new(|| recorded_disk("nocloud.qcow2.xz"));
        let mut image = IMAGE[..1 << 20].to_vec();
        for (at, byte) in damage {
            image[at] = byte;
        }
        if let Ok(Some(seed)) = read(&image) {
            prop_assert_eq!(seed.instance_id.unwrap(), "e2eeda720b91affef32237346a4318a780c1a679");
        }
    }
}
