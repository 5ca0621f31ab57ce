//! The tokens that have been traded, until no node would take them anyway.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pvehatch_host::{ClusterLock, Host, Scope, Stored};
use pvehatch_model::error::{Error, Reason, Result};
use serde::{Deserialize, Serialize};

use super::token::Job;
use crate::trust::ClientName;

/// In seconds past a token's end: far more than the clocks of a cluster's nodes may differ by.
const KEPT_FOR: i64 = 15 * 60;
/// For each client, so that none can shut another out. pmxcfs takes 1 MiB.
const MOST_TOKENS: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Spent {
    /// Each id with its token's end.
    tokens: BTreeMap<String, i64>,
}

impl Stored for Spent {
    const SCOPE: Scope = Scope::Cluster;
    const FOLDER: &str = "spent/";
}

/// Fails if any client has had the token before.
pub(super) fn require_unspent(host: &Host, job: &Job) -> Result<()> {
    let store = host.store::<Spent>();
    for name in store.names()? {
        if (store.load_settled(&name)?).is_some_and(|it| it.tokens.contains_key(&job.id)) {
            return Err(Error::new(Reason::TokenSpent, "the job's token has been used already")
                .hint("a token works once: put several commands under one `pvehatch run`, or begin the job with")
                .hint("export PVEHATCH_IDENTITY=$(pvehatch identity issue --ttl 1h)"));
        }
    }
    Ok(())
}

pub(super) fn spend(host: &Host, _: &ClusterLock, client: &ClientName, job: &Job) -> Result<()> {
    require_unspent(host, job)?;
    let store = host.store::<Spent>();
    let mut own = store.load(client)?.unwrap_or_default();
    let now = Timestamp::now().as_second();
    own.tokens.retain(|_, expires| now - KEPT_FOR < *expires);
    if own.tokens.len() >= MOST_TOKENS {
        let message = format!(
            "client \"{client}\" has traded {MOST_TOKENS} tokens that have not expired, which is the limit"
        );
        return Err(Error::new(Reason::LimitExceeded, message));
    }
    own.tokens.insert(job.id.clone(), job.expires);
    store.save(client, &own)
}
