//! A client's record: the identities that share its grant.
//!
//! An identity that another has issued is named `PARENT/NAME`, and goes when its parent does.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pvehatch_host::{Migration, Scope, Stored, random};
use pvehatch_model::error::Result;
use serde::{Deserialize, Serialize};

use super::oidc::Binding;
use super::{Authority, Validity};

/// The one that `client add` invites.
pub const DEFAULT_IDENTITY: &str = "default";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientRecord {
    #[serde(flatten)]
    pub default: Identity,
    pub revoked: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    identities: BTreeMap<String, Identity>,
}

impl Stored for ClientRecord {
    const SCOPE: Scope = Scope::Cluster;
    const FOLDER: &str = "clients/";
    /// Format 2 only adds keys.
    const MIGRATIONS: &[Migration] = &[|_| ()];

    /// An agent that reads only format 1 would erase the other identities, and ignore terms.
    fn format(&self) -> usize {
        let Identity {
            invite, enrolment, ..
        } = &self.default;
        let is_plain = self.identities.is_empty()
            && invite.iter().all(|it| it.terms == Terms::default())
            && (enrolment.iter()).all(|it| it.terms == Terms::default() && it.binding.is_none());
        if is_plain { 1 } else { 2 }
    }

    fn remedy(name: &str, _: &str) -> String {
        format!(
            "restore it from a backup of /etc/pve, or keep the grant and enrol again: pvehatchd client revoke {name} && pvehatchd client invite {name}"
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The invite that has yet to be spent.
    pub invite: Option<OpenInvite>,
    /// Only certificates of this enrolment are accepted.
    pub enrolment: Option<Enrolment>,
    /// The invite of this enrolment, which the same key may use again if the reply was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent: Option<SpentInvite>,
}

/// How an identity is narrower than its client.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// No certificate of it lasts longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SpentInvite {
    pub(super) invite: OpenInvite,
    pub(super) key_sha256: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenInvite {
    pub(super) secret_sha256: String,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub terms: Terms,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub(super) id: String,
    pub enrolled: Timestamp,
    /// The newest CA generation that its holder is known to trust.
    pub authority: String,
    /// The latest end of any certificate that it was issued. It means nothing with a binding.
    pub certificate_expires: Timestamp,
    #[serde(flatten)]
    pub terms: Terms,
    /// The CI jobs that get its certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) newest: Option<Newest>,
}

/// The most renewed of its certificates that has been presented.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Newest {
    pub renewals: u32,
    pub since: Timestamp,
}

impl Enrolment {
    pub(super) fn new(authority: &Authority, validity: Validity, terms: Terms) -> Result<Self> {
        Ok(Self {
            id: hex::encode(random::<16>()?),
            enrolled: validity.issued,
            authority: authority.current.name.clone(),
            certificate_expires: validity.expires,
            terms,
            binding: None,
            newest: None,
        })
    }

    pub fn renews_for_ever(&self) -> bool {
        self.terms.ends.is_none() && self.binding.is_none()
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.terms.ends.is_some_and(|end| end < now)
    }
}

impl ClientRecord {
    pub fn revoked_at(time: Option<Timestamp>) -> Self {
        Self {
            revoked: time,
            ..Self::default()
        }
    }

    /// The default one first.
    pub fn identities(&self) -> impl Iterator<Item = (&str, &Identity)> {
        let named = self.identities.iter().map(|(name, it)| (name.as_str(), it));
        let all = [(DEFAULT_IDENTITY, &self.default)].into_iter().chain(named);
        all.filter(|(_, it)| **it != Identity::default())
    }

    pub fn enrolments(&self) -> impl Iterator<Item = (&str, &Enrolment)> {
        self.identities()
            .filter_map(|(name, it)| Some((name, it.enrolment.as_ref()?)))
    }

    pub fn identity(&self, name: &str) -> Option<&Identity> {
        self.identities()
            .find(|(it, _)| *it == name)
            .map(|(_, it)| it)
    }

    /// Makes it if there is none.
    pub(super) fn identity_mut(&mut self, name: &str) -> &mut Identity {
        match name {
            DEFAULT_IDENTITY => &mut self.default,
            _ => self.identities.entry(name.to_owned()).or_default(),
        }
    }

    /// Ends an identity, and all that it has issued.
    pub fn end(&mut self, name: &str) {
        if name == DEFAULT_IDENTITY {
            self.default = Identity::default();
        }
        self.identities.retain(|it, _| !is_within(it, name));
    }

    /// Begins an identity anew, so that its earlier certificates and all that they issued end.
    pub(super) fn enrol(&mut self, name: &str, enrolment: Enrolment) -> &mut Identity {
        self.end(name);
        let identity = self.identity_mut(name);
        identity.enrolment = Some(enrolment);
        identity
    }

    /// Forgets the issued identities that have run out.
    pub(super) fn forget_ended(&mut self, now: Timestamp) {
        self.identities.retain(|name, it| {
            !name.contains('/') || it.enrolment.as_ref().is_some_and(|it| !it.has_ended(now))
        });
    }
}

/// Whether it is `ancestor`, or stems from it.
pub(super) fn is_within(name: &str, ancestor: &str) -> bool {
    name.strip_prefix(ancestor)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_record_that_an_old_agent_keeps_whole_has_its_format() {
        let invite = r#"{"secret_sha256": "00", "expires": "2030-01-01T00:00:00Z"}"#;
        let enrolment = r#"{"id": "1", "enrolled": "2026-01-01T00:00:00Z", "authority": "ca", "certificate_expires": "2030-01-01T00:00:00Z"}"#;
        let with = |object: &str, more: &str| object.replace('}', &format!(", {more}}}"));
        let binding = r#""binding": {"issuer": "i", "audience": "a", "claims": {}}"#;
        for (key, value, format) in [
            ("invite", invite.to_owned(), 1),
            ("enrolment", enrolment.to_owned(), 1),
            ("invite", with(invite, r#""read_only": true"#), 2),
            (
                "enrolment",
                with(enrolment, r#""ends": "2030-01-01T00:00:00Z""#),
                2,
            ),
            ("enrolment", with(enrolment, binding), 2),
            (
                "identities",
                format!(r#"{{"ci": {{"invite": {invite}}}}}"#),
                2,
            ),
        ] {
            let record: ClientRecord =
                serde_json::from_str(&format!(r#"{{"{key}": {value}}}"#)).unwrap();
            assert_eq!(record.format(), format, "{key}: {value}");
        }
    }
}
