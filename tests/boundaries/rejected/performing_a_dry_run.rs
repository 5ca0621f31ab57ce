use pvehatch_host::Host;
use pvehatch_model::{Facts, Step};
use pvehatch_policy::{Caller, approve, check};

fn dry_run(host: &Host, caller: &Caller, steps: &[Step], facts: &Facts) {
    let _ = check(caller, steps, facts).map(|checked| host.perform(checked));
    let _ = approve(caller, steps, facts);
}

fn main() {}
