//! The audit log: one record for each change and each refusal. `docs/audit.md` lists the fields.

mod grants;
mod query;
mod record;

use pvehatch_proto::ShortName;
use pvehatch_proto::v1::{self, Change, ErrorReason, Report};
use pvehatch_pve::Vmid;

pub use self::grants::{HandEdits, differences, record_grant, record_hand_edit};
pub use self::query::list;
use self::record::Record;
pub use self::record::keep_history;

pub const OWNER: &str = "(owner)";

/// Who does something, and through which call.
#[derive(Debug, Clone)]
pub struct Actor {
    pub client: String,
    pub identity: Option<String>,
    pub call: String,
    /// The address that a client calls from.
    pub peer: Option<String>,
}

impl Actor {
    pub fn owner(call: &str) -> Self {
        Self {
            client: OWNER.to_owned(),
            identity: None,
            call: call.to_owned(),
            peer: None,
        }
    }

    /// Records each change of a report, and its failure. An unchanged one leaves no record.
    pub fn record_report(&self, report: &Report) {
        let subject = subject_of(report);
        for change in &report.changes {
            let result = match (&report.error, change.needs_restart) {
                (Some(_), _) => "failed",
                (None, true) => "pending_restart",
                (None, false) => "changed",
            };
            self.change(&subject, report.vmid, change, result).write();
        }
        if let Some(error) = &report.error {
            self.failure(error, report.vmid).write();
        }
    }

    /// Records what is about to be changed, so that the log has it even if the agent then dies.
    pub fn record_start<'a>(&self, report: &Report, changes: impl IntoIterator<Item = &'a Change>) {
        let subject = subject_of(report);
        for change in changes {
            self.change(&subject, report.vmid, change, "started")
                .write();
        }
    }

    /// [`record_start`](Self::record_start) for what [`record_change`](Self::record_change) ends.
    pub fn record_change_start(&self, subject: &str, change: &Change) {
        self.change(subject, None, change, "started").write();
    }

    /// Records a change to something that is no guest or volume, such as "client terraform".
    pub fn record_change(&self, subject: &str, change: &Change) {
        self.change(subject, None, change, "changed").write();
    }

    /// Records a step in giving a client its way in: a certificate, a token, or that token's rights.
    pub fn record_access(&self, subject: &str, change: &Change, result: &str) {
        Record {
            is_of_access: true,
            ..self.change(subject, None, change, result)
        }
        .write();
    }

    /// Records that a caller's password was compared with a guest's, since a plan can test a guess.
    pub fn record_comparison(&self, vmid: Vmid, key: &str) {
        Record {
            guest: Some(vmid.get()),
            subject: Some(format!("vm {vmid}")),
            key: Some(key.to_owned()),
            ..Record::new(self, "compared")
        }
        .write();
    }

    /// Records the start or the end of a command, a push or a pull: its argv, or its file.
    pub fn record_command(
        &self,
        vmid: Vmid,
        (key, after): (&str, &str),
        user: Option<&str>,
        result: &str,
        exit_code: Option<i32>,
    ) {
        Record {
            guest: Some(vmid.get()),
            subject: Some(format!("container {vmid}")),
            key: Some(key.to_owned()),
            after: Some(after.to_owned()),
            user: user.map(str::to_owned),
            exit_code,
            is_command: true,
            ..Record::new(self, result)
        }
        .write();
    }

    /// Records a call that was refused, or that failed.
    pub fn record_error(&self, error: &v1::Error) {
        self.record_error_about(None, error);
    }

    /// Records a refused try to become this client, which that client may read.
    pub fn record_error_about(&self, client: Option<&str>, error: &v1::Error) {
        Record {
            subject: client.map(subject_of_client),
            ..self.failure(error, error.vmid)
        }
        .write();
    }

    fn change(&self, subject: &str, guest: Option<u32>, change: &Change, result: &str) -> Record {
        Record {
            guest,
            subject: Some(subject.to_owned()),
            key: Some(change.key.clone()),
            before: change.before.clone(),
            after: change.after.clone(),
            ..Record::new(self, result)
        }
    }

    fn failure(&self, error: &v1::Error, guest: Option<u32>) -> Record {
        let result = if is_refusal(error.reason()) {
            "refused"
        } else {
            "failed"
        };
        Record {
            guest,
            reason: Some(error.reason().short_name().to_owned()),
            rule: Some(error.rule.clone()).filter(|rule| !rule.is_empty()),
            message: Some(error.message.clone()),
            ..Record::new(self, result)
        }
    }
}

pub fn subject_of_client(client: &str) -> String {
    format!("client {client}")
}

fn subject_of(report: &Report) -> String {
    let kind = report.kind().short_name();
    match (report.vmid, &report.volume) {
        (Some(vmid), _) => format!("{kind} {vmid}"),
        (None, Some(volume)) => format!("{kind} {volume}"),
        (None, None) => format!("{kind} {}", report.name),
    }
}

/// Whether the caller was turned away, as opposed to something going wrong.
pub fn is_refusal(reason: ErrorReason) -> bool {
    use ErrorReason as R;
    matches!(
        reason,
        R::NotEnrolled
            | R::Revoked
            | R::InviteRejected
            | R::TokenRejected
            | R::TokenSpent
            | R::NotGranted
            | R::ReadOnly
            | R::Forbidden
    )
}
