//! Uploads and downloads that go wrong.

use pvehatch_sandbox::traffic;
use pvehatch_tests::{HttpServer, OpenRun, Reply};
use sha2::{Digest, Sha256};

use crate::{refused, sandbox};

const END: &[u8] = b"\r\n--b--\r\n";

fn upload(
    front: &OpenRun,
    storage: &str,
    fields: &[(&str, &str)],
    content: &[u8],
    end: &[u8],
) -> anyhow::Result<pvehatch_sandbox::Answer> {
    let heading = |name| format!("--b\r\nContent-Disposition: form-data; name={name}");
    let fields: String = fields
        .iter()
        .map(|(name, value)| format!("{}\r\n\r\n{value}\r\n", heading(*name)))
        .collect();
    let start = format!(
        "{fields}{}; filename=\"dir/my disk.img\"\r\n\r\n",
        heading("filename")
    );
    let target = format!("/api2/json/nodes/pve1/storage/{storage}/upload");
    front.api().send(
        "POST",
        &target,
        "multipart/form-data; boundary=b",
        &[start.as_bytes(), content, end].concat(),
    )
}

#[test]
fn an_upload_is_stored_whole_under_proxmoxs_name_or_not_at_all() {
    let sb = crate::capped();
    sb.add_shared_storage("nas", "iso");
    let (front, image) = (sb.open_run(), traffic::image("a.img").unwrap());
    let (stored, iso) = ("/var/lib/vz/template/iso/my_disk.img", ("content", "iso"));
    let summed = |sum| [iso, ("checksum-algorithm", "sha256"), ("checksum", sum)];
    let (wrong, right) = ("0".repeat(64), hex::encode(Sha256::digest(&image)));

    assert_ne!(
        upload(&front, "local", &[iso], &image, b"").unwrap().status,
        200
    );
    refused(
        upload(&front, "local", &summed(&*wrong), &image, END),
        403,
        &right,
    );
    refused(
        upload(&front, "local", &[("content", "backup")], &image, END),
        403,
        "import, iso or vztmpl",
    );
    refused(
        upload(&front, "nas", &[iso], &vec![1; 32 << 20], END),
        403,
        "--add-storage nas",
    );
    let long = "a".repeat(3 << 20);
    refused(
        upload(&front, "local", &[iso, ("a", &long)], &image, END),
        400,
        "2 MiB",
    );
    assert!(!sb.exists(stored));

    let answer = upload(&front, "local", &summed(&*right), &image, END).unwrap();
    assert_eq!(
        front
            .api()
            .wait(answer.upid().expect(&answer.reason))
            .unwrap(),
        "OK"
    );
    assert_eq!(std::fs::read(sb.path(stored)).unwrap(), image);
}

#[test]
fn a_download_needs_its_host_and_overwrites_nothing() {
    let sb = sandbox();
    let web = HttpServer::start(|request| Reply::file(request, &traffic::image("a.img").unwrap()));
    let front = sb.open_run();
    let url = format!("url={}", web.url("/a.img"));
    let (path, form) = (
        "/nodes/pve1/storage/local/download-url",
        format!("{url}&content=iso&filename=a.img"),
    );
    refused(
        front
            .api()
            .call("GET", "/nodes/pve1/query-url-metadata", &url),
        403,
        "--add-download-host",
    );
    refused(
        front.api().call("POST", path, &form),
        403,
        "--add-download-host",
    );
    assert!(web.requests().is_empty());

    sb.grant([
        "--add-download-host",
        "127.0.0.1",
        "--add-download-network",
        "127.0.0.1/32",
    ]);
    for (name, has_size) in [("a.img", true), ("a.tar.zst", true), ("a.img.zst", false)] {
        let url = format!("url={}", web.url(&format!("/{name}")));
        let file = front
            .api()
            .finish("GET", "/nodes/pve1/query-url-metadata", &url)
            .unwrap();
        assert_eq!(file["size"].is_number(), has_size, "{name}");
    }
    front.api().finish("POST", path, &form).unwrap();
    refused(
        front.api().call("POST", path, &form),
        403,
        "refusing to override existing file",
    );
}

#[test]
fn stopping_a_download_that_has_failed_is_no_second_error() {
    let (sb, web) = (sandbox(), HttpServer::start(|_| Reply::status(404)));
    sb.grant(["--add-download-host", "127.0.0.1"]);
    let front = sb.open_run();
    let (api, form) = (
        front.api(),
        format!("content=iso&filename=a.iso&url={}", web.url("/a.iso")),
    );
    let started = api
        .call("POST", "/nodes/pve1/storage/local/download-url", &form)
        .unwrap();
    let upid = started.data().as_str().expect(&started.reason);
    assert!(api.wait(upid).unwrap().contains("404"));
    api.finish("DELETE", &format!("/nodes/pve1/tasks/{upid}"), "")
        .unwrap();
}
