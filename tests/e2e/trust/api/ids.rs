use std::time::Duration;

use pvehatch_proto::v1::{ErrorReason, ListFreeGuestIdsRequest};
use pvehatch_tests::Fault;

use super::*;
use crate::wire::reason;

#[tokio::test(flavor = "multi_thread")]
async fn ten_ids_at_once_share_processes_and_close_with_the_lease() {
    let (sb, client, lease) = leased(GRANT).await;
    sb.clear_tool_calls();
    sb.fault("perl", Fault::Delay(Duration::from_millis(700)));
    let admissions = (110..120).map(|vmid| client.admit(vmid, None));
    futures_util::future::try_join_all(admissions)
        .await
        .unwrap();
    assert!((110..120).all(|vmid| reaches(&sb, vmid)));
    assert!(sb.tool_calls().len() <= 3, "{}", sb.tool_calls().len());
    sb.clear_tool_calls();
    client.admit(110, None).await.unwrap();
    assert!(sb.tool_calls().is_empty());
    lease.give_back().await;
    assert!(!reaches(&sb, 110) && reaches(&sb, 100));
    assert_eq!(
        reason(client.admit(110, None).await),
        ErrorReason::PreconditionFailed
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_id_of_the_grant_or_a_free_one_for_its_pool_is_admitted() {
    let (sb, client, _lease) = leased(&format!("{GRANT} --pool web")).await;
    sb.add_container(101, PRIVILEGED);
    for (vmid, pool, rule) in [
        (500, None, "guests"),
        (200, Some("web"), "guests"),
        (102, Some("other"), "pool"),
        (101, None, "privileged"),
    ] {
        assert_eq!(error(client.admit(vmid, pool).await).rule, rule);
        assert!(!reaches(&sb, vmid));
    }
    client.admit(500, Some("web")).await.unwrap();
    assert!(reaches(&sb, 500));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_cannot_fill_user_cfg_with_open_ids() {
    let (sb, client, _lease) = leased("--api --guests 1000-9999").await;
    let entry = |vmid| format!("acl:1:/vms/{vmid}:{USER}:by-pvehatch.Guests:\n");
    sb.append(USERS, &String::from_iter((1000..1500).map(entry)));
    let refusal = error(client.admit(1500, None).await);
    assert_eq!(refusal.reason(), ErrorReason::LimitExceeded);
    assert!(refusal.message.contains("500 ids"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn free_ids_come_from_the_grant_or_for_a_pool_from_the_cluster() {
    let sb = crate::node("");
    let mut client = Client::of(&sb, "--guests 100-101,199-999").await;
    let mut free = async || {
        client
            .0
            .list_free_guest_ids(ListFreeGuestIdsRequest {})
            .await
            .unwrap()
            .into_inner()
            .vmids
    };
    let ids = free().await;
    assert_eq!((&ids[..3], ids.len()), (&[101, 199, 201][..], 100));
    edit(&sb, "--remove-guests 100-999");
    assert!(free().await.is_empty());
    edit(&sb, "--add-pool web");
    sb.append("/etc/pve/datacenter.cfg", "next-id: lower=199,upper=203\n");
    assert_eq!(free().await, [199, 201, 202]);

    // Ids of another client are the last resort.
    sb.agent_cli(["client", "add", "other", "--guests", "199-201"])
        .ok();
    assert_eq!(free().await, [202]);
    sb.agent_cli(["client", "edit", "other", "--add-guests", "202"])
        .ok();
    assert_eq!(free().await, [199, 201, 202]);
}
