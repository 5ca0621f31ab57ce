//! What every service shares: it hands an admitted request to the engine, on a blocking thread.

use std::sync::Arc;

use pvehatch_host::limits::{Limit, Permit};
use pvehatch_model::error::{Error, Reason, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status};

use super::table::Access;
use crate::audit::{self, Actor};
use crate::engine::{Agent, Call};

/// The responses of a streaming call.
pub type Replies<T> = ReceiverStream<Result<T, Status>>;

/// Implements every service.
#[derive(Clone)]
pub struct Api {
    pub agent: Arc<Agent>,
    /// The work that a stopping daemon waits for.
    pub tasks: TaskTracker,
    calls: Limit,
    brief_jobs: Limit,
}

/// What the gate attaches to a request that it lets through.
#[derive(Clone)]
pub(super) struct Admission {
    pub call: Call,
    pub access: Access,
}

/// Sends the responses of a streaming call.
pub struct Replier<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Clone for Replier<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Replier<T> {
    /// Blocks while the client is behind. Returns false if it has gone.
    pub fn send(&self, message: T) -> bool {
        self.0.blocking_send(Ok(message)).is_ok()
    }

    /// [`send`](Self::send) for async code.
    pub async fn deliver(&self, message: T) {
        let _ = self.0.send(Ok(message)).await;
    }

    /// Returns once the client has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Drops the message if the client is behind.
    pub fn offer(&self, message: T) {
        if self.0.max_capacity() - self.0.capacity() < OFFERS_QUEUED {
            let _ = self.0.try_send(Ok(message));
        }
    }
}

/// Handshakes and admissions queue for these, and so pace the calls behind them. Otherwise a burst
/// starts several threads for each client, and glibc keeps some of the memory of each.
const BRIEF_JOBS_AT_ONCE: usize = 4;

/// For a revoked client's stream to end by itself. Then it is told why, before its connection is closed.
const TIME_TO_END: std::time::Duration = std::time::Duration::from_secs(3);

const OFFERS_QUEUED: usize = 16;

/// Room for a report on every part of a manifest, so that a client that stops reading stalls nothing.
const REPLIES_QUEUED: usize = super::manifest::MOST_PARTS + OFFERS_QUEUED + 1;

impl Api {
    pub fn new(agent: Arc<Agent>) -> Self {
        let calls = Limit::new("calls", agent.settings.limits.calls);
        Self {
            agent,
            tasks: TaskTracker::new(),
            calls,
            brief_jobs: Limit::new("admissions", BRIEF_JOBS_AT_ONCE),
        }
    }

    /// Answers a call with one response.
    pub async fn unary<M, T>(
        &self,
        request: Request<M>,
        work: impl FnOnce(&Call, M) -> Result<T> + Send + 'static,
    ) -> Result<Response<T>, Status>
    where
        M: Send + 'static,
        T: Send + 'static,
    {
        let (admission, permit, message) = self.accept(request)?;
        let job = move || admission.accounted(permit, |call| work(call, message));
        Ok(Response::new(self.blocking(job).await?))
    }

    /// [`unary`](Self::unary) for a call that the table lists as [`Access::Either`].
    pub async fn change_or_dry_run<M, T>(
        &self,
        mut request: Request<M>,
        is_dry_run: fn(&M) -> bool,
        work: impl FnOnce(&Call, M) -> Result<T> + Send + 'static,
    ) -> Result<Response<T>, Status>
    where
        M: Send + 'static,
        T: Send + 'static,
    {
        if is_dry_run(request.get_ref())
            && let Some(admission) = request.extensions_mut().get_mut::<Admission>()
        {
            admission.access = Access::Read;
        }
        self.unary(request, work).await
    }

    /// Answers a call with a stream. `work` is not dropped if the client goes away. If the
    /// request is a stream too, read it with `Handle::current().block_on(stream.message())`.
    pub fn streaming<M, T>(
        &self,
        request: Request<M>,
        work: impl FnOnce(&Call, M, &Replier<T>) -> Result<()> + Send + 'static,
    ) -> Result<Response<Replies<T>>, Status>
    where
        M: Send + 'static,
        T: Send + 'static,
    {
        self.streaming_within(REPLIES_QUEUED, request, work)
    }

    /// [`streaming`](Self::streaming) that holds at most `queued` responses for a slow client.
    pub fn streaming_within<M, T>(
        &self,
        queued: usize,
        request: Request<M>,
        work: impl FnOnce(&Call, M, &Replier<T>) -> Result<()> + Send + 'static,
    ) -> Result<Response<Replies<T>>, Status>
    where
        M: Send + 'static,
        T: Send + 'static,
    {
        let peer = super::gate::Peer::of(&request)?;
        let (admission, permit, message) = self.accept(request)?;
        let (sender, receiver) = mpsc::channel(queued);
        let (api, replier) = (self.clone(), Replier(sender.clone()));
        let job = move || admission.accounted(permit, |call| work(call, message, &replier));
        tokio::spawn(async move {
            let revocation = async {
                peer.connection.revoked.cancelled().await;
                tokio::time::sleep(TIME_TO_END).await;
                let message = format!("client \"{}\" has been revoked", peer.client());
                Error::new(Reason::Revoked, message)
            };
            let ended = tokio::select! {
                ended = api.blocking(job) => ended,
                error = revocation => Err(error),
            };
            if let Err(error) = ended {
                let _ = sender.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ended = self.tasks.spawn_blocking(job).await;
        ended.unwrap_or_else(|_| {
            Err(Error::internal(
                "the agent failed unexpectedly; see its journal",
            ))
        })
    }

    /// [`blocking`](Self::blocking) for a job that only reads a few of the trust files.
    pub(super) async fn briefly<T: Send + 'static>(
        &self,
        client: &str,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The job holds it, so that one which hangs keeps its permit after its caller has gone.
        let permit = self.brief_jobs.acquire(client).await;
        self.blocking(move || {
            let _permit = permit;
            job()
        })
        .await
    }

    fn accept<M>(&self, mut request: Request<M>) -> Result<(Admission, Permit, M)> {
        let admission = Admission::take(&mut request)?;
        let permit = self.calls.take(admission.call.caller.name())?;
        Ok((admission, permit, request.into_inner()))
    }
}

impl Admission {
    pub fn take<M>(request: &mut Request<M>) -> Result<Self> {
        let admission = request.extensions_mut().remove();
        admission.ok_or_else(super::gate::not_enrolled)
    }

    fn accounted<T>(self, _permit: Permit, work: impl FnOnce(&Call) -> Result<T>) -> Result<T> {
        let result = match self.access {
            Access::Either => self.call.for_changing().and_then(|call| work(&call)),
            _ => work(&self.call),
        };
        let result = result.map_err(|error| crate::engine::refusal::marked(&self.call, error));
        account(
            &self.call.agent,
            &self.call.actor,
            self.access,
            result.as_ref().err(),
        );
        result
    }
}

/// Counts a call, and tells whether it was refused.
pub(super) fn count(agent: &Agent, actor: &Actor, error: Option<&Error>) -> bool {
    let refused = error.is_some_and(|error| audit::is_refusal(error.reason()));
    let result = match error {
        None => "ok",
        Some(_) if refused => "refused",
        Some(_) => "failed",
    };
    let labels = vec![("call", actor.call.clone()), ("result", result.to_owned())];
    agent
        .metrics
        .count("pvehatch_calls_total", "Calls, by how they ended.", labels);
    refused
}

/// Counts a call, and audits it if it was refused or if it was a change that failed.
pub(super) fn account(agent: &Agent, actor: &Actor, access: Access, error: Option<&Error>) {
    let refused = count(agent, actor, error);
    // A controller that is sent on to another node is being routed, and has not failed.
    if let Some(error) = error.filter(|error| error.reason() != Reason::WrongNode)
        && (refused || access != Access::Read)
    {
        agent.refusals.record(actor, error);
    }
}
