//! A resume applies no pending change.

use pvehatch_tests::Sandbox;
use serde_json::json;

use crate::*;

fn hibernated() -> Sandbox {
    let sandbox = Sandbox::builder().grant(["--power"]).start();
    sandbox.tool(["qm", "start", "200"]).ok();
    sandbox.tool(["qm", "suspend", "200", "--todisk", "1"]).ok();
    sandbox.set_config(
        200,
        sandbox.config(200) + "\n[PENDING]\ncores: 7\nciuser: other\n",
    );
    sandbox
}

#[test]
fn the_next_id_is_that_of_the_resume_and_the_one_after_is_warned_of() {
    let sandbox = hibernated();
    let before = status(&sandbox, 200);
    assert_eq!(
        (&before["verdict"], each(&before["findings"], "code")),
        (&json!("exposed"), json!(["hibernated"]))
    );
    let rendered = sandbox
        .agent_cli(["cloudinit", "render", "--vmid", "200", "--json"])
        .json();
    assert_eq!(rendered["instance_id"], before["next_id"]);
    sandbox
        .cli(["cloudinit", "pin", "200"])
        .fails("resume it first");

    sandbox
        .cli(["guest", "start", "200"])
        .ok()
        .warns("does not apply its pending changes");
    let after = status(&sandbox, 200);
    assert_eq!(
        (&after["seed_id"], &after["verdict"]),
        (&before["next_id"], &json!("will_churn"))
    );
}

#[test]
fn a_manifest_tells_of_what_is_pending_and_only_a_restart_applies_it() {
    let sandbox = hibernated();
    for verb in ["plan", "apply"] {
        let run = sandbox.cli_stdin([verb, "-f", "-", "--restart"], "vms: {200: {cores: 7}}");
        run.ok()
            .prints("No changes")
            .warns("pvehatch guest restart 200");
    }
    sandbox
        .apply("vms: {200: {cores: 6}}")
        .fails("is hibernated");
    assert!(sandbox.tool_calls().is_empty());
    sandbox.cli(["guest", "restart", "200"]).ok();
    assert!(sandbox.is_running(200) && !sandbox.config(200).contains("PENDING"));
}
