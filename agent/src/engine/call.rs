//! One call in progress: who makes it, and the ways in which it is accounted for.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pvehatch_host::device::{Devices, Seen};
use pvehatch_host::limits::Permit;
use pvehatch_host::worker::UserDataReader;
use pvehatch_host::{Claimant, Host};
use pvehatch_model::error::{Error, Result};
use pvehatch_model::snippet::Use;
use pvehatch_model::{Guest, References, Step};
use pvehatch_policy::{Approved, Caller, Writer};
use pvehatch_proto::v1::{Progress, Report};
use pvehatch_pve::{GuestKind, Vmid, VolumeId};
use pvehatch_worker::user_data::Review;
use tokio_util::sync::CancellationToken;

use super::connection::Remote;
use super::{Agent, Connection, LockGuard};
use crate::audit::Actor;

pub(super) type Authenticate = dyn Fn() -> Result<Caller> + Send + Sync;

#[derive(Clone)]
pub struct Call {
    pub agent: Arc<Agent>,
    pub caller: Caller,
    pub actor: Actor,
    host: Host,
    remote: Option<Arc<Remote>>,
    /// The guest whose lock is held for the whole of this part of a manifest.
    locked: Option<Vmid>,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    seen: Option<Arc<SeenInPlan>>,
    began: Instant,
    has_swept: Arc<AtomicBool>,
    user_data: Arc<UserDataReader>,
}

/// What one plan looks up only once, however many of its parts ask.
#[derive(Default)]
struct SeenInPlan {
    devices: Seen,
    /// What its VMs so far add to the Ignition configs.
    ignition_bytes: AtomicIsize,
    references: OnceLock<Result<Arc<References>>>,
    running_containers: OnceLock<Result<BTreeSet<Vmid>>>,
}

impl Call {
    /// `gone` is cancelled once nobody would get the answer.
    pub fn by_client(
        agent: Arc<Agent>,
        actor: Actor,
        authenticate: Arc<Authenticate>,
        connection: Arc<Connection>,
        gone: CancellationToken,
    ) -> Result<Self> {
        let caller = authenticate()?;
        let remote = Arc::new(Remote {
            connection,
            gone,
            stopping: agent.stopping.clone(),
            authenticate,
            admitted: caller.clone(),
        });
        let claimant = Claimant::new(caller.name(), remote.clone());
        Ok(Self {
            host: agent.host.claimed_by(claimant),
            remote: Some(remote),
            ..Self::new(agent, caller, actor)
        })
    }

    /// A command of the node's owner, or work that the monitor does by itself, such as "auto-pin".
    pub fn by_owner(agent: &Arc<Agent>, owner: Caller, name: &str) -> Self {
        Self::new(agent.clone(), owner, Actor::owner(name))
    }

    fn new(agent: Arc<Agent>, caller: Caller, actor: Actor) -> Self {
        Self {
            host: agent.host.clone(),
            agent,
            caller,
            actor,
            remote: None,
            locked: None,
            progress: None,
            seen: None,
            began: Instant::now(),
            has_swept: Arc::default(),
            user_data: Arc::default(),
        }
    }

    #[must_use]
    pub fn with_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(listener));
        self
    }

    /// The same call under the grant as it is now. After a long wait or transfer, use this, so
    /// that a revocation holds at once.
    pub fn refreshed(&self) -> Result<Self> {
        let mut call = self.clone();
        if let Some(remote) = &self.remote {
            call.caller = (remote.authenticate)()?;
            if self.caller.is_changing() {
                call.caller = call.caller.for_changing(&self.actor.call)?;
            }
        }
        Ok(call)
    }

    /// The same call as one that changes the node. Fails for a read-only client, and without quorum.
    pub fn for_changing(&self) -> Result<Self> {
        let caller = self.caller.clone().for_changing(&self.actor.call)?;
        self.host().require_quorum()?;
        Ok(Self {
            caller,
            ..self.clone()
        })
    }

    pub fn writer(&self) -> Result<Writer<'_>> {
        self.caller.writer(&self.host().members()?)
    }

    /// Approves and performs one step that needs no plan.
    pub fn perform(&self, step: Step) -> Result<()> {
        self.host().perform(self.approve(step)?)
    }

    pub fn approve(&self, step: Step) -> Result<Approved> {
        super::driver::approve(self, &[step])
    }

    /// The same call as one that changes nothing, and so looks each thing up only once.
    pub fn for_planning(&self) -> Self {
        Self {
            seen: Some(Arc::default()),
            caller: self.caller.clone().for_reading(),
            ..self.clone()
        }
    }

    pub fn devices(&self) -> Devices<'_> {
        self.host()
            .devices()
            .remembering(self.seen.as_ref().map(|it| &it.devices))
    }

    pub fn references(&self) -> Result<Arc<References>> {
        let read = || self.host().references();
        self.seen
            .as_ref()
            .map_or_else(read, |it| it.references.get_or_init(read).clone())
    }

    /// A link that the owner makes while a call runs counts within a second. The call's request is
    /// older than the link, so it gains nothing that it would not have had a moment earlier.
    pub fn snippet_uses(&self, volume: &VolumeId) -> Result<Vec<Use>> {
        let lately = Instant::now().checked_sub(Duration::from_secs(1));
        let since = lately.map_or(self.began, |it| it.max(self.began));
        self.host()
            .snippet_uses(&*self.references()?, volume, since)
    }

    /// True once, for the one of its VMs that is to look through all Ignition configs.
    pub fn is_first_sweep(&self) -> bool {
        !self.has_swept.swap(true, Ordering::Relaxed)
    }

    pub fn is_running(&self, kind: GuestKind, vmid: Vmid) -> Result<bool> {
        let Some(seen) = self.seen.as_ref().filter(|_| kind == GuestKind::Container) else {
            return self.host().is_running(kind, vmid);
        };
        let running = (seen.running_containers).get_or_init(|| self.host().running_containers());
        Ok(running.as_ref().map_err(Error::clone)?.contains(&vmid))
    }

    /// Notes a VM's new Ignition config, and gives the bytes that the plan's earlier VMs will add.
    pub fn plan_ignition(&self, added: usize, freed: usize) -> usize {
        let growth = added.cast_signed() - freed.cast_signed();
        let note =
            |seen: &Arc<SeenInPlan>| seen.ignition_bytes.fetch_add(growth, Ordering::Relaxed);
        self.seen.as_ref().map_or(0, note).max(0).cast_unsigned()
    }

    /// For a worker's short job. A transfer's workers count as the transfer.
    pub fn worker_permit(&self) -> Result<Permit> {
        self.agent.workers.wait(self.claimant())
    }

    pub fn review_user_data(&self, content: &[u8]) -> Result<Review> {
        (self.user_data).review(self.host(), content, || self.worker_permit())
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn claimant(&self) -> &Claimant {
        self.host.claimant()
    }

    /// The same call for one of its guests or files, which begins, or is given up, by itself.
    pub fn for_part(&self) -> Self {
        Self {
            host: self.host.claimed_by(self.claimant().next_part()),
            ..self.clone()
        }
    }

    /// A guest of this node. The grant is checked first, so a refusal does not tell whether it exists.
    pub fn guest(&self, vmid: Vmid) -> Result<Guest> {
        self.caller.require_guest(vmid)?;
        self.host().guest(vmid).map_err(|error| error.about(vmid))
    }

    /// [`guest`](Self::guest), for nothing but cloning it.
    pub fn clone_source(&self, vmid: Vmid) -> Result<Guest> {
        self.caller.require_template(vmid)?;
        self.host().guest(vmid).map_err(|error| error.about(vmid))
    }

    /// [`guest`](Self::guest), which must be of this kind.
    pub fn guest_of_kind(&self, kind: GuestKind, vmid: Vmid) -> Result<Guest> {
        self.guest(vmid)?.of_kind(kind)
    }

    /// Waits until no other call is changing this guest. `None` if this call has its lock already.
    pub fn lock_guest(&self, vmid: Vmid) -> Result<Option<LockGuard<'_>>> {
        let lock = || self.lock(guest_lock(vmid));
        (self.locked != Some(vmid)).then(lock).transpose()
    }

    /// Runs several jobs on one guest, with no other call's in between.
    pub fn holding_guest<T>(&self, vmid: Vmid, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let _lock = self.lock_guest(vmid)?;
        work(&Self {
            locked: Some(vmid),
            ..self.clone()
        })
    }

    /// Tells of any guest whether a call was changing it at this moment.
    pub fn guests_being_changed(&self) -> impl Fn(Vmid) -> bool + use<> {
        let held = self.agent.locks.held();
        move |vmid| !held.is_empty() && held.contains(&guest_lock(vmid))
    }

    /// Waits until no other call holds the lock of this name, such as "image local:import/a.raw".
    pub fn lock(&self, name: impl Display) -> Result<LockGuard<'_>> {
        // The wait may be long, and no limit counts an idle worker.
        self.user_data.rest();
        let name = name.to_string();
        let mut guard = self.agent.locks.wait_for(name.clone(), self.claimant())?;
        let work = (name, self.claimant().clone());
        guard.note = (self.remote.as_ref()).map(|it| it.connection.under_way.add(work));
        Ok(guard)
    }

    /// Never blocks: a client that is slow to read misses some.
    pub fn progress(&self, step: impl Display, done_bytes: u64, total_bytes: Option<u64>) {
        if let Some(listener) = &self.progress {
            listener(Progress {
                step: step.to_string(),
                done_bytes,
                total_bytes,
            });
        }
    }

    /// Gives the report of a plan or dry run its node and its outcome.
    pub fn planned(&self, mut report: Report) -> Report {
        report.node = self
            .host()
            .node()
            .map(ToString::to_string)
            .unwrap_or_default();
        if report.changes.is_empty() && report.error.is_none() {
            report.warnings.retain(|it| it.is_standing());
        }
        report.concluded()
    }

    /// [`planned`](Self::planned) for what was really done, which also goes into the audit log.
    pub fn done(&self, report: Report) -> Report {
        let report = self.planned(report);
        if !report.was_not_begun() {
            self.actor.record_report(&report);
        }
        report
    }
}

fn guest_lock(vmid: Vmid) -> String {
    format!("guest {vmid}")
}
