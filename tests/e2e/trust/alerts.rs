use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use pvehatch_proto::v1::event_service_client::EventServiceClient;
use pvehatch_proto::v1::{EventKind, WatchRequest, WatchResponse};
use pvehatch_tests::{HttpServer, Reply, Sandbox, wait_until};
use serde_json::Value;

use crate::node;
use crate::wire::Identity;

const RESOLV_CONF: &str = "/etc/resolv.conf";

/// Puts VM 200 at risk, and returns what undoes that.
fn edit_dns(sb: &Sandbox) -> String {
    let before = sb.read(RESOLV_CONF);
    sb.write(RESOLV_CONF, "search other.example\nnameserver 192.0.2.99\n");
    wait_until("the alert is logged", || {
        sb.agent_log().contains("state=\"raised\"")
    });
    before
}

fn webhook(server: &HttpServer, kind: &str) -> String {
    format!(
        "[[alerts.webhooks]]\nurl = '{}'\nkind = '{kind}'\ntoken = 'hunter2'\n",
        server.url(&format!("/{kind}?key=s3cret"))
    )
}

fn bodies(server: &HttpServer) -> Vec<Value> {
    server
        .requests()
        .iter()
        .map(|request| serde_json::from_str(&request.text()).unwrap())
        .collect()
}

/// What a watch sends until it has caught up.
async fn backlog(sb: &Sandbox, identity: &Identity, after: Option<u64>) -> Vec<WatchResponse> {
    let mut events = EventServiceClient::new(identity.connect(sb).await);
    let mut watch = events
        .watch(WatchRequest { after })
        .await
        .unwrap()
        .into_inner();
    let mut responses: Vec<WatchResponse> = Vec::new();
    while responses
        .last()
        .is_none_or(|last| last.event.is_some() || last.missed)
    {
        responses.push(watch.message().await.unwrap().unwrap());
    }
    responses
}

#[test]
fn a_webhook_that_fails_at_first_gets_every_event_in_order() {
    let tries = AtomicUsize::new(0);
    let server = HttpServer::start(move |_| {
        Reply::status(
            [503, 429]
                .get(tries.fetch_add(1, SeqCst))
                .copied()
                .unwrap_or(200),
        )
    });
    let sb = node(&webhook(&server, "json"));
    let before = edit_dns(&sb);
    sb.write(RESOLV_CONF, before);
    wait_until("both have arrived", || server.requests().len() == 4);
    let bodies = bodies(&server);
    assert_eq!(
        bodies.iter().map(|body| &body["kind"]).collect::<Vec<_>>(),
        ["raised", "raised", "raised", "cleared"]
    );
    assert_eq!(bodies[2]["guests"][0]["vmid"], 200);
    let log = sb.agent_log();
    assert!(
        log.contains("webhook 1: it answered 503")
            && !log.contains("hunter2")
            && !log.contains("s3cret"),
        "{log}"
    );
}

#[test]
fn an_undelivered_event_survives_a_restart() {
    let is_up = Arc::new(AtomicBool::new(false));
    let server = HttpServer::start({
        let is_up = is_up.clone();
        move |_| Reply::status(if is_up.load(SeqCst) { 200 } else { 503 })
    });
    let sb = node(&webhook(&server, "json"));
    edit_dns(&sb);
    wait_until("it has been tried", || !server.requests().is_empty());
    sb.stop_agent();
    let failed = server.requests().len();
    is_up.store(true, SeqCst);
    sb.start_agent();
    wait_until("it is sent again", || server.requests().len() > failed);
    assert_eq!(bodies(&server)[failed], bodies(&server)[0]);
}

#[test]
fn each_receiver_gets_the_form_that_it_expects() {
    let [ntfy, gotify, slack] = [(); 3].map(|()| HttpServer::start(|_| Reply::status(200)));
    let sb = node(
        &[
            webhook(&ntfy, "ntfy"),
            webhook(&gotify, "gotify"),
            webhook(&slack, "slack"),
        ]
        .concat(),
    );
    edit_dns(&sb);
    wait_until("all have arrived", || {
        [&ntfy, &gotify, &slack]
            .iter()
            .all(|server| !server.requests().is_empty())
            && sb.exists("/var/mail/root")
            && sb.read("/var/mail/root").contains("200 web")
    });
    let pushed = &ntfy.requests()[0];
    assert_eq!(pushed.header("Authorization"), Some("Bearer hunter2"));
    assert!(pushed.header("Title").is_some() && pushed.text().contains("200 web"));
    assert_eq!(gotify.requests()[0].header("X-Gotify-Key"), Some("hunter2"));
    assert!(
        bodies(&gotify)[0]["message"]
            .as_str()
            .unwrap()
            .contains("200 web")
    );
    assert!(
        bodies(&slack)[0]["text"]
            .as_str()
            .unwrap()
            .contains("200 web")
    );
}

#[tokio::test]
async fn a_watch_resumes_across_a_restart_and_shows_only_granted_guests() {
    let sb = node("");
    let identity = Identity::enrolled(&sb, "a", &["--guests", "200"]).await;
    let outsider = Identity::enrolled(&sb, "b", &["--guests", "100"]).await;
    let start = backlog(&sb, &identity, None).await[0].sequence;
    let before = edit_dns(&sb);
    assert_eq!(backlog(&sb, &outsider, None).await.len(), 1);
    let lost = backlog(&sb, &identity, Some(start + 1000)).await;
    assert!(lost[0].missed && lost[1].event.is_some());

    sb.write(RESOLV_CONF, before);
    wait_until("the alert clears", || {
        sb.agent_log().contains("state=\"cleared\"")
    });
    sb.restart_agent();
    let resumed = backlog(&sb, &identity, Some(start)).await;
    let kinds: Vec<EventKind> = resumed
        .iter()
        .filter_map(|it| Some(it.event.as_ref()?.kind()))
        .collect();
    assert_eq!(kinds, [EventKind::Raised, EventKind::Cleared]);
    assert_eq!(backlog(&sb, &identity, None).await.len(), 1);
}

#[tokio::test]
async fn metrics_are_served_only_where_the_settings_say() {
    assert!(!node("").agent_log().contains("metrics"));
    let sb = node("[metrics]\nlisten = '127.0.0.1:0'");
    Identity::anonymous(&sb).status(&sb).await.unwrap_err();
    let text = scrape(&sb);
    assert!(
        text.contains("pvehatch_calls_total{call=\"GetStatus\",result=\"refused\"} 1\n"),
        "{text}"
    );
}

#[test]
fn metrics_have_the_ends_of_certificates_and_doctors_findings() {
    let sb = node("[metrics]\nlisten = '127.0.0.1:0'");
    sb.set_config(100, sb.config(100) + "dev0: /dev/absent\n");
    let identity = sb.enrol("ci", ["--guests", "100"]);
    let end = sb
        .cli_as(identity, ["identity", "show", "--json"])
        .ok()
        .json()["expire_time"]
        .take();
    let end = end
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_second();
    let text = scrape(&sb);
    for sample in [
        &format!(
            "_expiry_timestamp_seconds{{kind=\"client\",client=\"ci\",identity=\"default\"}} {end}\n"
        ),
        "_expiry_timestamp_seconds{kind=\"node\"",
        "pvehatch_doctor_findings{code=\"device_missing\",severity=\"error\"} 1\n",
        "pvehatch_doctor_success{} 1\n",
    ] {
        assert!(text.contains(sample), "no {sample} in {text}");
    }
    assert_eq!(
        sb.opened_in("/etc/pve/nodes/pve1/lxc", || drop(scrape(&sb)))
            .len(),
        0
    );
}

fn scrape(sb: &Sandbox) -> String {
    let log = sb.agent_log();
    let url = log
        .split_whitespace()
        .find(|word| word.ends_with("/metrics"));
    ureq::get(url.unwrap())
        .call()
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap()
}
