//! Plans and applies a manifest, on as many nodes as it concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::future::join_all;
use pvehatch_proto::v1::apply_response::Update;
use pvehatch_proto::v1::manifest_service_client::ManifestServiceClient;
use pvehatch_proto::v1::{
    ApplyRequest, ErrorReason, Manifest, Outcome, PlanRequest, Progress, Report,
};

use super::across::{self, Later};
use super::reports::{failures, in_order};
use super::{Answers, MAX_MOVES, has_moved, split};
use crate::image::LocalImages;
use crate::{Client, Connection, Error, Options, Result, render, stub};

/// One node's part of a manifest.
struct Share {
    node: String,
    manifest: Manifest,
    /// `None` where the node's own checks before its first change are all that is needed.
    plan: Option<Vec<Report>>,
}

impl Share {
    fn new((node, manifest): (String, Manifest)) -> Self {
        Self {
            node,
            manifest,
            plan: None,
        }
    }
}

fn reports_of(shares: Vec<Share>) -> Vec<Report> {
    shares
        .into_iter()
        .flat_map(|share| share.plan.unwrap_or_default())
        .collect()
}

/// What the nodes can do at the same time.
#[derive(Default)]
struct Round {
    shares: Vec<Share>,
    later: Later,
    /// The plans that are to be had already for what comes later.
    foreseen: Vec<Report>,
}

/// How far a node got with its share.
struct Applied {
    share: Share,
    reports: Vec<Report>,
    result: Result<()>,
}

impl Client {
    /// Not left to the nodes: an older agent would pass over the key, and files are uploaded first.
    async fn for_this_cluster(&self, manifest: &Manifest) -> Result<Manifest> {
        if let Some(wanted) = &manifest.cluster {
            self.require_cluster(wanted).await?;
        }
        Ok(Manifest {
            cluster: None,
            ..manifest.clone()
        })
    }

    /// Checks and authorises a manifest, and lists what applying it would change.
    pub async fn plan(&self, manifest: &Manifest, options: &Options) -> Result<Vec<Report>> {
        let mut manifest = self.for_this_cluster(manifest).await?;
        let images = LocalImages::resolve(&mut manifest, options).await?;
        let run = Run {
            client: self,
            images,
            options,
            applies: false,
        };
        let round = run.prepare(&manifest, false, &HashMap::new()).await?;
        let mut reports = reports_of(round.shares);
        round.later.add_to_plan(&mut reports, round.foreseen);
        Ok(in_order(reports))
    }

    /// Applies a manifest. Every node checks its share before any node changes anything.
    ///
    /// Once some part is done, a failure is no `Err` but a report with `Outcome::Failed`.
    pub async fn apply(&self, manifest: &Manifest, options: &Options) -> Result<Vec<Report>> {
        let mut pending = self
            .unless_interrupted(self.for_this_cluster(manifest))
            .await?;
        let resolving = LocalImages::resolve(&mut pending, options);
        let images = self.unless_interrupted(resolving).await?;
        let run = Run {
            client: self,
            images,
            options,
            applies: true,
        };
        let (mut done, mut failed, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        let (mut moves, mut made) = (0, HashMap::new());
        loop {
            let manifest = std::mem::take(&mut pending);
            let preparing = run.prepare(&manifest, moves > 0, &made);
            let Round { shares, later, .. } = match self.unless_interrupted(preparing).await {
                Ok(round) => round,
                Err(error) => {
                    // A clone's files were stored in the round that made it.
                    let mut stored: Vec<Report> = Vec::clone(&done);
                    stored.retain(|it| it.vmid.is_none() && !made.is_empty());
                    failed.extend(failures(
                        &manifest,
                        error.node().unwrap_or_default(),
                        &stored,
                        &error,
                    ));
                    errors.push(error);
                    break;
                }
            };
            for Applied {
                share,
                reports,
                result,
            } in run.apply_all(shares).await
            {
                if has_moved(&result) && reports.is_empty() && moves < MAX_MOVES {
                    split::merge(&mut pending, share.manifest);
                } else if let Err(error) = result {
                    failed.extend(failures(&share.manifest, &share.node, &reports, &error));
                    errors.push(error);
                }
                done.extend(reports);
            }
            moves += usize::from(pending != Manifest::default());
            let mut rest = later.rest(&mut done, &pending, &mut made);
            split::merge(
                &mut rest,
                across::made_anew(&manifest, &mut done, &mut made),
            );
            // A file that is to be retried keeps its `node`.
            let retried = std::mem::replace(&mut pending, rest);
            let vms = pending.vms.clone();
            split::merge(&mut pending, retried);
            pending.vms.extend(vms);
            if pending == Manifest::default() {
                break;
            }
        }
        match Error::first_of(errors) {
            Some(error) if done.is_empty() => Err(error),
            _ => Ok(in_order(done.into_iter().chain(failed).collect())),
        }
    }
}

struct Run<'a> {
    client: &'a Client,
    images: LocalImages,
    options: &'a Options,
    /// False for a plan alone.
    applies: bool,
}

impl Run<'_> {
    /// Divides the manifest, and has it planned unless one node can take it as it is. `made` are the
    /// VMs that an earlier round has put on a node, which the others may not list yet.
    async fn prepare(
        &self,
        manifest: &Manifest,
        mut must_ask: bool,
        made: &HashMap<u32, String>,
    ) -> Result<Round> {
        let mut moves = 0;
        loop {
            let mut round = self.divide(manifest, must_ask, made).await?;
            if self.applies && round.shares.len() == 1 && self.images.is_empty() {
                return Ok(round);
            }
            match self.plan_round(&mut round).await {
                result if has_moved(&result) && moves < MAX_MOVES => {
                    (must_ask, moves) = (true, moves + 1)
                }
                result => return result.map(|()| round),
            }
        }
    }

    async fn plan_round(&self, round: &mut Round) -> Result<()> {
        let first = match self.plan_all(&mut round.shares).await {
            Err(error) if !error.details().needs_edit() => return Err(error),
            // What a clone lacks on its own node belongs in the same refusal.
            first => first,
        };
        let planned = Vec::from_iter(round.shares.iter().flat_map(|it| it.plan.iter().flatten()));
        let mut ahead = Vec::from_iter(
            round
                .later
                .foreseeable(&planned)
                .into_iter()
                .map(Share::new),
        );
        let later = self.plan_all(&mut ahead).await;
        if let Err(refusal) = first {
            let mut all = refusal.details().clone();
            later.err().iter().for_each(|it| all.absorb(it.details()));
            return Err(all.into());
        }
        later?;
        round.foreseen = reports_of(ahead);
        Ok(())
    }

    async fn plan_all(&self, shares: &mut [Share]) -> Result<()> {
        let mut results = join_all(shares.iter_mut().map(|share| self.plan(share))).await;
        if let Some(moved) = results.iter().position(has_moved) {
            return results.swap_remove(moved);
        }
        let nodes = shares.iter().map(|share| share.node.clone());
        nodes.zip(results).collect::<Answers<()>>().all()?;
        let mut planned = shares.iter().flat_map(|share| share.plan.iter().flatten());
        match planned.find_map(|report| report.error.clone()) {
            Some(error) if self.applies => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A client that knows of one node does not ask where the guests are until that node objects.
    async fn divide(
        &self,
        manifest: &Manifest,
        must_ask: bool,
        made: &HashMap<u32, String>,
    ) -> Result<Round> {
        if let [only] = self.client.node_names().as_slice()
            && !must_ask
            && !across::is_possible(manifest)
            && !split::names_another_node(manifest, only)
        {
            let node = self.client.connect_any(&[]).await?;
            let shares = vec![Share::new((node.name().to_owned(), manifest.clone()))];
            return Ok(Round {
                shares,
                ..Round::default()
            });
        }
        let status = self.client.status().await?;
        let mut owners = HashMap::from_iter(made.iter().map(|(vmid, node)| (*vmid, node.as_str())));
        owners.extend(
            split::owners(&status)
                .into_iter()
                .filter(|(vmid, _)| !made.contains_key(vmid) || must_ask),
        );
        let mut shares: BTreeMap<String, Manifest> = BTreeMap::new();
        for (node, part) in split::split(manifest, &owners, &self.client.node_names()) {
            let node = match node {
                Some(node) => node,
                None => self.client.default_node().await?.name().to_owned(),
            };
            split::merge(shares.entry(node).or_default(), part);
        }
        let later = Later::take(manifest, &mut shares, &owners);
        Ok(Round {
            shares: shares.into_iter().map(Share::new).collect(),
            later,
            foreseen: Vec::new(),
        })
    }

    async fn plan(&self, share: &mut Share) -> Result<()> {
        let manifest = &mut share.manifest;
        let plan = |node: Connection| async move {
            self.images.describe(&node, manifest, self.options).await?;
            let request = PlanRequest {
                manifest: Some(manifest.clone()),
                restart: self.options.restart,
                wait: self.applies,
            };
            Ok(stub!(ManifestServiceClient, node)
                .plan(request)
                .await?
                .into_inner()
                .reports)
        };
        share.plan = Some(self.client.on_node(Some(&share.node), plan).await?);
        Ok(())
    }

    /// Nodes work in parallel. Those that would write the same file, on what may be one shared
    /// storage, take turns, so that the later ones find it there.
    async fn apply_all(&self, shares: Vec<Share>) -> Vec<Applied> {
        let mut queues: Vec<(BTreeSet<String>, Vec<Share>)> = Vec::new();
        for share in shares {
            let changing = share
                .plan
                .iter()
                .flatten()
                .filter(|report| report.has_changes());
            let mut volumes: BTreeSet<String> = changing
                .filter_map(|report| report.volume.clone())
                .collect();
            let rivals: Vec<_> = queues
                .extract_if(.., |(others, _)| !others.is_disjoint(&volumes))
                .collect();
            let mut queue = Vec::new();
            for (others, shares) in rivals {
                volumes.extend(others);
                queue.extend(shares);
            }
            queue.push(share);
            queues.push((volumes, queue));
        }
        let runs = queues
            .into_iter()
            .map(|(_, queue)| self.apply_in_turn(queue));
        join_all(runs).await.into_iter().flatten().collect()
    }

    async fn apply_in_turn(&self, queue: Vec<Share>) -> Vec<Applied> {
        let mut applied = Vec::new();
        for mut share in queue {
            let mut reports = Vec::new();
            let mut result = if applied.is_empty() {
                Ok(())
            } else {
                self.client.unless_interrupted(self.plan(&mut share)).await
            };
            if result.is_ok() {
                let node = share.node.clone();
                result = self
                    .client
                    .on_node(Some(&node), |node| {
                        self.apply(node, &mut share, &mut reports)
                    })
                    .await;
            }
            applied.push(Applied {
                share,
                reports,
                result,
            });
        }
        applied
    }

    async fn apply(
        &self,
        node: Connection,
        share: &mut Share,
        reports: &mut Vec<Report>,
    ) -> Result<()> {
        if let Some(plan) = &share.plan {
            let uploading = (self.images).upload(&node, &mut share.manifest, plan, self.options);
            self.client.unless_interrupted(uploading).await?;
        }
        let applying = apply_on(&node, &share.manifest, self.options, reports);
        self.client.winding_down(&node, applying).await
    }
}

/// Has one node apply a manifest whose files it has, and collects its reports as they come.
pub(crate) async fn apply_on(
    node: &Connection,
    manifest: &Manifest,
    options: &Options,
    reports: &mut Vec<Report>,
) -> Result<()> {
    let request = ApplyRequest {
        manifest: Some(manifest.clone()),
        restart: options.restart,
    };
    let mut updates = stub!(ManifestServiceClient, node)
        .apply(request)
        .await
        .map_err(cut_off)?
        .into_inner();
    let Manifest {
        images,
        snippets,
        containers,
        vms,
        cluster: _,
    } = manifest;
    let parts = images.len() + snippets.len() + containers.len() + vms.len();
    let mut number = 0;
    while let Some(response) = updates.message().await.map_err(cut_off)? {
        match response.update {
            Some(Update::Progress(progress)) => options.observer.progress(&progress),
            Some(Update::Report(report)) => {
                number += usize::from(!report.was_not_begun());
                if let Some(progress) = ended(&report, number, parts) {
                    options.observer.progress(&progress);
                }
                reports.push(report);
            }
            None => {}
        }
    }
    if reports.len() < parts {
        let message = format!(
            "node {} ended the apply without a report on every part",
            node.name()
        );
        return Err(Error::new(ErrorReason::Unavailable, message).hint(APPLY_AGAIN));
    }
    Ok(())
}

/// Tells of a part that took work, unless it is the only one, whose report follows at once.
fn ended(report: &Report, number: usize, parts: usize) -> Option<Progress> {
    let outcome = match report.outcome() {
        _ if parts == 1 || report.was_not_begun() => return None,
        Outcome::Unspecified | Outcome::Unchanged => return None,
        Outcome::Changed | Outcome::PendingRestart => "done",
        Outcome::Failed => "failed",
    };
    Some(Progress {
        step: format!("[{number}/{parts}] {}: {outcome}", render::heading(report)),
        ..Progress::default()
    })
}

const APPLY_AGAIN: &str = "changes may have been made; run the same command again to finish them";

fn cut_off(status: tonic::Status) -> Error {
    match Error::from(status) {
        error if error.reason() == ErrorReason::Unavailable => error.hint(APPLY_AGAIN),
        error => error,
    }
}
