//! One rule for secrets, in every output.

use pvehatch_tests::{Sandbox, wait_until};

const VM: &str = "args: -fw_cfg name=opt/x,string=INVENTED-1\n#INVENTED-2\nsmbios1: serial=INVENTED-3\n\
                  cipassword: $5$INVENTED$OU7CARBiZYjJbQcJEHfFb2w6P.qSAHnQjQPegfelpG8\n";
const CONTAINER: &str = "unprivileged: 1\nlxc.environment: TOKEN=INVENTED-4\n\
                         lxc.mount.entry: //nas/a a cifs password=INVENTED-5\nlxc.cap.drop: mknod\n\
                         [before]\nlxc.init.cmd: /run INVENTED-6\n";

#[test]
fn a_value_that_one_output_masks_is_masked_in_all() {
    let sb = Sandbox::start();
    sb.add_vm(150, VM);
    sb.add_container(101, CONTAINER);
    let refusal = sb
        .plan("vms: { 150: { delete: [args] } }")
        .fails("--add-args sha256:");
    let hash = refusal.stderr.split_whitespace().last().unwrap();
    sb.grant([
        "--add-args",
        hash,
        "--add-lxc-line",
        "lxc.environment: TOKEN=INVENTED-4",
    ]);
    let runs = [
        sb.cli(["export", "101", "150"])
            .ok()
            .prints("lxc.cap.drop: mknod")
            .warns("may hold a secret"),
        sb.cli(["terraform", "adopt", "101", "150"]),
        sb.cli(["doctor", "101", "150"])
            .prints("raw_lines_stranded"),
        sb.apply("vms: { 150: { description: INVENTED-7, delete: [args] } }")
            .ok(),
        sb.apply("containers: { 101: { delete: ['lxc.environment: TOKEN=INVENTED-4'] } }")
            .ok(),
        refusal,
    ];
    for run in runs {
        assert!(
            !format!("{}{}", run.stdout, run.stderr).contains("INVENTED"),
            "{}{}",
            run.stdout,
            run.stderr
        );
    }
    sb.apply("containers: { 101: { lxc: ['lxc.environment: A=INVENTED-8'] } }")
        .fails("may not add");
    wait_until("the refusal is audited", || {
        sb.agent_log().contains("may not add")
    });
    assert!(!sb.agent_log().contains("INVENTED-8") && !sb.agent_log().contains("INVENTED-7"));
}

#[test]
fn a_plan_that_compares_a_password_is_audited() {
    let sb = Sandbox::start();
    let manifest = "vms: { 200: { cloud_init: { password: INVENTED } } }";
    sb.apply(manifest).ok();
    assert!(!sb.agent_log().contains("compared"));
    sb.grant(["--read-only"]);
    sb.plan(manifest).ok();
    wait_until("the comparison is audited", || {
        sb.agent_log().contains("vm 200: cipassword (compared)")
    });
    assert!(!sb.agent_log().contains("INVENTED"));
}
