//! Requests that the token and the agent carry out together.

use std::collections::BTreeSet;
use std::thread;

use pvehatch_tests::{Fault, Sandbox, run};

use crate::ssh::Ssh;
use crate::{container, refused, sandbox};

#[test]
fn the_command_at_the_end_allows_all_that_the_run_was_refused() {
    let sb = sandbox();
    sb.add_shared_storage("nas", "images,iso");
    let front = sb.open_run();
    let calls = [
        (
            "POST",
            "/nodes/pve1/lxc",
            container(110, "dev0=/dev/kvm&features=keyctl=1"),
            "--add-device /dev/kvm",
        ),
        (
            "PUT",
            "/nodes/pve1/qemu/200/config",
            "cores=3&affinity=0".into(),
            "--add-feature affinity",
        ),
        (
            "POST",
            "/nodes/pve1/qemu",
            "vmid=1000".into(),
            "--add-guests 1000",
        ),
        (
            "GET",
            "/nodes/pve1/storage/nas/content",
            "content=iso".into(),
            "--add-storage nas",
        ),
    ];
    let before = sb.config(200);
    for (method, path, form, flag) in &calls {
        refused(front.api().call(method, path, form), 403, flag);
    }
    assert!(!sb.exists("/etc/pve/lxc/110.conf") && sb.config(200) == before);

    let ended = front
        .end(1)
        .exits(1)
        .warns("client \"sandbox\" lacks 5 permissions");
    assert_eq!(
        ended.stderr.matches("client edit").count(),
        1,
        "{}",
        ended.stderr
    );
    run(sb
        .command("sh")
        .args(["-c", ended.stderr.lines().last().unwrap()]))
    .ok();
    let front = sb.open_run();
    for (method, path, form, _) in &calls {
        front.api().finish(method, path, form).unwrap();
    }
}

#[test]
fn a_privileged_container_is_refused_with_what_to_do_instead() {
    let sb = Sandbox::builder().grant(["--api", "--privileged"]).start();
    let front = sb.open_run();
    for privileged in ["unprivileged=0", ""] {
        let form = container(110, "").replace("unprivileged=1", privileged);
        refused(
            front.api().call("POST", "/nodes/pve1/lxc", &form),
            403,
            "unprivileged = true",
        );
    }
}

#[test]
fn a_guest_whose_later_step_fails_is_removed_again() {
    for command in ["pct set 110 --dev0", "pct start"] {
        let sb = sandbox();
        let front = sb.open_run();
        sb.fault(command, Fault::Fail("it broke".into()));
        let form = container(110, "dev0=/dev/net/tun&start=1&protection=1");
        let answer = front.api().call("POST", "/nodes/pve1/lxc", &form).unwrap();
        let upid = answer.upid().unwrap();
        let status = front.api().wait(upid).unwrap();
        assert!(
            status.contains("it broke") && status.contains("removed again"),
            "{status}"
        );
        let log = front
            .api()
            .finish("GET", &format!("/nodes/pve1/tasks/{upid}/log"), "")
            .unwrap()
            .to_string();
        assert!(
            log.contains("it broke") && !log.contains("TASK OK"),
            "{log}"
        );
        assert!(!sb.exists("/etc/pve/lxc/110.conf"));
        sb.clear_faults();
        front
            .api()
            .finish("POST", "/nodes/pve1/lxc", &form)
            .unwrap();
        assert!(sb.is_running(110) && sb.config(110).contains("protection: 1"));
    }
}

#[test]
fn a_half_made_guest_stays_if_it_was_given_a_volume_that_existed() {
    let sb = Sandbox::builder()
        .grant(["--api", "--feature", "affinity"])
        .start();
    sb.add_volume("local:210/vm-210-disk-0.raw", 1 << 20);
    let front = sb.open_run();
    sb.fault("qm set", Fault::Fail("it broke".into()));
    let form = "vmid=210&affinity=0&scsi0=local:210/vm-210-disk-0.raw";
    let error = front
        .api()
        .finish("POST", "/nodes/pve1/qemu", form)
        .unwrap_err()
        .to_string();
    assert!(error.contains("it was kept"), "{error}");
    assert!(sb.exists("/var/lib/vz/images/210/vm-210-disk-0.raw"));
}

#[test]
fn a_stale_digest_stops_a_change_that_only_the_agent_makes() {
    let sb = sandbox();
    let front = sb.open_run();
    let digest = front
        .api()
        .finish("GET", "/nodes/pve1/lxc/100/config", "")
        .unwrap()["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    let set = |key| {
        front.api().call(
            "PUT",
            "/nodes/pve1/lxc/100/config",
            &format!("{key}&digest={digest}"),
        )
    };
    assert_eq!(set("dev0=/dev/net/tun").unwrap().status, 200);
    refused(set("delete=dev0"), 403, "has changed");
}

#[test]
fn a_key_behind_a_semicolon_in_the_query_or_in_json_is_judged_too() {
    let sb = crate::capped();
    let front = sb.open_run();
    for (query, content_type, body) in [
        ("", "", "cores=2;dev0=/dev/kvm"),
        ("?dev0=/dev/kvm", "", "dev0=/dev/net/tun"),
        ("", "application/json", r#"{"dev0": "/dev/kvm"}"#),
    ] {
        let target = format!("/api2/json/nodes/pve1/lxc/100/config/{query}");
        refused(
            front
                .api()
                .send("PUT", &target, content_type, body.as_bytes()),
            403,
            "--add-device /dev/kvm",
        );
    }
    let huge = format!("description={}", "x".repeat(4 << 20));
    refused(
        front.api().call("PUT", "/nodes/pve1/lxc/100/config", &huge),
        413,
        "512 KiB",
    );
    refused(
        front.api().call("POST", "/nodes/pve1/termproxy", ""),
        403,
        "no shell",
    );
}

#[test]
fn ten_guests_without_ids_are_made_at_once_on_three_nodes() {
    let sb = Sandbox::builder().nodes(3).grant(["--api"]).start();
    let front = sb.open_run();
    let make = |index: usize| {
        let (api, node) = (front.api(), format!("pve{}", index % 3 + 1));
        let vmid: u32 = api
            .finish("GET", "/cluster/nextid", "")
            .unwrap()
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        api.finish(
            "POST",
            &format!("/nodes/{node}/lxc"),
            &container(vmid, "dev0=/dev/net/tun"),
        )
        .unwrap();
        let write =
            Ssh::to(&front, &node).exec(&format!("tee /var/lib/vz/snippets/{vmid}.yaml"), b"{}");
        assert_eq!(write.0, 0, "{}", write.1);
        (index % 3, vmid)
    };
    let made: Vec<_> = thread::scope(|scope| {
        let threads = Vec::from_iter((0..10).map(|index| scope.spawn(move || make(index))));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(
        BTreeSet::from_iter(made.iter().map(|made| made.1)),
        BTreeSet::from_iter(101..=110)
    );
    for (node, vmid) in made {
        assert!(
            sb.node(node)
                .read(format!("/etc/pve/lxc/{vmid}.conf"))
                .contains("dev0: /dev/net/tun")
        );
        let has_snippet = |node| {
            sb.node(node)
                .exists(format!("/var/lib/vz/snippets/{vmid}.yaml"))
        };
        assert_eq!(
            Vec::from_iter((0..3).filter(|&node| has_snippet(node))),
            [node]
        );
    }
}

#[test]
fn the_run_goes_on_through_another_node_when_its_first_is_lost() {
    let sb = Sandbox::builder().nodes(3).grant(["--api"]).start();
    let front = sb.open_run();
    front
        .api()
        .finish("POST", "/nodes/pve2/lxc", &container(110, ""))
        .unwrap();
    sb.stop_node(0);
    front
        .api()
        .finish("GET", "/nodes/pve2/lxc/110/config", "")
        .unwrap();
    front
        .api()
        .finish(
            "PUT",
            "/nodes/pve2/lxc/110/config",
            "cores=3&dev0=/dev/net/tun",
        )
        .unwrap();
}

#[test]
fn a_server_with_another_certificate_never_gets_the_token() {
    let (sb, other) = (sandbox(), sandbox());
    let address = other.proxy().address().to_string();
    let front = pvehatch_tests::OpenRun::start(sb.command("pvehatch").args([
        "run",
        "--pveproxy",
        &address,
    ]));
    refused(front.api().call("GET", "/version", ""), 503, "certificate");
    assert!(other.proxy().requests().is_empty());
}

#[test]
fn a_change_past_a_limit_is_refused() {
    let sb = crate::capped();
    let front = sb.open_run();

    for (body, limit) in [
        (format!("affinity={}", "1".repeat(4097)), "4096 bytes"),
        (format!("args={}", "a".repeat(102_401)), "102400 bytes"),
    ] {
        let answer = front
            .api()
            .call("PUT", "/nodes/pve1/qemu/200/config", &body);
        refused(answer, 400, limit);
    }
}
