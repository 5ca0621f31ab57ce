use std::fs::File;
use std::io::Read;

use pvehatch_tests::{HttpServer, Reply, Run, Sandbox, require_tool};

use super::capped;

fn put(sb: &Sandbox, words: &str) -> Run {
    let command = ["image", "put", "--storage", "local"];
    sb.cli(command.into_iter().chain(words.split(' ')))
}

/// As a file, which the CLI looks into first, and as a download, which only the node sees.
#[track_caller]
fn refused(sb: &Sandbox, name: &str, limit: &str) {
    put(sb, name).fails(limit);
    let content = std::fs::read(sb.work_dir().join(name)).unwrap();
    let server = HttpServer::start(move |request| Reply::file(request, &content));
    put(sb, &server.url(&format!("/{name}"))).fails(limit);
}

#[test]
fn an_image_or_its_address_past_a_limit_is_refused() {
    let sb = &capped();
    let file = File::create(sb.work_dir().join("a.raw")).unwrap();
    file.set_len(129 << 30).unwrap();
    put(sb, "a.raw").fails("128");
    let zeros = zstd::encode_all(&vec![0; 16 << 20][..], 1).unwrap();
    sb.file("bomb.zst", zeros.repeat(1000));
    put(sb, "bomb.zst --max-size 64M").fails("limit of 64");

    let server = HttpServer::start(|request| match request.path.as_str() {
        "/SUMS" => Reply::ok("#\n".repeat(3 << 20)),
        "/b.raw" => Reply::file(request, &[1; 4096]),
        _ => Reply::redirect("/loop.raw"),
    });
    let (image, sums) = (server.url("/b.raw"), server.url("/SUMS"));
    put(sb, &format!("{image}?{}", "a".repeat(16 << 10))).fails("16 KiB");
    put(sb, &server.url("/loop.raw")).fails("10 redirects");
    put(sb, &format!("{image} --checksum-file {sums}")).fails("limit of 4 MiB");
}

#[test]
fn a_header_that_asks_for_too_much_memory_is_refused() {
    let sb = &capped();
    sb.file("a.zst", [0x28, 0xb5, 0x2f, 0xfd, 0, 18 << 3, 1, 0, 0]);
    refused(sb, "a.zst", "128 MiB");

    let mut xz = Vec::new();
    let mut encoder = liblzma::read::XzEncoder::new(&[1; 4096][..], 0);
    encoder.read_to_end(&mut xz).unwrap();
    // A dictionary of 1 GiB, and the CRC-32 of the block's header with it.
    xz[12..24].copy_from_slice(&[2, 0, 33, 1, 36, 0, 0, 0, 0x5e, 31, 0xc7, 0xf9]);
    sb.file("a.xz", xz);
    refused(sb, "a.xz", "160 MiB");

    let mut qcow2 = pvehatch_tests::qcow2();
    // The number of entries in its L1 table.
    qcow2[36..40].copy_from_slice(&(5u32 << 20).to_be_bytes());
    sb.file("a.qcow2", qcow2);
    refused(sb, "a.qcow2", "32 MiB");
}

#[test]
fn an_archive_past_a_limit_is_refused() {
    if !require_tool("python3") {
        return;
    }
    let sb = &capped();
    sb.file("make.py", include_str!("archives.py"));
    sb.paste("python3 make.py").ok();
    for (name, limit) in [
        ("many.tar", "10,000 files"),
        ("long.tar", "2 MiB"),
        ("long.zip", "1 MiB"),
        ("long.7z", "1.5 MiB"),
        ("wide.7z", "160 MiB"),
    ] {
        refused(sb, name, limit);
    }
    put(sb, "many.tar --name a.ova").fails("10,000 files");
}
