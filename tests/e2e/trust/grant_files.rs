//! `client apply`, and `client add --like`.

use pvehatch_tests::{CLIENT, Run, Sandbox};

fn grant(sb: &Sandbox, client: &str) -> String {
    sb.read(format!("/etc/pve/priv/pvehatch/grants/{client}.toml"))
}

fn apply(sb: &Sandbox, words: &str) -> Run {
    sb.paste(&format!("pvehatchd client apply {words}"))
}

#[test]
fn files_become_grants_and_a_second_run_changes_nothing() {
    let sb = Sandbox::start();
    let before = grant(&sb, CLIENT);
    sb.file(
        "sandbox.toml",
        "\u{feff}format = 1\r\n# ours\r\nguests = ['100-199']\r\npower = true",
    );
    sb.file("team.toml", "format = 1\nguests = [200]");
    let difference = "  - guests: 100-999\n  + guests: 100-199\n  + power: true\n";
    apply(&sb, "--dry-run *.toml")
        .ok()
        .prints(difference)
        .prints("client team (new)");
    assert!(grant(&sb, CLIENT) == before && !sb.exists("/etc/pve/priv/pvehatch/clients/team.json"));

    apply(&sb, "*.toml")
        .ok()
        .prints(difference)
        .warns("client invite team");
    sb.cli(["export", "200"]).fails("may not use guest 200");
    sb.cli(["log"])
        .ok()
        .prints("guests: 100-999 → 100-199 [client apply]");
    assert_eq!(apply(&sb, "--json *.toml").ok().json()["changed"], false);
    sb.agent_cli(["client", "list"]).ok().prints("not invited");
    let invite = sb.agent_cli(["client", "invite", "team"]).ok().stdout;
    sb.cli_as("team.json", ["join", invite.trim()]).ok();
    sb.cli_as("team.json", ["export", "200"]).ok();
}

#[test]
fn one_wrong_file_keeps_all_from_being_applied() {
    let sb = Sandbox::start();
    let before = grant(&sb, CLIENT);
    sb.file("sandbox.toml", "format = 1");
    let huge = "#".repeat(257 << 10);
    for (name, content, cause) in [
        (
            "z.toml",
            "format = 1\nguest = [1]",
            "z.toml: unknown key \"guest\"; did you mean",
        ),
        ("z.toml", "", "`format = 1` is missing"),
        (
            "z.toml",
            "format = 1\nimages = []",
            "would allow every image",
        ),
        ("z.toml", &huge, "limit of 256 KiB"),
        ("z.yaml", "format = 1", "must be called NAME.toml"),
        (
            "b/sandbox.toml",
            "format = 1",
            "a second file for client sandbox",
        ),
    ] {
        sb.file(name, content);
        apply(&sb, &format!("sandbox.toml {name} absent.toml"))
            .fails(cause)
            .warns("absent.toml");
        assert_eq!(grant(&sb, CLIENT), before);
    }
}

#[test]
fn a_file_mends_a_damaged_grant_and_revives_no_revoked_client() {
    let sb = Sandbox::start();
    sb.file("sandbox.toml", grant(&sb, CLIENT));
    sb.write(
        format!("/etc/pve/priv/pvehatch/grants/{CLIENT}.toml"),
        "guests = [",
    );
    apply(&sb, "sandbox.toml").ok();
    sb.cli(["status"]).ok();
    sb.agent_cli(["client", "revoke", CLIENT]).ok();
    apply(&sb, "sandbox.toml").ok().warns("stays revoked");
    sb.cli(["status"]).fails("revoked");
}

#[test]
fn like_copies_a_grant_but_not_what_the_new_client_names_as_its_own() {
    let sb = Sandbox::start();
    let add = |words: &str| sb.paste(&format!("pvehatchd client add {words}"));
    add("a --guests 100-199 --pool a --image 'a-*' --storage local --bridge vmbr1 --template 9000")
        .ok();
    add("twin --like a").ok();
    assert_eq!(grant(&sb, "twin"), grant(&sb, "a"));
    add("b --like a --guests 200-299 --image 'b-*' --storage nas").ok();
    let expected = "format = 1\nimages = [\"b-*\"]\nguests = [\"200-299\"]\nstorages = [\"local\", \"nas\"]\ntemplates = [\"9000\"]\nbridges = [\"vmbr1\"]\n";
    assert_eq!(grant(&sb, "b"), expected);
    add("c --like nobody").fails("there is no client \"nobody\"");
    sb.agent_cli(["client", "edit", "b", "--remove-image", "b-*"])
        .fails("may write them all");
}
