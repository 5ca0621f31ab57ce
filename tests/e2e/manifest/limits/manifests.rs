use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pvehatch_tests::Sandbox;

use super::{capped, each, filled, make_huge};

#[track_caller]
fn refused(sb: &Sandbox, manifest: String, limit: &str) {
    sb.file("m.yaml", manifest);
    sb.cli(["plan", "-f", "m.yaml"]).fails(limit);
}

#[test]
fn a_manifest_that_is_too_large_is_refused() {
    let sb = &capped();
    refused(sb, filled("{\"vms\":[", "1,", "1]}"), "1000000 values");
    refused(sb, filled("- [", "a: ,", "]"), "brackets");
    refused(sb, filled("a: ", "{b: ", ""), "32 deep");
    let level = format!("{{a: [{}], b: ", "1,".repeat(500_000));
    refused(sb, level.repeat(15), "1000000 values");
    let text = "a".repeat(1 << 20);
    let aliases = format!("x-a: &a {text}\nx-b: [{}]", "*a,".repeat(2000));
    refused(sb, aliases, "64 MiB");
    let vms = |end| format!("vms:\n{}", each(100..end, |id| format!("  {id}: {{}}\n")));
    refused(sb, vms(300_000), "256 MiB");
    refused(sb, vms(10_101), "the limit is 10000");
    sb.cli(["plan", "-f", "/dev/zero"]).fails("limit of 16 MiB");
    sb.file("a", text);
    let snippets = each(0..2000, |it| format!("  s{it}: {{file: a}}\n"));
    refused(sb, format!("snippets:\n{snippets}"), "limit of 16 MiB");
}

#[test]
fn a_file_is_told_of_its_own_limit_however_large_it_is() {
    let sb = &capped();
    make_huge(sb);
    let snippet = |source: &str| format!("snippets: {{a: {{storage: local, {source}}}}}");
    let vm = |settings: &str| format!("vms: {{200: {{{settings}}}}}");
    refused(sb, snippet("file: huge"), "1 MiB for a snippet");
    refused(sb, vm("ignition: {file: huge}"), "1 MiB for an Ignition");
    refused(sb, vm("cloud_init: {ssh_keys_file: huge}"), "64 KiB for");

    let text = "a".repeat((1 << 20) + 1);
    refused(sb, snippet(&format!("content: {text}")), "at most 1 MiB");
    sb.file("a.ign", text);
    refused(sb, vm("ignition: {file: a.ign}"), "limit of 1 MiB");
    let blob = [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[1; 32]].concat();
    let key = format!("ssh-ed25519 {}", BASE64_STANDARD.encode(blob));
    sb.file("keys", each(0..1000, |it| format!("{key} {it}\n")));
    refused(sb, vm("cloud_init: {ssh_keys_file: keys}"), "64 KiB");
}

#[test]
fn a_containers_setting_past_a_limit_is_refused() {
    let sb = &capped();
    let long = |length| "a".repeat(length);
    let devices = each(0..257, |it| format!("d{it}: {{path: /dev/net/tun}},"));
    let mounts = each(0..257, |it| format!("m{it}: {{target: /m{it}}},"));
    let ids = each(1..66, |it| format!("{it},"));
    for (settings, limit) in [
        (format!("devices: {{{devices}}}"), "at most 256"),
        (format!("mounts: {{{mounts}}}"), "at most 256"),
        (format!("delete: [{}]", "dev0,".repeat(257)), "at most 256"),
        (
            format!("lxc: [{}]", "'lxc.cap.drop: a',".repeat(257)),
            "at most 256",
        ),
        (format!("idmap: {{uids: [{ids}]}}"), "more than 64"),
        (
            format!("lxc: ['lxc.cap.drop: {}']", long(4000)),
            "4000 bytes",
        ),
        (
            format!("mounts: {{a: {{source: /{}}}}}", long(1024)),
            "1024 bytes",
        ),
    ] {
        refused(sb, format!("containers: {{100: {{{settings}}}}}"), limit);
    }
}

#[test]
fn a_vms_setting_past_a_limit_is_refused() {
    let sb = &capped();
    let disk = |settings: &str| format!("disks: {{scsi5: {{{settings}}}}}");
    for (settings, limit) in [
        (disk("size: 1023K"), "from 1M to 4096T"),
        (disk("size: 4097T"), "from 1M to 4096T"),
        (
            disk(&format!("volume: 'local:{}'", "a".repeat(513))),
            "up to 512",
        ),
        (
            disk(&format!("size: 1M, serial: {}", "a".repeat(21))),
            "at most 20",
        ),
        (
            format!("cpu_hv_vendor_id: {}", "a".repeat(13)),
            "at most 12",
        ),
        ("startup: {up: 3601}".into(), "3600"),
        ("startup: {down: 3601}".into(), "3600"),
    ] {
        refused(sb, format!("vms: {{200: {{{settings}}}}}"), limit);
    }
    let chain = each(201..212, |it| {
        format!("{it}: {{create: {{clone: {}}}}},", it - 1)
    });
    refused(sb, format!("vms: {{{chain}}}"), "at most 10 clones");
}
