//! `pvehatch log`.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use pvehatch_client::Merged;
use pvehatch_client::manifest::schema::parse_vmid;
use pvehatch_proto::time::{from_wire, parse_duration, to_wire};
use pvehatch_proto::v1::{AuditRecord, ListAuditRecordsRequest};
use serde_json::json;

use crate::output::table;
use crate::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Only what concerns this guest
    #[arg(long, value_name = "VMID", value_parser = parse_vmid)]
    guest: Vec<u32>,
    /// Only what this client did. The node's owner is "(owner)"
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// Only what this identity did, and those that it has issued
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Only from then on: 90m or 7d ago, or 2027-01-31 or 2027-01-31T09:00 in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only this many of the newest records
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        Timestamp::now()
            .checked_sub(parse_duration(text).ok()?)
            .ok()
    };
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    (text.parse().ok().or_else(in_utc).or_else(ago))
        .ok_or("write a time like 90m, 7d, 2027-01-31 or 2027-01-31T09:00+01:00")
}

pub async fn run(args: Args, ctx: &Context) -> Result<Exit> {
    let request = ListAuditRecordsRequest {
        vmids: args.guest,
        client: args.client,
        identity: args.identity,
        since: args.since.map(to_wire),
        limit: args.limit,
    };
    let Merged { value, failed } = ctx.client()?.audit_records(&request).await?;
    let result = json!({ "records": value.records, "has_more": value.has_more, "errors": failed });
    ctx.show(&result, || match value.records.is_empty() {
        true if failed.is_empty() => "No records.".to_owned(),
        true => String::new(),
        false => table(
            ["TIME", "NODE", "WHO", "RESULT", "WHAT"],
            without_ended_starts(&value.records).map(row),
        ),
    });
    if value.has_more && !ctx.json {
        ctx.note("there are older records: raise --limit, or narrow the search");
    }
    Ok(ctx.failures(&failed))
}

/// A start is news only if nothing came of it.
fn without_ended_starts(records: &[AuditRecord]) -> impl Iterator<Item = &AuditRecord> {
    let mut ended = HashMap::<_, usize>::new();
    let mut kept = Vec::from_iter(records.iter().rev());
    kept.retain(|it| {
        let change = (&it.node, &it.client, &it.peer, &it.subject, &it.key);
        let ends = ended.entry(change).or_default();
        let (is_start, has_ended) = (it.result == "started", *ends > 0);
        *ends = if is_start {
            ends.saturating_sub(1)
        } else {
            *ends + 1
        };
        !(is_start && has_ended)
    });
    kept.into_iter().rev()
}

fn row(record: &AuditRecord) -> Vec<String> {
    let time = record.time.as_ref().and_then(from_wire).unwrap_or_default();
    let who = match record.identity.as_deref() {
        None | Some("default") => record.client.clone(),
        Some(identity) => format!("{} ({identity})", record.client),
    };
    let result = record.result.replace('_', " ");
    vec![
        time.strftime("%FT%TZ").to_string(),
        record.node.clone(),
        who,
        result,
        what(record),
    ]
}

fn what(record: &AuditRecord) -> String {
    let subject = record
        .subject
        .clone()
        .or(record.vmid.map(|it| format!("guest {it}")));
    let change = record
        .key
        .as_ref()
        .map(|key| match (&record.before, &record.after) {
            (Some(before), Some(after)) => format!("{key}: {before} → {after}"),
            (Some(before), None) => format!("{key}: {before} → (none)"),
            (None, Some(after)) => format!("{key}: {after}"),
            (None, None) => key.clone(),
        });
    let cause = record
        .message
        .clone()
        .or(record.reason.as_ref().map(|it| it.replace('_', " ")));
    let text = Vec::from_iter([subject, change, cause].into_iter().flatten()).join(": ");
    let code = record.exit_code.map(|it| format!(", exit code {it}"));
    // The owner's calls are commands, and say whether a grant was edited by hand.
    let call = (record.client.starts_with('(') || record.reason.is_some())
        .then(|| format!(" [{}]", record.call));
    format!(
        "{text}{}{}",
        code.unwrap_or_default(),
        call.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_in_utc() {
        for (text, time) in [
            ("2027-01-31", "2027-01-31T00:00:00Z"),
            ("2027-01-31 09:00", "2027-01-31T09:00:00Z"),
            ("2027-01-31T09:00+01:00", "2027-01-31T08:00:00Z"),
        ] {
            assert_eq!(parse_since(text).unwrap().to_string(), time);
        }
        assert!(parse_since("7d").unwrap() < parse_since("90m").unwrap());
        assert!(parse_since("yesterday").is_err());
    }

    #[test]
    fn a_start_is_shown_only_if_it_has_no_end() {
        let record = |result: &str| AuditRecord {
            result: result.into(),
            ..AuditRecord::default()
        };
        let records = [
            "started", "started", "started", "changed", "changed", "started",
        ]
        .map(record);
        let shown = Vec::from_iter(without_ended_starts(&records).map(|it| &it.result));
        assert_eq!(shown, ["started", "changed", "changed", "started"]);
    }
}
