//! The cluster's clients. Each has two files: a record that the agent keeps, and its grant.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use pvehatch_host::{ClusterLock, Host};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_policy::grant::Grant;
use pvehatch_pve::InvalidName;
use serde::Serialize;

use super::{ClientRecord, DEFAULT_IDENTITY, Enrolment, Presented};

/// Safe as a file name, and in the command that a refusal prints.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ClientName(String);

impl ClientName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClientName {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        check_name("a client name", text).map(Self)
    }
}

/// For a client, an identity or a cluster.
pub fn check_name(what: &'static str, text: &str) -> Result<String, InvalidName> {
    if !pvehatch_proto::text::is_plain_name(text) {
        return Err(InvalidName::new(
            what,
            text,
            pvehatch_proto::text::PLAIN_NAME,
        ));
    }
    Ok(text.to_owned())
}

impl fmt::Display for ClientName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The identity that a good certificate belongs to.
pub struct Standing {
    pub identity: String,
    pub enrolment: Enrolment,
}

#[derive(Clone, Copy)]
pub struct Clients<'a>(&'a Host);

impl<'a> Clients<'a> {
    pub fn of(host: &'a Host) -> Self {
        Self(host)
    }

    pub fn names(self) -> Result<Vec<ClientName>> {
        Ok(self
            .0
            .store::<ClientRecord>()
            .names()?
            .iter()
            .flat_map(|name| name.parse())
            .collect())
    }

    pub fn record(self, name: &ClientName) -> Result<Option<ClientRecord>> {
        self.0.store().load_settled(name)
    }

    /// [`record`](Self::record) of a client that must exist.
    pub fn known(self, name: &ClientName) -> Result<ClientRecord> {
        self.record(name)?.ok_or_else(|| {
            Error::new(Reason::NotFound, format!("there is no client \"{name}\""))
                .hint("`pvehatchd client list` shows those that there are")
        })
    }

    pub fn save_record(
        self,
        _: &ClusterLock,
        name: &ClientName,
        record: &ClientRecord,
    ) -> Result<()> {
        self.0.store().save(name, record)
    }

    pub fn grant(self, name: &ClientName) -> Result<Grant> {
        self.0.grant(name.as_str())
    }

    /// Whether a certificate that TLS accepted, perhaps long ago, is good at this moment.
    pub fn authenticate(self, presented: &Presented) -> Result<Standing> {
        let Presented {
            client,
            validity,
            label,
            ..
        } = presented;
        let (who, again) = match label.as_str() {
            DEFAULT_IDENTITY => (
                format!("client \"{client}\""),
                format!("to enrol it again, run on the node: pvehatchd client invite {client}"),
            ),
            _ => (
                format!("identity \"{label}\" of client \"{client}\""),
                match label.contains(['/', '#']) {
                    true => "get a new identity in the way that this one was made".to_owned(),
                    false => format!(
                        "to enrol it again, run on the node: pvehatchd client invite {client} --identity {label}"
                    ),
                },
            ),
        };
        if validity.expires < Timestamp::now() {
            let message = format!("the certificate of {who} expired at {}", validity.expires);
            return Err(Error::new(Reason::NotEnrolled, message).hint(again));
        }
        let record = self.record(client)?.unwrap_or_default();
        if let Some((identity, enrolment)) = record
            .enrolments()
            .find(|(_, it)| it.id == presented.enrolment)
        {
            return Ok(Standing {
                identity: identity.to_owned(),
                enrolment: enrolment.clone(),
            });
        }
        let why = match record.enrolments().any(|(name, _)| name == label) {
            true => "has enrolled again, so this identity is revoked",
            false => "has been revoked",
        };
        Err(Error::new(Reason::Revoked, format!("{who} {why}")).hint(again))
    }
}
