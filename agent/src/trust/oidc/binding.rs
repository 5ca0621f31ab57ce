//! Which jobs an identity belongs to.

use std::collections::BTreeMap;
use std::time::Duration;

use pvehatch_model::error::{Error, Reason, Result};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::Keys;
use crate::trust::{Authority, ClientRecord, Enrolment, Terms, Validity};

/// An issuer signs for all its users, and any of them can choose the value of another claim.
const OWN_PROJECT: &[&str] = &[
    "sub",
    // GitHub and Forgejo
    "repository",
    "repository_id",
    "repository_owner",
    "repository_owner_id",
    "workflow_ref",
    // GitLab
    "project_path",
    "project_id",
    "namespace_path",
    "namespace_id",
    // HCP Terraform
    "terraform_workspace_id",
    "terraform_project_id",
    "terraform_full_workspace",
    "terraform_organization_id",
    "terraform_organization_name",
];

/// Each keeps out a job that anyone who may push a branch can start.
const OWN_BRANCH: &[&str] = &[
    "sub",
    "ref",
    "ref_path",
    "ref_protected",
    "workflow_ref",
    "job_workflow_ref",
    "environment",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub issuer: String,
    pub audience: String,
    pub claims: BTreeMap<String, String>,
    /// From the owner's file. Without them the issuer is asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Keys>,
}

impl Binding {
    /// Each claim is `KEY=VALUE`.
    pub fn new(
        issuer: &str,
        audience: &str,
        claims: &[String],
        keys: Option<Keys>,
    ) -> Result<Self> {
        check_issuer(issuer).map_err(|cause| Error::invalid(format!("--issuer {cause}")))?;
        if audience.is_empty() || !audience.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(Error::invalid("--audience must be one word of ASCII"));
        }
        let mut exact = BTreeMap::new();
        for claim in claims {
            let fault = |cause: &str| Err(Error::invalid(format!("--claim {claim:?}: {cause}")));
            let Some((key, value)) = claim
                .split_once('=')
                .filter(|(key, value)| !key.is_empty() && !value.is_empty())
            else {
                return fault("write it as KEY=VALUE");
            };
            if value.contains('*') {
                return fault("a claim must match exactly, so it takes no wildcard");
            }
            if matches!(key, "iss" | "aud") {
                return fault("use --issuer and --audience");
            }
            if exact.insert(key.to_owned(), value.to_owned()).is_some() {
                return fault(
                    "that claim is named twice; bind another --identity to the other value",
                );
            }
        }
        if !OWN_PROJECT.iter().any(|it| exact.contains_key(*it)) {
            let message = format!(
                "no claim names your own project, so any user of {issuer} could get the grant"
            );
            return Err(Error::invalid(message)
                .hint("add one such as --claim repository=OWNER/NAME")
                .hint(format!("these count: {}", OWN_PROJECT.join(", "))));
        }
        Ok(Self {
            issuer: issuer.to_owned(),
            audience: audience.to_owned(),
            claims: exact,
            keys,
        })
    }

    pub fn names_a_branch(&self) -> bool {
        let mut named = OWN_BRANCH.iter().filter_map(|it| self.claims.get(*it));
        let is_of_anyone = |value: &str| value.ends_with(":pull_request") || value == "false";
        self.is_for_an_apply_phase() || named.any(|it| !is_of_anyone(it))
    }

    pub(super) fn is_for_an_apply_phase(&self) -> bool {
        (self.claims.get("terraform_run_phase")).is_some_and(|it| it == "apply")
    }

    /// As the flags that made it.
    pub fn describe(&self) -> String {
        let claims = self
            .claims
            .iter()
            .map(|(key, value)| format!(", {key}={value}"));
        let keys = self
            .keys
            .as_ref()
            .map(|it| format!(", keys {}", it.fingerprint()));
        format!(
            "{}, aud={}{}{}",
            self.issuer,
            self.audience,
            String::from_iter(claims),
            keys.unwrap_or_default()
        )
    }
}

fn check_issuer(issuer: &str) -> Result<(), &'static str> {
    let url = Url::parse(issuer)
        .ok()
        .filter(|_| issuer.bytes().all(|it| it.is_ascii_graphic()));
    let url = url.ok_or("is not a URL such as https://gitlab.com")?;
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback) {
        return Err("must begin with https://, or anyone on the way could swap its keys");
    }
    if url.query().or(url.fragment()).or(url.password()).is_some() || !url.username().is_empty() {
        return Err("takes no user, query or fragment");
    }
    Ok(())
}

/// Puts the binding into `record`, which the caller saves. Jobs that run under an earlier one lose
/// their certificates, unless only the keys differ.
pub fn bind(
    authority: &Authority,
    record: &mut ClientRecord,
    name: &str,
    binding: Binding,
    read_only: bool,
) -> Result<()> {
    let earlier = record
        .identity(name)
        .map(|it| it.enrolment.clone().filter(|it| it.binding.is_some()));
    if earlier == Some(None) {
        let message = format!("the identity \"{name}\" is a machine's, and no CI job's");
        return Err(Error::new(Reason::AlreadyExists, message).hint("name another with --identity"));
    }
    let terms = Terms {
        read_only,
        ends: None,
    };
    let mut enrolment = Enrolment::new(authority, Validity::starting_now(Duration::ZERO), terms)?;
    let without_keys = |it: &Binding| Binding {
        keys: None,
        ..it.clone()
    };
    let same = earlier.flatten().filter(|it| {
        it.terms == terms && it.binding.as_ref().map(without_keys) == Some(without_keys(&binding))
    });
    match same {
        Some(same) => {
            enrolment = Enrolment {
                authority: enrolment.authority,
                ..same
            }
        }
        None => record.end(name),
    }
    enrolment.binding = Some(binding);
    record.identity_mut(name).enrolment = Some(enrolment);
    record.revoked = None;
    Ok(())
}
