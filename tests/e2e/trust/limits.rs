use pvehatch_proto::v1::audit_service_client::AuditServiceClient;
use pvehatch_proto::v1::enrolment_service_client::EnrolmentServiceClient;
use pvehatch_proto::v1::event_service_client::EventServiceClient;
use pvehatch_proto::v1::{ErrorReason, ListAuditRecordsRequest, RenewRequest, WatchRequest};
use pvehatch_tests::{Fault, PATIENCE, Sandbox, wait_until};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::node;
use crate::wire::*;

async fn is_closed(mut stream: TcpStream) -> bool {
    matches!(
        timeout(PATIENCE, stream.read(&mut [0])).await,
        Ok(Ok(0) | Err(_))
    )
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_why() {
    let sb = node("[limits]\nconnections = 1");
    let identity = Identity::enrolled(&sb, "ci", &[]).await;
    let first = identity.connect(&sb).await;
    status(&first).await.unwrap();
    assert!(
        error(identity.status(&sb).await)
            .to_string()
            .contains("limits.connections")
    );
    status(&first).await.unwrap();
}

#[tokio::test]
async fn a_revoked_client_takes_no_connection_from_the_others() {
    let sb = node("[limits]\nconnections = 1");
    let (revoked, good) = (
        Identity::enrolled(&sb, "a", &[]).await,
        Identity::enrolled(&sb, "b", &[]).await,
    );
    sb.agent_cli(["client", "revoke", "a"]).ok();
    let held = revoked.connect(&sb).await;
    assert_eq!(reason(status(&held).await), ErrorReason::Revoked);
    good.status(&sb).await.unwrap();
}

#[tokio::test]
async fn a_client_at_its_limits_leaves_a_connection_and_a_watch_to_another() {
    let sb = node("[limits]\nconnections = 1\nwatches = 1");
    let mut held = Vec::new();
    for name in ["greedy", "quiet"] {
        let identity = Identity::enrolled(&sb, name, &[]).await;
        let mut events = EventServiceClient::new(identity.connect(&sb).await);
        held.push(events.watch(WatchRequest::default()).await.unwrap());
        let further = events.watch(WatchRequest::default()).await;
        assert!(error(further).to_string().contains("limits.watches"));
        let further = identity.status(&sb).await;
        assert!(error(further).to_string().contains("limits.connections"));
    }
}

#[tokio::test]
async fn revoking_closes_that_clients_idle_connections_and_no_others() {
    let sb = node("");
    let (revoked, good) = (
        Identity::enrolled(&sb, "a", &[]).await,
        Identity::enrolled(&sb, "b", &[]).await,
    );
    let (idle, kept) = (revoked.connect(&sb).await, good.connect(&sb).await);
    status(&idle).await.unwrap();
    status(&kept).await.unwrap();
    let mut health = HealthClient::new(idle);
    let watch = health.watch(HealthCheckRequest::default()).await;
    // Nothing ends this stream but the end of its connection.
    let mut watch = watch.unwrap().into_inner();
    watch.message().await.unwrap();
    sb.agent_cli(["client", "revoke", "a"]).ok();
    assert!(timeout(PATIENCE, watch.message()).await.unwrap().is_err());
    status(&kept).await.unwrap();
}

#[tokio::test]
async fn strangers_cannot_flood_the_audit_log_or_hide_a_revoked_client() {
    let sb = node("");
    let revoked = Identity::enrolled(&sb, "gone", &[]).await;
    sb.agent_cli(["client", "revoke", "gone"]).ok();
    for identity in [Identity::anonymous(&sb), revoked] {
        let channel = identity.connect(&sb).await;
        for _ in 0..50 {
            status(&channel).await.unwrap_err();
        }
    }
    let log = sb.agent_log();
    let count = |text: &str| log.lines().filter(|line| line.contains(text)).count();
    assert_eq!(count("needs a client certificate"), 10);
    assert_eq!(count("has been revoked"), 10);
    assert_eq!(count("not all are recorded"), 1);
}

#[tokio::test]
async fn a_clients_refusals_neither_flood_the_journal_nor_hide_anothers() {
    let sb = node("");
    for (name, calls) in [("loud", 1050), ("quiet", 1)] {
        let identity = Identity::enrolled(&sb, name, &[]).await;
        let mut audit = AuditServiceClient::new(identity.connect(&sb).await);
        for _ in 0..calls {
            let request = ListAuditRecordsRequest {
                vmids: vec![777],
                ..Default::default()
            };
            audit.list_audit_records(request).await.unwrap_err();
        }
    }
    let log = sb.agent_log();
    let count = |text: &str| log.lines().filter(|line| line.contains(text)).count();
    assert_eq!(count("guest 777"), 1001);
    assert_eq!(count("loud has had too many tries"), 1);
    let history = sb.read("/var/lib/pvehatch/audit/v1/loud.tries.jsonl");
    assert_eq!(history.matches("guest 777").count(), 1050);
}

#[tokio::test]
async fn an_issued_identity_that_renews_without_end_is_stopped_and_its_parent_is_not() {
    let sb = node("");
    let parent = Identity::enrolled(&sb, "ci", &[]).await;
    let child = parent.issue(&sb).await.unwrap();
    let mut enrolment = EnrolmentServiceClient::new(child.connect(&sb).await);
    for _ in 0..120 {
        enrolment.renew(RenewRequest::default()).await.unwrap_err();
    }
    assert_eq!(reason(child.renew(&sb).await), ErrorReason::LimitExceeded);
    parent.issue(&sb).await.unwrap();
}

#[tokio::test]
async fn idle_strangers_make_way_for_a_client() {
    let sb = node("[limits]\nanonymous_connections = 2\nhandshake_time = '1h'");
    let identity = Identity::enrolled(&sb, "ci", &[]).await;
    let open = identity.connect(&sb).await;
    status(&open).await.unwrap();
    let mut idle = Vec::new();
    for _ in 0..4 {
        idle.push(TcpStream::connect(sb.address()).await.unwrap());
    }
    identity.status(&sb).await.unwrap();
    status(&open).await.unwrap();
    assert!(is_closed(idle.remove(0)).await);
}

#[tokio::test]
async fn a_handshake_that_stalls_is_dropped() {
    let sb = node("[limits]\nhandshake_time = '100ms'");
    assert!(is_closed(TcpStream::connect(sb.address()).await.unwrap()).await);
}

#[tokio::test]
async fn watches_are_limited_and_end_with_their_client() {
    let sb = node("[limits]\nwatches = 1");
    let mut events =
        EventServiceClient::new(Identity::enrolled(&sb, "ci", &[]).await.connect(&sb).await);
    let mut watch = events
        .watch(WatchRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().event, None);
    assert_eq!(
        reason(events.watch(WatchRequest::default()).await),
        ErrorReason::LimitExceeded
    );
    sb.agent_cli(["client", "revoke", "ci"]).ok();
    assert_eq!(
        reason(timeout(PATIENCE, watch.message()).await.unwrap()),
        ErrorReason::Revoked
    );
}

#[test]
fn a_call_past_the_limit_is_refused_and_a_hung_tool_is_stopped() {
    let settings = "[limits]\ncalls = 1\ntool_time = '5s'";
    let sb = Sandbox::builder()
        .prepare(|node| node.write("/etc/pvehatch/agent.toml", settings))
        .start();
    sb.fault("pct set", Fault::Hang);
    let hung = sb.spawn_cli(["device", "add", "100", "/dev/net/tun"]);
    wait_until("pct runs", || !sb.tool_calls().is_empty());
    sb.cli(["export", "100"]).fails("limits.calls");
    let ended = hung.wait().exits(1);
    assert!((ended.stdout + &ended.stderr).contains("did not end within 5 s"));
    sb.cli(["export", "100"]).ok();
}
