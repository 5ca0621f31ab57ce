//! Sends each call to the node, or the nodes, that it concerns.

mod across;
mod apply;
mod attend;
mod audit;
mod cloudinit;
mod reports;
mod split;
mod stored;
mod watch;

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::join_all;
use pvehatch_proto::WarningCode;
use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::node_service_client::NodeServiceClient;
use pvehatch_proto::v1::{
    ErrorReason, ExportRequest, ExportResponse, GetStatusRequest, GetStatusResponse, Manifest,
};

pub(crate) use self::apply::apply_on;
pub(crate) use self::attend::Attendance;
pub use self::stored::Nodes;
pub use self::watch::WatchUpdate;
use crate::{Client, Connection, Error, Result, stub};

/// How often a call follows a guest to another node. Nodes agree on where it is within moments.
const MAX_MOVES: usize = 4;

/// What several nodes said to one question.
#[derive(Debug)]
#[must_use = "a node that failed must be reported"]
pub struct Answers<T> {
    /// Each node that answered, with its answer.
    pub ok: Vec<(String, T)>,
    /// One error for each node that did not. [`Error::node`] names it.
    pub failed: Vec<Error>,
}

impl<T> Answers<T> {
    /// The answers if every node gave one, and otherwise an error that names those that did not.
    pub fn all(self) -> Result<Vec<T>> {
        self.merge(Vec::push).all()
    }

    fn merge<M: Default>(self, add: impl Fn(&mut M, T)) -> Merged<M> {
        let (mut value, failed) = (M::default(), self.failed);
        for (_, answer) in self.ok {
            add(&mut value, answer);
        }
        Merged { value, failed }
    }
}

/// The answers of several nodes as one, and an error for each node that gave none.
#[derive(Debug)]
#[must_use = "a node that failed must be reported"]
pub struct Merged<T> {
    pub value: T,
    pub failed: Vec<Error>,
}

impl<T> Merged<T> {
    /// The value if every node answered, and otherwise an error that names those that did not.
    pub fn all(self) -> Result<T> {
        Error::first_of(self.failed).map_or(Ok(self.value), Err)
    }
}

impl<T> FromIterator<(String, Result<T>)> for Answers<T> {
    fn from_iter<I: IntoIterator<Item = (String, Result<T>)>>(results: I) -> Self {
        let mut answers = Self {
            ok: Vec::new(),
            failed: Vec::new(),
        };
        for (node, result) in results {
            match result {
                Ok(answer) => answers.ok.push((node, answer)),
                Err(error) => answers.failed.push(error.on(&node)),
            }
        }
        answers
    }
}

fn has_moved<T>(result: &Result<T>) -> bool {
    result
        .as_ref()
        .is_err_and(|error| error.reason() == ErrorReason::WrongNode)
}

impl Client {
    /// The cluster as the first node that answers sees it.
    pub async fn status(&self) -> Result<GetStatusResponse> {
        let status = self.on_any_node(get_status).await?;
        self.learn(&status.nodes);
        Ok(status)
    }

    /// Each node's own status.
    pub async fn statuses(&self) -> Result<Answers<GetStatusResponse>> {
        self.on_every_node(get_status).await
    }

    /// Makes a call on whichever node answers, and on the next if that one is unavailable.
    pub async fn on_any_node<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.on_first_available(&call, &mut Vec::new()).await
    }

    async fn on_first_available<T, F>(
        &self,
        call: &impl Fn(Connection) -> F,
        failed: &mut Vec<Error>,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut tried = Vec::new();
        loop {
            let node = match self.connect_any(&tried).await {
                Ok(node) if !tried.iter().any(|name| name == node.name()) => node,
                Err(error) if tried.is_empty() => return Err(error),
                Ok(_) | Err(_) => break,
            };
            match self.call(&node, call(node.clone())).await {
                Err(error) if error.reason() == ErrorReason::Unavailable => failed.push(error),
                result => return result,
            }
            tried.push(node.name().to_owned());
        }
        Err(Error::first_of(failed.clone())
            .unwrap_or_else(|| Error::new(ErrorReason::Unavailable, "no node answers")))
    }

    /// Makes a call on the node named, or else on the default node.
    pub async fn on_node<T, F>(
        &self,
        name: Option<&str>,
        call: impl FnOnce(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let node = match name {
            Some(name) => self.connect_to(name).await?,
            None => self.default_node().await?,
        };
        self.call(&node, call(node.clone())).await
    }

    /// Makes a call on the node that has a guest. A node that has not must answer `WRONG_NODE`.
    pub async fn on_guest<T, F>(&self, vmid: u32, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut failed = Vec::new();
        let mut result = self.on_first_available(&call, &mut failed).await;
        for _ in 0..MAX_MOVES {
            let Some(owner) = result
                .as_ref()
                .err()
                .filter(|_| has_moved(&result))
                .and_then(Error::node)
            else {
                return result;
            };
            // The call may have reached that node, and a restart must not be asked for twice.
            if let Some(error) = failed.iter().find(|error| error.node() == Some(owner)) {
                return Err(error.clone());
            }
            let node = self
                .connect_to(owner)
                .await
                .map_err(|error| error.hint(format!("guest {vmid} is on that node")))?;
            result = self.call(&node, call(node.clone())).await;
        }
        result
    }

    /// Makes one call on each node that has some of the guests, in parallel, with those guests.
    pub async fn on_guests<T, F>(
        &self,
        vmids: &[u32],
        call: impl Fn(Connection, Vec<u32>) -> F,
    ) -> Result<Answers<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let mut results = Vec::new();
        let mut pending = vmids.to_vec();
        pending.sort_unstable();
        pending.dedup();
        for moves in 0..=MAX_MOVES {
            if pending.is_empty() {
                break;
            }
            let groups = self
                .group_by_node(std::mem::take(&mut pending), moves > 0)
                .await?;
            let calls = groups
                .iter()
                .map(|(name, group)| self.on_node(Some(name), |node| call(node, group.clone())));
            let answers = join_all(calls).await;
            for ((name, group), result) in groups.into_iter().zip(answers) {
                if has_moved(&result) && moves < MAX_MOVES {
                    pending.extend(group);
                } else {
                    results.push((name, result));
                }
            }
        }
        Ok(results.into_iter().collect())
    }

    /// Makes a call on every node of the cluster, in parallel. Fails only if no node answers.
    pub async fn on_every_node<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<Answers<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.status().await?;
        let names = self.node_names();
        let results = join_all(names.iter().map(|name| self.on_node(Some(name), &call))).await;
        Ok(names.into_iter().zip(results).collect())
    }

    /// Describes existing guests, on whichever nodes, as one manifest whose plan is empty.
    pub async fn export(&self, vmids: &[u32]) -> Result<ExportResponse> {
        let export = |node: Connection, vmids| async move {
            Ok(stub!(ManifestServiceClient, node)
                .export(ExportRequest { vmids })
                .await?
                .into_inner())
        };
        let (mut manifest, mut warnings) = (Manifest::default(), Vec::new());
        for response in self.on_guests(vmids, export).await?.all()? {
            split::merge(&mut manifest, response.manifest.unwrap_or_default());
            warnings.extend(response.warnings);
        }
        Ok(ExportResponse {
            manifest: Some(manifest),
            warnings,
        })
    }

    async fn call<T>(&self, node: &Connection, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            result = call => result,
            never = self.show_waits(node).boxed() => match never {},
        };
        self.renew_if_asked(node).await;
        result.map_err(|error| error.on(node.name()))
    }

    async fn connect_to(&self, name: &str) -> Result<Connection> {
        match self.connect_known(name).await {
            Ok(node) => Ok(node),
            // The node may be new, or have a new address. Any other node knows.
            Err(error) => {
                let known = self.identity().node(name).cloned();
                if known.is_some() && self.node_names().len() == 1 {
                    return Err(error);
                }
                match self.status().await {
                    Err(no_status) if known.is_none() => Err(no_status),
                    Ok(_) if known.is_none() || self.identity().node(name) != known.as_ref() => {
                        self.connect_known(name).await
                    }
                    _ => Err(error),
                }
            }
        }
    }

    /// The identity's first node or, with a warning, another if that one is down.
    async fn default_node(&self) -> Result<Connection> {
        let mut first = self.node_names();
        let others = first.split_off(1.min(first.len()));
        let Some(name) = first.first().filter(|_| !others.is_empty()) else {
            return self.connect_any(&[]).await;
        };
        let error = match self.connect_known(name).await {
            Ok(node) => return Ok(node),
            Err(error) => error,
        };
        let node = self
            .connect_any(&first)
            .await
            .map_err(|rest| rest.hint(format!("also: {}", error.message())))?;
        let warning = WarningCode::DefaultNodeUnreachable.warning(error.message());
        self.warn(warning.hint(format!(
            "what names no node goes to {} instead",
            node.name()
        )));
        Ok(node)
    }

    /// A guest that no node has goes to the node that answers, which says why it is missing.
    async fn group_by_node(
        &self,
        vmids: Vec<u32>,
        must_ask: bool,
    ) -> Result<BTreeMap<String, Vec<u32>>> {
        if !must_ask && self.node_names().len() == 1 {
            let node = self.connect_any(&[]).await?;
            return Ok(BTreeMap::from([(node.name().to_owned(), vmids)]));
        }
        let status = self.status().await?;
        let owners = split::owners(&status);
        let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for vmid in vmids {
            let owner = owners.get(&vmid).copied().unwrap_or(&status.node);
            groups.entry(owner.to_owned()).or_default().push(vmid);
        }
        Ok(groups)
    }
}

pub(crate) async fn get_status(node: Connection) -> Result<GetStatusResponse> {
    Ok(stub!(NodeServiceClient, node)
        .get_status(GetStatusRequest {})
        .await?
        .into_inner())
}
