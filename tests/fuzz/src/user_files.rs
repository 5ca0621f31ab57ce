//! The files that people write or paste.

use std::path::Path;

use pvehatch_client::manifest::{Document, to_json, to_yaml};
use pvehatch_image::Checksum;
use pvehatch_proto::text;
use pvehatch_proto::v1::Invite;
use pvehatch_pve::qemu::ignition::{self, Os};
use pvehatch_worker::user_data;

use crate::{Target, files, literal};

pub const MANIFEST: Target = Target {
    name: "manifest",
    check: manifest,
    seeds: || {
        let texts = |ending| {
            files("docs", ending)
                .into_iter()
                .flat_map(String::from_utf8)
        };
        let (pages, examples): (String, Vec<_>) =
            (texts(".md").collect(), texts(".yaml").collect());
        let blocks = pages.split("```yaml\n").skip(1);
        let blocks = blocks.filter_map(|block| block.split("```").next());
        let without_files = |manifest: &str| {
            let lines = manifest.split_inclusive('\n');
            String::from_iter(lines.filter(|line| !line.contains("file"))).into_bytes()
        };
        blocks
            .chain(examples.iter().map(String::as_str))
            .map(without_files)
            .collect()
    },
};

pub const OTHERS: Target = Target {
    name: "user-files",
    check: others,
    seeds: || {
        let (short, long) = ("0f".repeat(32), "a1".repeat(64));
        let invite = Invite {
            client: "ci".into(),
            addresses: vec!["192.0.2.1:8016".into()],
            expire_time: Some(Default::default()),
            ca_fingerprint: vec![1; 32].into(),
            secret: vec![2; 32].into(),
        };
        literal(&[
            &format!("{short}  a.raw\n{long} *./b.raw\n"),
            &format!("-----BEGIN PGP SIGNED MESSAGE-----\n\nSHA256 (a.raw) = {short}\n"),
            &format!("# BLAKE2B HASH\n{long}  a.raw\nDIST a.raw 1 SHA512 {long}\nsha256:{short}\n"),
            &invite.reveal(),
            r#"{"ignition":{"version":"3.4.0"},"passwd":{"users":[{"name":"core"}]}}"#,
        ])
    },
};

pub const USER_DATA: Target = Target {
    name: "user-data",
    check: |input| {
        user_data::is_meant_as_such(input);
        user_data::problem(input);
    },
    seeds: || {
        literal(&[
            "#cloud-config\na: &a {b: [1, \"c\\n\", 'd']}\ne:\n  <<: *a\n  f: !!binary |\n    aGk=\n  ? g\n  : >-\n    h\n",
            "#cloud-config-archive\n- type: text/cloud-config\n  content: 'a: 2030-01-01'\n- '#!/bin/sh'\n",
            "#cloud-config-jsonp\n[{\"op\": \"add\", \"path\": \"/a\", \"value\": 1}]",
            "#cloud-config\na: [b, !, c]\n",
            "## template: jinja\n#cloud-config\na: {{ b }}\n",
            "Content-Type: multipart/mixed; boundary=B\nMIME-Version: 1.0\n\n--B\nContent-Type: text/cloud-config\n\
             Content-Transfer-Encoding: base64\n\nYTogMQ==\n--B\n\n#!/bin/sh\n--B--\n",
        ])
    },
};

fn manifest(input: &[u8]) {
    // Such a key would make the fuzzer read whatever file of the machine's it hits upon.
    if text::decode(input).is_ok_and(|text| text.contains("file")) {
        return;
    }
    let parse = |bytes: &[u8]| Document::parse(bytes, "site.yaml", Path::new("."));
    match parse(input) {
        Err(error) => assert!(error.to_string().contains("site.yaml"), "{error}"),
        Ok(read) => {
            for write in [to_yaml, to_json] {
                let written = write(&read.manifest).unwrap();
                // YAML has no longer keys. The agent refuses such a name, so no export holds one.
                if written.lines().any(|line| line.len() > 1024) {
                    continue;
                }
                let again = parse(written.as_bytes()).unwrap().manifest;
                assert_eq!(write(&again).unwrap(), written);
            }
        }
    }
}

fn others(input: &[u8]) {
    let Ok(text) = text::decode(input) else {
        return;
    };
    if let Ok(checksum) = Checksum::find(&text, "SUMS", "a.raw") {
        assert!(text.to_lowercase().contains(checksum.hex()));
    }
    if let Ok(invite) = text.parse::<Invite>() {
        assert_eq!(invite.reveal().parse().ok(), Some(invite));
    }
    for os in [Os::CoreOs, Os::Flatcar] {
        let _ = ignition::validate(&text, os);
    }
}
