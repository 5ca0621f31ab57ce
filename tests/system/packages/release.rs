//! What `make dist` packs and signs, around the programs under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use pvehatch_tests::{Run, binary, require_tool, run};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const PROVIDER: &str = "terraform-provider-pvehatch";
pub const MIRROR: &str = "mirror/pvehatch.internal/pvehatch/pvehatch";
pub const PLATFORMS: [&str; 5] = [
    "darwin_amd64",
    "darwin_arm64",
    "linux_amd64",
    "linux_arm64",
    "windows_amd64",
];

/// A signed release. Only the programs for `linux_amd64` are real.
pub static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("release");
    let _ = fs::remove_dir_all(&folder);
    for platform in PLATFORMS {
        let programs = folder.join("programs").join(platform);
        fs::create_dir_all(&programs).unwrap();
        for name in ["pvehatch", "pvehatchd", PROVIDER] {
            match platform {
                "linux_amd64" => {
                    let mut strip = Command::new("strip");
                    run(strip.arg(binary(name)).arg("-o").arg(programs.join(name))).ok();
                }
                "windows_amd64" => fs::write(programs.join(format!("{name}.exe")), name).unwrap(),
                _ => fs::write(programs.join(name), format!("{name} {platform}")).unwrap(),
            }
        }
    }
    // An earlier version, which must stay on offer.
    let earlier = folder.join("earlier");
    fs::create_dir_all(earlier.join("apt")).unwrap();
    fs::create_dir_all(earlier.join(MIRROR)).unwrap();
    fs::write(earlier.join(MIRROR).join("0.0.1.json"), "{}").unwrap();
    let keys = TempDir::new().unwrap();
    sh(
        &folder,
        &format!(
            "$PACKAGING/dist programs dist earlier
            export GNUPGHOME={}
            trap 'gpgconf --kill gpg-agent' EXIT
            gpg --batch --passphrase '' --quick-generate-key test@example.org rsa3072 sign
            $PACKAGING/sign dist test@example.org",
            keys.path().display()
        ),
    )
    .ok();
    folder.join("dist")
});

pub fn can_be_made() -> bool {
    let tools = ["apt-ftparchive", "dpkg-shlibdeps", "gpg", "jq", "zip"];
    tools.into_iter().all(require_tool)
}

pub fn sh(folder: &Path, script: &str) -> Run {
    run(Command::new("bash")
        .args(["-euc", script])
        .current_dir(folder)
        .env(
            "PACKAGING",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging"),
        )
        // xz would take most of the tests' time.
        .env("DPKG_DEB_COMPRESSOR_TYPE", "gzip")
        .env("DPKG_DEB_COMPRESSOR_LEVEL", "1")
        .env("ZIPOPT", "-1"))
}

pub fn json_file(path: &str) -> Value {
    serde_json::from_slice(&fs::read(RELEASE.join(path)).unwrap()).unwrap()
}

#[test]
fn every_download_is_in_a_signed_list_of_sums() {
    if !can_be_made() {
        return;
    }
    let keys = TempDir::new().unwrap();
    for (folder, name, other) in [
        ("cli", "pvehatch", format!("pvehatch_{VERSION}.cdx.json")),
        (
            "provider",
            PROVIDER,
            format!("{PROVIDER}_{VERSION}_manifest.json"),
        ),
    ] {
        let sums = format!("{name}_{VERSION}_SHA256SUMS");
        let script = format!(
            "export GNUPGHOME={}
            gpg --dearmor <../apt/pvehatch.asc >$GNUPGHOME/key.gpg
            gpgv --keyring $GNUPGHOME/key.gpg {sums}.sig {sums}
            LC_ALL=C sha256sum --check --strict {sums}",
            keys.path().display()
        );
        let archives = PLATFORMS.map(|platform| {
            let is_zip = folder == "provider" || platform.starts_with("windows");
            let ending = if is_zip { "zip" } else { "tar.gz" };
            format!("{name}_{VERSION}_{platform}.{ending}")
        });
        let files = [other].into_iter().chain(archives);
        assert_eq!(
            sh(&RELEASE.join(folder), &script).ok().stdout,
            String::from_iter(files.map(|file| format!("{file}: OK\n")))
        );
    }
}

#[test]
fn earlier_versions_stay_in_the_mirror_and_none_is_built_twice() {
    if can_be_made() {
        assert_eq!(
            json_file(&format!("{MIRROR}/index.json")),
            json!({"versions": {"0.0.1": {}, VERSION: {}}})
        );
        let folder = RELEASE.parent().unwrap();
        sh(folder, "$PACKAGING/dist programs again dist").fails("would break lock files");
        sh(folder, "$PACKAGING/dist programs earlier").fails("holds no release");
    }
}

#[test]
fn the_registry_gets_a_whole_page_for_each_resource() {
    if can_be_made() {
        for (page, part) in [
            ("index", "| `identity_file` |"),
            ("resources/container", "### `devices[KEY]`"),
            ("data-sources/devices", "# pvehatch_devices Data Source"),
        ] {
            let text = fs::read_to_string(RELEASE.join(format!("provider/docs/{page}.md")));
            assert!(text.unwrap().contains(part), "no {part:?} in {page}");
        }
    }
}

#[test]
fn the_sbom_lists_what_is_linked_on_any_platform_and_nothing_of_the_tests() {
    if !can_be_made() {
        return;
    }
    let sbom = json_file(&format!("cli/pvehatch_{VERSION}.cdx.json"));
    let components = sbom["components"].as_array().unwrap();
    let find = |name: &str| components.iter().find(|it| it["name"] == name);
    for name in [
        "rustls",
        "tikv-jemalloc-sys",
        "schannel",
        "security-framework",
    ] {
        let component = find(name).unwrap();
        assert!(component["hashes"][0]["content"].is_string(), "{name}");
        assert!(component["licenses"][0]["expression"].is_string(), "{name}");
    }
    for name in ["proptest", "pvehatch-sandbox", "serde_derive"] {
        assert_eq!(find(name), None);
    }
}
