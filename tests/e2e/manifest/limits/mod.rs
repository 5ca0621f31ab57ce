//! Input past a stated limit is refused by programs that may use 1 GiB, and a slow link is no fault.
//!
//! The limits of `pvehatch run` are in its own suite.

mod commands;
mod images;
mod manifests;
mod messages;

use std::fs::File;

use pvehatch_tests::{Relay, Sandbox};

fn capped() -> Sandbox {
    let grant = "--exec --feature startup --download-host 127.0.0.1";
    Sandbox::builder().capped().grant(grant.split(' ')).start()
}

fn filled(start: &str, item: &str, end: &str) -> String {
    [start, &item.repeat((15 << 20) / item.len()), end].concat()
}

fn each(numbers: std::ops::Range<u32>, text: impl Fn(u32) -> String) -> String {
    numbers.map(text).collect()
}

/// Makes `huge`, a file of zeros that neither program could hold.
fn make_huge(sb: &Sandbox) {
    let file = File::create(sb.work_dir().join("huge")).unwrap();
    file.set_len(2 << 30).unwrap();
}

#[test]
fn the_cap_is_on_the_agent_and_on_each_command() {
    let sb = capped();
    for process in ["self".to_owned(), sb.agent_pid().to_string()] {
        let line = format!("grep 'address space' /proc/{process}/limits");
        sb.paste(&line).ok().prints("1073741824");
    }
}

/// Takes as long as the link needs for more than a ping's interval and timeout, mostly asleep.
#[test]
fn an_upload_outlasts_its_pings_on_a_link_of_one_megabit() {
    let sb = Sandbox::start();
    let relay = Relay::slow(sb.address(), 125_000);
    let mut identity: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sb.identity()).unwrap()).unwrap();
    identity["nodes"][0]["addresses"] = serde_json::json!([relay.address]);
    std::fs::write(sb.identity(), identity.to_string()).unwrap();
    sb.file("a.raw", vec![1; 4_400_000]);
    sb.cli(["image", "put", "a.raw", "--storage", "local"]).ok();
    assert_eq!(relay.take_count(), 1);
}
