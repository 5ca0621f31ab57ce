//! Records each edit of a grant, once in the whole cluster, whoever has made it.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use pvehatch_host::{ClusterLock, Host, Scope, Stored};
use pvehatch_model::error::{Reason, Result};
use pvehatch_proto::v1::Change;
use serde::{Deserialize, Serialize};

use super::{Actor, subject_of_client};
use crate::trust::{ClientName, Clients, NOTING_TIME};

type Summary = BTreeMap<String, String>;

/// A grant as the audit log last had it.
#[derive(Serialize, Deserialize)]
struct Recorded {
    grant: Summary,
}

impl Stored for Recorded {
    const SCOPE: Scope = Scope::Cluster;
    const FOLDER: &str = "recorded/";
}

fn present(host: &Host, client: &ClientName) -> Result<Summary> {
    match host.grant(client.as_str()) {
        Err(error) if error.reason() == Reason::DamagedFile => {
            Ok([("file".to_owned(), "damaged".to_owned())].into())
        }
        grant => Ok(grant?.summary()),
    }
}

fn recorded(host: &Host, client: &ClientName) -> Result<Option<Summary>> {
    match host.store::<Recorded>().load(client) {
        Err(error) if error.reason() == Reason::DamagedFile => Ok(None),
        recorded => Ok(recorded?.map(|it| it.grant)),
    }
}

pub fn differences(before: &Summary, after: &Summary) -> Vec<Change> {
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter();
    let changes =
        keys.map(|key| Change::new(key, before.get(key).cloned(), after.get(key).cloned()));
    changes.filter(|it| it.before != it.after).collect()
}

/// Records how the grant differs from what was last recorded, as the work of this command.
pub fn record_grant(
    host: &Host,
    _: &ClusterLock,
    client: &ClientName,
    command: &str,
) -> Result<()> {
    let (before, grant) = (recorded(host, client)?, present(host, client)?);
    if before.as_ref() == Some(&grant) {
        return Ok(());
    }
    for change in differences(&before.unwrap_or_default(), &grant) {
        Actor::owner(command).record_change(&subject_of_client(client.as_str()), &change);
    }
    host.store().save(client, &Recorded { grant })
}

/// [`record_grant`] for what no command has done. A grant from before the log is recorded as found.
pub fn record_hand_edit(host: &Host, lock: &ClusterLock, client: &ClientName) -> Result<()> {
    let cause = recorded(host, client)?.map_or("grant found", |_| "edit by hand");
    record_grant(host, lock, client, cause)
}

/// The grants as this daemon last saw them recorded.
#[derive(Default)]
pub struct HandEdits(Mutex<BTreeMap<ClientName, Summary>>);

impl HandEdits {
    pub fn record(&self, host: &Host) -> Result<()> {
        let mut seen = self.0.lock();
        for client in Clients::of(host).names()? {
            let grant = present(host, &client)?;
            if seen.get(&client) != Some(&grant)
                && recorded(host, &client)?.as_ref() != Some(&grant)
            {
                record_hand_edit(host, &host.lock_cluster_within(NOTING_TIME)?, &client)?;
            }
            seen.insert(client, grant);
        }
        Ok(())
    }
}
