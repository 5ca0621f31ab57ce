//! The guests and files of one call. None begins once the call is no longer wanted.

use std::sync::OnceLock;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::v1::{self, Report};

use super::Call;

pub(super) struct Parts<'a> {
    pub call: &'a Call,
    /// Why no further part begins.
    stopped: OnceLock<v1::Error>,
}

impl<'a> Parts<'a> {
    pub fn of(call: &'a Call) -> Self {
        let stopped = OnceLock::new();
        Self { call, stopped }
    }

    /// Does one part, unless the call has stopped. A failure goes into the report that `blank` gives.
    pub fn run(
        &self,
        blank: impl FnOnce() -> Report,
        work: impl FnOnce(&Call) -> Result<Report>,
    ) -> Report {
        let part = self.call.for_part();
        let go_on = || part.claimant().require_wanted_and_granted();
        let error = match self.stopped.get() {
            Some(stopped) => stopped.clone(),
            None => {
                let result = go_on().and_then(|()| work(&part));
                let failure = match &result {
                    Ok(report) => report.error.as_ref(),
                    Err(error) => Some(error.wire()),
                };
                // It may have left a queue, or found out in its own way that it has to stop.
                let cause =
                    failure.and_then(|it| go_on().err().filter(|why| why.reason() == it.reason()));
                match (cause, result) {
                    (Some(cause), _) => self.stop(&cause),
                    (None, Err(error)) => error.into(),
                    (None, Ok(report)) => return report,
                }
            }
        };
        Report {
            error: Some(error),
            changes: Vec::new(),
            warnings: Vec::new(),
            ..blank()
        }
    }

    /// One audit record stands for all the parts that are left.
    fn stop(&self, cause: &Error) -> v1::Error {
        let record = || {
            self.call.actor.record_error(cause.wire());
            let mut error = cause.wire().clone();
            if matches!(
                cause.reason(),
                Reason::Interrupted | Reason::Unavailable | Reason::NotGranted
            ) {
                (error.hints).push("run the same command again to do the rest".into());
            }
            error.set_reason(Reason::Interrupted);
            error
        };
        self.stopped.get_or_init(record).clone()
    }
}
