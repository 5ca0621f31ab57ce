//! For whom work is done: whose share it takes, and whether it is still wanted.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pvehatch_model::error::Result;
use pvehatch_pve::Vmid;

/// The far end of a call.
pub trait Requester: Send + Sync {
    /// Fails once nobody waits for more work. It is asked often, and so reads no file.
    fn require_present(&self) -> Result<()>;

    /// Fails if the grant allows less than it did when the call came, or one of these guests has left it.
    fn require_same_grant(&self, guests: &[Vmid]) -> Result<()>;

    /// Whether the guest is in its grant.
    fn has_guest(&self, vmid: Vmid) -> bool;

    /// Shows the cause of a wait until the result is dropped.
    fn tell_of_wait(&self, cause: &str) -> Box<dyn Send>;
}

/// The work on one guest or file. It may be given up until its first change, and not after.
#[derive(Clone)]
pub struct Claimant {
    client: Arc<str>,
    requester: Option<Arc<dyn Requester>>,
    has_begun: Arc<AtomicBool>,
    /// Those that its approved steps use. One can leave a pool while the grant stays the same.
    guests: Vec<Vmid>,
    /// Its tools run one after another in a place that it holds already.
    pub(crate) has_tool_place: bool,
}

impl Claimant {
    pub fn new(client: &str, requester: Arc<dyn Requester>) -> Self {
        Self {
            client: client.into(),
            requester: Some(requester),
            has_begun: Arc::default(),
            guests: Vec::new(),
            has_tool_place: false,
        }
    }

    /// The agent itself or the node's owner, whose work is always wanted.
    pub(crate) fn owner() -> Self {
        Self {
            client: "(owner)".into(),
            requester: None,
            has_begun: Arc::default(),
            guests: Vec::new(),
            has_tool_place: false,
        }
    }

    /// The same caller's work on another guest or file.
    #[must_use]
    pub fn next_part(&self) -> Self {
        Self {
            has_begun: Arc::default(),
            ..self.clone()
        }
    }

    pub(crate) fn on_guests(&self, guests: Vec<Vmid>) -> Self {
        Self {
            guests,
            ..self.clone()
        }
    }

    pub fn client(&self) -> &str {
        &self.client
    }

    /// From now on it runs to its end.
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// Fails if it has not begun, and its caller has gone or interrupted it, or the agent is stopping.
    pub fn require_wanted(&self) -> Result<()> {
        self.unless_begun(|it| it.require_present())
    }

    /// [`require_wanted`](Self::require_wanted), and fails too if the grant has been narrowed.
    pub fn require_wanted_and_granted(&self) -> Result<()> {
        self.unless_begun(|it| {
            it.require_present()?;
            it.require_same_grant(&self.guests)
        })
    }

    pub(crate) fn has_guest(&self, vmid: Vmid) -> bool {
        self.requester.as_ref().is_none_or(|it| it.has_guest(vmid))
    }

    pub(crate) fn tell_of_wait(&self, cause: &str) -> Option<Box<dyn Send>> {
        self.requester.as_ref().map(|it| it.tell_of_wait(cause))
    }

    fn unless_begun(&self, check: impl FnOnce(&dyn Requester) -> Result<()>) -> Result<()> {
        let requester = self.requester.as_deref().filter(|_| !self.has_begun());
        requester.map_or(Ok(()), check)
    }
}
