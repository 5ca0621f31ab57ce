use super::{capped, each, filled, make_huge};

#[test]
fn a_file_past_its_limit_is_refused() {
    let sb = capped();
    make_huge(&sb);
    sb.file("a.raw", [1; 4096]);
    for (line, limit) in [
        ("snippet put huge --storage local", "1 MiB for a snippet"),
        ("ignition set 200 huge", "1 MiB for an Ignition config"),
        ("cloudinit check --resolv-conf huge", "limit of 64 KiB"),
        ("--config new.json join huge", "limit of 64 KiB"),
        ("--config huge status", "limit of 1 MiB"),
        (
            "image put a.raw --storage local --checksum-file huge",
            "limit of 4 MiB",
        ),
        ("terraform check --offline huge", "limit of 512 MiB"),
        ("terraform check --offline - </dev/zero", "limit of 512 MiB"),
        ("terraform tidy huge", "limit of 512 MiB"),
    ] {
        sb.paste(&format!("pvehatch {line}")).fails(limit);
    }
}

#[test]
fn a_terraform_plan_that_grows_too_large_is_refused_and_its_state_is_not_kept() {
    let sb = capped();
    let check = ["terraform", "check", "--offline", "plan.json"];
    let start = r#"{"resource_changes":[{"change":{"after":["#;
    sb.file("plan.json", filled(start, "[],", "1]}}]}"));
    sb.cli(check).fails("512 MiB");
    let start = r#"{"resource_changes":[],"prior_state":["#;
    sb.file("plan.json", filled(start, "[1],", "1]}"));
    sb.cli(check).ok();
}

#[test]
fn arguments_past_a_limit_are_refused() {
    let sb = capped();
    sb.set_running(100, true);
    sb.file("a", "");
    let long = |length| "a".repeat(length);
    let variables = each(0..257, |it| format!(" --env A{it}=1"));
    let servers = each(1..18, |it| format!(" --nameserver 192.0.2.{it}"));
    let domains = each(1..18, |it| format!(" --search d{it}.example"));
    let tokens = each(0..33, |it| format!(" --api-token ci@pve!t{it}"));
    let put = "snippet put a --storage local";
    for (line, limit) in [
        (format!("exec 100 -- {}", long(120 << 10)), "120 KiB"),
        (format!("exec 100{variables} -- true"), "256 variables"),
        (format!("file push 100 a /{}", long(4095)), "4095 bytes"),
        (format!("cloudinit pin 200{servers}"), "16 name servers"),
        (format!("cloudinit pin 200{domains}"), "16 search domains"),
        (format!("{put} --name {}", long(201)), "up to 200"),
        (format!("{put} --mode 0777"), "at most 0775"),
    ] {
        sb.cli(line.split(' ')).fails(limit);
    }
    let doctor = sb.cli(format!("doctor{tokens}").split(' '));
    assert!(
        doctor.code != 0 && doctor.to_string().contains("at most 32"),
        "{doctor}"
    );
}

#[test]
fn what_the_node_holds_past_a_limit_is_refused() {
    let sb = capped();
    let parts = "user=local:snippets/a,meta=local:snippets/b,network=local:snippets/c";
    sb.add_vm(300, format!("cicustom: {parts},vendor=local:snippets/d\n"));
    for name in ["a", "b", "c"] {
        sb.write(format!("/var/lib/vz/snippets/{name}"), vec![b'#'; 1 << 20]);
    }
    sb.file("d", "#");
    sb.paste("pvehatch snippet put d --storage local")
        .fails("3 MiB");

    sb.write(
        "/etc/pve/priv/pvehatch/ignition/v1/others",
        vec![0; 32 << 20],
    );
    sb.file("a.ign", r#"{"ignition":{"version":"3.4.0"}}"#);
    sb.paste("pvehatch ignition set 200 a.ign")
        .fails("more than 32 MiB");

    let config = std::fs::File::options()
        .write(true)
        .open(sb.path(sb.config_path(100)));
    config.unwrap().set_len(2 << 30).unwrap();
    sb.cli(["export", "100"]).fails("larger than 64 MiB");
}

#[test]
fn user_data_that_is_nested_too_deeply_draws_a_warning() {
    let sb = capped();
    sb.file(
        "a.yaml",
        format!("#cloud-config\na: {}", "[".repeat(1_000_000)),
    );
    let put = sb.paste("pvehatch snippet put a.yaml --storage local");
    put.ok().warns("more than 300 deep");
}

#[test]
fn the_owners_input_past_a_limit_is_refused() {
    let sb = capped();
    let add = format!("pvehatchd client add {}", "a".repeat(65));
    sb.paste(&add).fails("up to 64");
    for _ in 1..4 {
        sb.paste("pvehatchd ca rotate").ok();
    }
    sb.paste("pvehatchd ca rotate").fails("4 generations");
    sb.write("/etc/pvehatch/agent.toml", "[limits]\ntool_time = '3651d'");
    sb.paste("pvehatchd client list").fails("up to 3650d");
}
