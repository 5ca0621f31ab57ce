//! What a client may read of the history.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use pvehatch_model::error::{At, Error, Result};
use pvehatch_policy::{Caller, Need};
use pvehatch_proto::time::{from_wire, to_wire};
use pvehatch_proto::v1::{AuditRecord, ListAuditRecordsRequest, ListAuditRecordsResponse};
use pvehatch_pve::Vmid;

use super::{Record, subject_of_client};
use crate::engine::Call;

const MOST_RECORDS: usize = 10_000;

pub fn list(call: &Call, request: &ListAuditRecordsRequest) -> Result<ListAuditRecordsResponse> {
    for &vmid in &request.vmids {
        call.caller
            .require_guest(Vmid::try_from(vmid).at("vmids")?)?;
    }
    let since = request
        .since
        .as_ref()
        .map_or(Some(Timestamp::UNIX_EPOCH), from_wire);
    let since = since.ok_or_else(|| Error::invalid("this is no time").at("since"))?;
    let most = match request.limit as usize {
        0 => MOST_RECORDS,
        asked => asked.min(MOST_RECORDS),
    };
    let (mut newest, mut count) = (BTreeMap::new(), 0);
    // A file's time comes from a coarser clock.
    let written = SystemTime::UNIX_EPOCH
        + Duration::from_secs((since.as_second() - 2).max(0).cast_unsigned());
    call.host().history().read(written, |line| {
        let record = serde_json::from_slice::<Record>(line).ok();
        let record = record.filter(|it| it.time >= since && is_asked_for(it, request));
        if let Some(record) = record.and_then(|it| as_seen_by(&call.caller, it)) {
            count += 1;
            newest.insert((record.time, count), record);
            if newest.len() > most {
                newest.pop_first();
            }
        }
    })?;
    let node = call.host().node()?.as_str();
    Ok(ListAuditRecordsResponse {
        has_more: count > newest.len(),
        records: newest
            .into_values()
            .map(|it| on_the_wire(it, node))
            .collect(),
    })
}

fn is_asked_for(record: &Record, request: &ListAuditRecordsRequest) -> bool {
    let has_identity = |asked: &String| {
        let rest = record
            .identity
            .as_ref()
            .and_then(|it| it.strip_prefix(asked));
        rest.is_some_and(|it| it.is_empty() || it.starts_with(['/', '#']))
    };
    (request.vmids.is_empty() || record.guest.is_some_and(|it| request.vmids.contains(&it)))
        && request
            .client
            .as_ref()
            .is_none_or(|it| *it == record.client)
        && request.identity.as_ref().is_none_or(has_identity)
}

/// Another's error can name what only its own grant covers.
fn as_seen_by(caller: &Caller, record: Record) -> Option<Record> {
    let own = caller.name();
    if record.client == own || record.subject.as_ref() == Some(&subject_of_client(own)) {
        return Some(record);
    }
    let vmid = Vmid::try_from(record.guest?).ok()?;
    caller.allows(Need::Guest(vmid)).then_some(Record {
        peer: None,
        message: None,
        ..record
    })
}

fn on_the_wire(record: Record, node: &str) -> AuditRecord {
    AuditRecord {
        time: Some(to_wire(record.time)),
        node: node.to_owned(),
        client: record.client,
        identity: record.identity,
        peer: record.peer,
        call: record.call,
        vmid: record.guest,
        subject: record.subject,
        key: record.key,
        before: record.before,
        after: record.after,
        result: record.result,
        reason: record.reason,
        rule: record.rule,
        message: record.message,
        user: record.user,
        exit_code: record.exit_code,
    }
}
