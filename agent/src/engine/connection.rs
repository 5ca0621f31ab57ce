//! What the calls of one connection share, and how a call learns that it is no longer wanted.

use std::sync::Arc;

use pvehatch_host::{Claimant, Requester};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::{Caller, Need};
use pvehatch_pve::Vmid;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::call::Authenticate;

#[derive(Default)]
pub struct Connection {
    /// The causes of its calls' waits.
    pub waits: Notes<String>,
    /// The names of the locks that its calls hold, and for which work.
    pub under_way: Notes<(String, Claimant)>,
    /// Cancelled once its calls are to begin nothing further.
    pub interrupted: CancellationToken,
    /// Cancelled once its certificate is no longer good.
    pub revoked: CancellationToken,
}

/// Lines, each of which is listed for as long as its [`Note`] lives.
pub struct Notes<T>(watch::Sender<Vec<Arc<T>>>);

pub struct Note<T> {
    notes: watch::Sender<Vec<Arc<T>>>,
    line: Arc<T>,
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T> Notes<T> {
    pub(super) fn add(&self, line: T) -> Note<T> {
        let (notes, line) = (self.0.clone(), Arc::new(line));
        notes.send_modify(|lines| lines.push(line.clone()));
        Note { notes, line }
    }

    pub fn follow(&self) -> watch::Receiver<Vec<Arc<T>>> {
        self.0.subscribe()
    }
}

impl<T> Drop for Note<T> {
    fn drop(&mut self) {
        (self.notes).send_modify(|lines| lines.retain(|it| !Arc::ptr_eq(it, &self.line)));
    }
}

/// The client at the far end of one call.
pub(super) struct Remote {
    pub connection: Arc<Connection>,
    /// Cancelled once nobody would get the call's answer.
    pub gone: CancellationToken,
    pub stopping: CancellationToken,
    pub authenticate: Arc<Authenticate>,
    /// With the grant under which the call came.
    pub admitted: Caller,
}

impl Requester for Remote {
    fn require_present(&self) -> Result<()> {
        let client = self.admitted.name();
        let (reason, message) = if self.connection.revoked.is_cancelled() {
            let message = format!("client \"{client}\" has been revoked");
            (Reason::Revoked, message)
        } else if self.connection.interrupted.is_cancelled() {
            (Reason::Interrupted, "the call was interrupted".to_owned())
        } else if self.gone.is_cancelled() {
            (Reason::Interrupted, "the caller has gone".to_owned())
        } else if self.stopping.is_cancelled() {
            (Reason::Unavailable, "the agent is stopping".to_owned())
        } else {
            return Ok(());
        };
        Err(Error::new(reason, message))
    }

    fn require_same_grant(&self, guests: &[Vmid]) -> Result<()> {
        let caller = match (self.authenticate)() {
            // A restart of pve-cluster says nothing against the client.
            Err(error) if error.reason() == Reason::Unavailable => return Ok(()),
            caller => caller?,
        };
        let grants = caller.grant().zip(self.admitted.grant());
        if grants.is_some_and(|(now, before)| now.narrows(before)) {
            let client = caller.name();
            let message = format!("the grant of client \"{client}\" has been narrowed");
            return Err(Error::new(Reason::NotGranted, message));
        }
        let mut had = guests.iter().filter(|vmid| self.has_guest(**vmid));
        had.try_for_each(|vmid| caller.require_guest(*vmid))
    }

    fn has_guest(&self, vmid: Vmid) -> bool {
        self.admitted.allows(Need::Guest(vmid))
    }

    fn tell_of_wait(&self, cause: &str) -> Box<dyn Send> {
        Box::new(self.connection.waits.add(cause.to_owned()))
    }
}
