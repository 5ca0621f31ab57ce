//! [`Error`] as a Rust error, and its passage through a gRPC status.

use std::fmt;

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};
use tonic_types::pb;

use crate::ShortName;
use crate::v1::{Error, ErrorReason};

const ERROR_TYPE: &str = "type.googleapis.com/pvehatch.v1.Error";
const ERROR_INFO_TYPE: &str = "type.googleapis.com/google.rpc.ErrorInfo";

/// A status travels in HTTP/2 headers, of which clients accept 16 KiB, and holds the text twice.
const MAX_LINE_BYTES: usize = 700;
const MAX_HINTS: usize = 6;
/// What a refusal may take, encoded. Its hints make way for the entries that it lists.
const MAX_REFUSAL_BYTES: usize = 8000;
/// In `ErrorInfo`'s metadata: the client of a `fix` that was too long to send.
const CLIENT_KEY: &str = "client";

impl Error {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    /// Fails unless `wanted`, which a user has written, is the cluster that has answered.
    pub fn unless_cluster(wanted: &str, found: &str) -> Result<(), Box<Self>> {
        if wanted.eq_ignore_ascii_case(found) {
            return Ok(());
        }
        let message = format!(
            "this is for cluster {wanted:?}, but the identity belongs to cluster {found:?}"
        );
        Err(Box::new(Self {
            hints: vec![
                "nothing was changed; `pvehatch context list` shows this machine's identities"
                    .to_owned(),
            ],
            field: vec!["cluster".to_owned()],
            ..Self::new(ErrorReason::WrongCluster, message)
        }))
    }

    /// The error that a status carries, or `None` if the status did not come from an agent's call.
    pub fn from_status(status: &Status) -> Option<Self> {
        let details = pb::Status::decode(status.details()).ok()?.details;
        let error = details.iter().find(|any| any.type_url == ERROR_TYPE)?;
        let mut error = Self::decode(&*error.value).ok()?;
        let info = details.iter().find(|any| any.type_url == ERROR_INFO_TYPE);
        let info = info.and_then(|any| pb::ErrorInfo::decode(&*any.value).ok());
        if let Some(client) = info.and_then(|mut it| it.metadata.remove(CLIENT_KEY)) {
            error.set_missing(&client, &error.missing.clone());
        }
        Some(error)
    }
}

/// The message, then each hint on an indented line.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hints
            .iter()
            .try_for_each(|hint| write!(f, "\n  {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<Error> for Status {
    fn from(mut error: Error) -> Self {
        let is_cut = error.fix.len() > MAX_LINE_BYTES / 2
            || error.hints.len() > MAX_HINTS
            || error.hints.iter().any(|it| it.len() > MAX_LINE_BYTES);
        let client = error
            .client()
            .filter(|_| is_cut && !error.missing.is_empty())
            .map(str::to_owned);
        if client.is_some() {
            error.clear_fix();
        }
        error.hints.truncate(MAX_HINTS);
        error
            .hints
            .iter_mut()
            .for_each(|hint| shorten(hint, MAX_LINE_BYTES));
        error.field.iter_mut().for_each(|key| shorten(key, 128));
        shorten(&mut error.message, MAX_LINE_BYTES);
        if error.fix.len() > MAX_LINE_BYTES {
            error.fix.clear();
        }
        fit_missing(&mut error);
        let code = code(error.reason());
        let info = pb::ErrorInfo {
            reason: error.reason().short_name().to_uppercase(),
            domain: "pvehatch".to_owned(),
            metadata: client
                .map(|it| (CLIENT_KEY.to_owned(), it))
                .into_iter()
                .collect(),
        };
        let any = |type_url: &str, value| Any {
            type_url: type_url.to_owned(),
            value,
        };
        let details = pb::Status {
            code: code.into(),
            message: error.message.clone(),
            details: vec![
                any(ERROR_INFO_TYPE, info.encode_to_vec()),
                any(ERROR_TYPE, error.encode_to_vec()),
            ],
        };
        Self::with_details(code, error.message, details.encode_to_vec().into())
    }
}

fn fit_missing(error: &mut Error) {
    if error.encoded_len() > MAX_REFUSAL_BYTES {
        // A whole command matters more than who needs which part of it.
        for edit in &mut error.missing {
            edit.subject.clear();
            edit.cause.clear();
        }
    }
    let mut excess = error.encoded_len().saturating_sub(MAX_REFUSAL_BYTES);
    while excess > 0
        && !error.missing.is_empty()
        && let Some(hint) = error.hints.pop()
    {
        excess = excess.saturating_sub(hint.len());
    }
    let mut left_out = 0;
    while excess > 0
        && let Some(edit) = error.missing.pop()
    {
        excess = excess.saturating_sub(edit.encoded_len() + 2);
        left_out += 1;
    }
    if left_out > 0 {
        error.hints.push(format!(
            "also: {left_out} more entries are missing, which the next try names"
        ));
    }
}

fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push('…');
    }
}

fn code(reason: ErrorReason) -> Code {
    use ErrorReason as R;
    match reason {
        R::InvalidInput | R::ImageRejected | R::ChecksumMismatch => Code::InvalidArgument,
        R::NotEnrolled | R::Revoked | R::InviteRejected | R::TokenRejected | R::TokenSpent => {
            Code::Unauthenticated
        }
        R::NotGranted | R::ReadOnly | R::Forbidden => Code::PermissionDenied,
        R::GuestNotFound | R::NotFound => Code::NotFound,
        R::AlreadyExists => Code::AlreadyExists,
        R::WrongNode
        | R::WrongCluster
        | R::InUse
        | R::GuestLocked
        | R::PreconditionFailed
        | R::Unsupported
        | R::NoQuorum
        | R::DownloadFailed
        | R::DamagedFile => Code::FailedPrecondition,
        R::Interrupted => Code::Cancelled,
        R::Busy => Code::Aborted,
        R::Unavailable => Code::Unavailable,
        R::LimitExceeded | R::NoSpace => Code::ResourceExhausted,
        R::TimedOut => Code::DeadlineExceeded,
        R::HotPlugFailed | R::GuestMoved => Code::Aborted,
        R::Unspecified | R::CommandFailed | R::NotApplied | R::Internal => Code::Internal,
    }
}

#[cfg(test)]
mod tests {
    use tonic_types::StatusExt;

    use super::*;

    #[test]
    fn a_status_carries_the_whole_error_and_a_standard_reason() {
        let mut error = Error::new(ErrorReason::NotGranted, "no");
        error.hints.push("ask".into());
        error.field = vec!["containers".into(), "142".into()];
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::PermissionDenied);
        assert_eq!(
            status.get_details_error_info().unwrap().reason,
            "NOT_GRANTED"
        );
        assert_eq!(Error::from_status(&status), Some(error));
        assert_eq!(Error::from_status(&Status::internal("other")), None);
    }

    #[test]
    fn a_long_error_still_fits_in_headers() {
        let mut error = Error::new(ErrorReason::CommandFailed, "é".repeat(50_000));
        error.hints = vec!["x".repeat(50_000); 50];
        let status = Status::from(error);
        assert!(status.details().len() * 4 / 3 + status.message().len() * 3 < 14_000);
    }
}
