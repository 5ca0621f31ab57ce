use pvehatch_tests::{Fault, Sandbox};
use serde_json::json;

const TUN: &str = "\
containers:
  100:
    devices:
      dev0: { path: /dev/net/tun, mode: 0660 }
";

#[test]
fn plan_shows_drift_and_apply_ends_it() {
    let sb = Sandbox::start();
    sb.file("site.yaml", TUN);
    let (before, detailed) = (
        sb.config(100),
        ["plan", "-f", "site.yaml", "--detailed-exitcode"],
    );
    sb.cli(detailed)
        .exits(2)
        .prints("\n  + dev0  /dev/net/tun,mode=0660\n")
        .prints("Plan: 1 to change.");
    sb.cli(["plan", "-f", "site.yaml"]).ok();
    sb.cli(["apply", "-f", "site.yaml", "--dry-run"])
        .ok()
        .prints("+ dev0");
    assert_eq!(sb.config(100), before);

    sb.cli(["apply", "-f", "site.yaml"])
        .ok()
        .prints("Result: 1 changed.");
    assert!(sb.config(100).contains("dev0: /dev/net/tun,mode=0660"));
    sb.clear_tool_calls();
    sb.cli(detailed).ok();
    assert_eq!(
        sb.cli(["apply", "-f", "site.yaml"]).ok().stdout,
        "No changes: 1 unchanged.\n"
    );
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn json_on_stdin_gives_json_on_stdout() {
    let sb = Sandbox::start();
    let manifest = json!({"vms": null, "containers": {"100": {"devices": {"dev0": {"path": "/dev/net/tun", "mode": null}}}}});
    let result = sb
        .cli_stdin(["apply", "-f", "-", "--json"], manifest.to_string())
        .ok()
        .json();
    assert_eq!(
        (&result["dry_run"], &result["changed"]),
        (&json!(false), &json!(true))
    );
    assert_eq!(result["reports"][0]["outcome"], "changed");
    assert_eq!(result["reports"][0]["changes"][0]["after"], "/dev/net/tun");
}

#[test]
fn a_refusal_shows_the_manifests_line_and_stops_the_whole_of_it() {
    let sb = Sandbox::start();
    sb.add_container(101, sb.config(100));
    sb.add_device("/dev/kvm", "misc", 10, 232);
    sb.file(
        "site.yaml",
        format!("{TUN}  101:\n    devices:\n      dev0:\n        path: /dev/kvm\n"),
    );
    let refused = sb
        .cli(["apply", "-f", "site.yaml", "--json"])
        .fails("in site.yaml, line ");
    let error = &refused.json()["error"];
    assert_eq!(
        (&error["reason"], &error["rule"]),
        (&json!("not_granted"), &json!("device"))
    );
    assert!(error["location"]["line"].as_u64().unwrap() >= 7, "{error}");
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn an_unknown_key_is_refused_without_a_node() {
    let sb = Sandbox::builder().lay_out();
    let refused = sb.plan(TUN.replace("devices", "device")).exits(1);
    assert!(
        refused
            .stderr
            .starts_with("error: containers.100: unknown key \"device\"\n  in ")
    );
    assert!(
        refused
            .stderr
            .ends_with(", line 3\n  did you mean \"devices\"?\n")
    );
}

#[test]
fn a_part_that_fails_is_named_and_the_others_go_on() {
    let sb = Sandbox::start();
    sb.add_container(101, sb.config(100));
    sb.fault("pct set 100", Fault::Fail("out of luck".into()));
    let manifest = format!("{TUN}  101: {{devices: {{dev0: {{path: /dev/net/tun}}}}}}");
    sb.apply(manifest)
        .fails("out of luck")
        .prints("on pve1: failed")
        .prints("1 changed, 1 failed");
    assert!(sb.config(101).contains("dev0"));
}

#[test]
fn an_export_plans_empty_as_yaml_and_as_json() {
    let sb = Sandbox::start();
    sb.apply(TUN).ok();
    for args in [
        &["export", "100", "200"][..],
        &["export", "100", "200", "--json"],
    ] {
        let exported = sb.cli(args).ok().prints("0660").prints("web").stdout;
        sb.cli_stdin(["plan", "-f", "-", "--detailed-exitcode"], exported)
            .ok()
            .prints("2 unchanged");
    }
}

#[test]
fn a_file_is_found_beside_the_manifest_and_not_in_the_current_folder() {
    let sb = Sandbox::start();
    std::fs::create_dir(sb.work_dir().join("site")).unwrap();
    sb.file("note.txt", "wrong");
    sb.file("site/note.txt", "right");
    sb.file(
        "site/site.yaml",
        "snippets: {note.txt: {file: note.txt, storage: local}}",
    );
    sb.cli(["apply", "-f", "site/site.yaml"]).ok();
    assert_eq!(sb.read("/var/lib/vz/snippets/note.txt"), "right");
}

#[test]
fn the_guides_examples_run() {
    let guide = include_str!("../../../docs/manifest.md");
    let examples: Vec<_> = guide
        .split("```yaml\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let sb = Sandbox::builder()
            .stock()
            .grant(["--feature", "keyctl"])
            .start();
        sb.add_container(101, sb.config(100));
        sb.apply(example).ok().prints("Result: ");
        sb.apply(example).ok().prints("No changes");
    }
}
