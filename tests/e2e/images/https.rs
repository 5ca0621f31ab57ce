//! Downloads from a TLS server on loopback, whose certificate only the test's own node trusts.

use pvehatch_tests::{HttpServer, Reply, Sandbox};

use crate::fixtures::*;

#[test]
fn https_needs_a_trusted_certificate_and_leads_to_http_only_with_a_checksum() {
    let mirror = HttpServer::start(|_| Reply::ok(disk(2)));
    let unencrypted = mirror.url("/b.img");
    let origin = HttpServer::start(move |request| match request.path.as_str() {
        "/a.img" => Reply::ok(disk(1)),
        _ => Reply::redirect(&unencrypted),
    });
    let ((trusted, certificate), (untrusted, _)) = (origin.with_tls(), origin.with_tls());
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, certificate).unwrap();
    let sb = Sandbox::builder()
        .env("SSL_CERT_FILE", roots.path())
        .grant(["--download-host", "127.0.0.1"])
        .start();

    put(&sb, &format!("{untrusted}/a.img"), &[]).fails("certificate");
    let query = |flags: &[&str]| {
        sb.cli([&["image", "query", &format!("{untrusted}/a.img")], flags].concat())
    };
    query(&[]).fails("certificate");
    query(&["--insecure"]).ok().prints("a.img");
    put(
        &sb,
        &format!("{untrusted}/a.img"),
        &["--insecure", "--name", "c"],
    )
    .ok();
    put(&sb, &format!("{trusted}/a.img"), &[]).ok();
    assert!(stored(&sb, "a.raw") == disk(1));

    let moved = format!("{trusted}/b.img");
    put(&sb, &moved, &[]).fails("from https to http");
    assert!(mirror.requests().is_empty());
    put(&sb, &moved, &["--sha256", &sha256(&disk(2))]).ok();
}
