//! One lock file, for every platform and for each way of installing the provider.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use pvehatch_tests::{HttpServer, Reply, Run, require_tool, run};
use serde_json::json;
use tempfile::TempDir;

use crate::debs::deb;
use crate::release::{MIRROR, PLATFORMS, PROVIDER, RELEASE, VERSION, can_be_made, json_file, sh};

#[test]
fn terraform_takes_one_lock_file_however_the_provider_is_installed() {
    one_lock_file("terraform");
}

#[test]
fn tofu_takes_one_lock_file_however_the_provider_is_installed() {
    one_lock_file("tofu");
}

/// Serves the release's files and, under `/registry`, what a registry would make of them.
fn site() -> HttpServer {
    // To pack it takes longer than Terraform waits for an answer.
    LazyLock::force(&RELEASE);
    HttpServer::start(|request| {
        let name = format!("{PROVIDER}_{VERSION}");
        let read = |path: &str| fs::read_to_string(RELEASE.join(path)).unwrap();
        let answer = match request.path.strip_prefix("/registry/pvehatch/pvehatch/") {
            None => {
                let file = fs::read(RELEASE.join(&request.path[1..]));
                let is_json = request.path.ends_with(".json");
                let kind = if is_json { "json" } else { "octet-stream" };
                return file
                    .map_or(Reply::status(404), Reply::ok)
                    .header("Content-Type", format!("application/{kind}"));
            }
            Some("versions") => {
                let manifest = json_file(&format!("provider/{name}_manifest.json"));
                let protocols = &manifest["metadata"]["protocol_versions"];
                json!({"versions": [{"version": VERSION, "protocols": protocols}]})
            }
            Some(_) => {
                let archive = format!("{name}_linux_amd64.zip");
                let sums = read(&format!("provider/{name}_SHA256SUMS"));
                let sum = sums.lines().find(|it| it.ends_with(&archive)).unwrap();
                json!({
                    "os": "linux",
                    "arch": "amd64",
                    "filename": archive,
                    "download_url": format!("/provider/{archive}"),
                    "shasum": sum[..64],
                    "shasums_url": format!("/provider/{name}_SHA256SUMS"),
                    "shasums_signature_url": format!("/provider/{name}_SHA256SUMS.sig"),
                    "signing_keys": {"gpg_public_keys": [{"ascii_armor": read("apt/pvehatch.asc")}]},
                })
            }
        };
        Reply::ok(answer.to_string()).header("Content-Type", "application/json")
    })
}

fn one_lock_file(tool: &str) {
    if !require_tool(tool) || !can_be_made() {
        return;
    }
    let site = site();
    let (url, certificate) = site.with_tls();
    let work = TempDir::new().unwrap();
    let work = work.path();
    fs::write(work.join("ca.pem"), certificate).unwrap();
    let configuration = r#"terraform {
      required_providers {
        pvehatch = { source = "pvehatch.internal/pvehatch/pvehatch" }
      }
    }"#;
    fs::write(work.join("main.tf"), configuration).unwrap();

    // With a home and a /usr/share of its own. The `host` block keeps every request on loopback.
    let tf = |home: &Path, method: &str, args: &[&str]| -> Run {
        let mut settings = format!(
            "host \"pvehatch.internal\" {{ services = {{ \"providers.v1\" = \"{url}/registry/\" }} }}\n"
        );
        if !method.is_empty() {
            settings += &format!("provider_installation {{\n{method}\n}}\n");
        }
        fs::create_dir_all(home).unwrap();
        fs::write(home.join("cli.tfrc"), settings).unwrap();
        run(Command::new(tool)
            .args(args)
            .current_dir(work)
            .env("HOME", home)
            .env("XDG_DATA_DIRS", home.join("usr/share"))
            .env("TF_DATA_DIR", home.join("data"))
            .env("TF_CLI_CONFIG_FILE", home.join("cli.tfrc"))
            .env("SSL_CERT_FILE", work.join("ca.pem"))
            .env("TF_CLI_ARGS", "-no-color")
            .env("CHECKPOINT_DISABLE", "1"))
    };

    let mut lock = vec![format!("-net-mirror={url}/mirror/")];
    lock.extend(PLATFORMS.map(|platform| format!("-platform={platform}")));
    let lock = ["providers", "lock"]
        .into_iter()
        .chain(lock.iter().map(String::as_str));
    tf(&work.join("lock"), "", &Vec::from_iter(lock)).ok();
    let locked = fs::read_to_string(work.join(".terraform.lock.hcl")).unwrap();
    assert_eq!(locked.matches("h1:").count(), 5, "{locked}");
    let archives = json_file(&format!("{MIRROR}/{VERSION}.json"))["archives"].take();
    for platform in PLATFORMS {
        assert!(locked.contains(archives[platform]["hashes"][0].as_str().unwrap()));
    }

    let (release, deb) = (RELEASE.display(), deb("pvehatch"));
    let from_the_deb = format!("dpkg-deb --extract {} .", deb.display());
    let from_the_archive = format!(
        "tar -xf {release}/cli/pvehatch_{VERSION}_linux_amd64.tar.gz
        HOME=$PWD pvehatch_{VERSION}_linux_amd64/{PROVIDER} install"
    );
    let network_mirror = format!("network_mirror {{ url = \"{url}/mirror/\" }}");
    let folder_mirror = format!("filesystem_mirror {{ path = \"{release}/mirror\" }}");
    for (way, install, method) in [
        ("deb", from_the_deb.as_str(), ""),
        ("archive", &from_the_archive, ""),
        ("network-mirror", "", &network_mirror),
        ("folder-mirror", "", &folder_mirror),
        ("registry", "", ""),
    ] {
        let home = work.join(way);
        fs::create_dir(&home).unwrap();
        sh(&home, install).ok();
        let before = site.requests().len();
        tf(&home, method, &["init", "-lockfile=readonly"]).ok();
        let signature = |it: &pvehatch_tests::Request| it.path.ends_with(".sig");
        let used_the_registry = site.requests()[before..].iter().any(signature);
        assert_eq!(used_the_registry, way == "registry", "{way}");
        tf(&home, method, &["providers", "schema", "-json"])
            .ok()
            .prints("pvehatch_container");
    }
}
