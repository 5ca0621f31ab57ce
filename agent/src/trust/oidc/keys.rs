//! An issuer's public keys, and how they are fetched and kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use parking_lot::Mutex;
use pvehatch_host::image::Fetcher;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::image::Link;
use pvehatch_policy::Caller;
use pvehatch_policy::grant::{Grant, Rule};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::Agent;
use crate::strangers::{PerMinute, UNKNOWN};
use crate::trust::enrolment::hash;

/// How long a key that the issuer has withdrawn may still be believed.
const LONGEST_KEPT: Duration = Duration::from_secs(5 * 60);
/// Anyone can send a token with a new key's id.
const FETCHES_PER_MINUTE: u32 = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Keys(Vec<Jwk>);

impl Keys {
    pub const MOST_BYTES: usize = 256 << 10;

    /// Keeps the public part of each key of a JWK set that can check a signature.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = pvehatch_proto::text::decode(bytes).map_err(|it| it.to_string())?;
        let set: Value = serde_json::from_str(&text)
            .map_err(|it| format!("it is not JSON, at line {}", it.line()))?;
        let listed = set["keys"]
            .as_array()
            .ok_or("it is no JWK set: it lacks the list \"keys\"")?;
        let usable = listed.iter().flat_map(Jwk::deserialize).filter(|key| {
            use AlgorithmParameters::{EllipticCurve, OctetKeyPair, RSA};
            matches!(key.algorithm, RSA(_) | EllipticCurve(_) | OctetKeyPair(_))
                && matches!(
                    key.common.public_key_use,
                    None | Some(PublicKeyUse::Signature)
                )
        });
        let keys = Some(Self(usable.collect())).filter(|it| !it.0.is_empty());
        keys.ok_or_else(|| "it has no public key for signatures".to_owned())
    }

    /// Those that a token with this `kid` may have been signed with.
    pub(super) fn named(&self, id: Option<&str>) -> impl Iterator<Item = &Jwk> {
        let fits = move |key: &&Jwk| {
            id.zip(key.common.key_id.as_deref())
                .is_none_or(|(asked, own)| asked == own)
        };
        self.0.iter().filter(fits)
    }

    pub(super) fn fingerprint(&self) -> String {
        format!(
            "sha256:{:.16}",
            hash(&serde_json::to_vec(self).unwrap_or_default())
        )
    }
}

/// Only an issuer that the owner has named gets an entry.
#[derive(Default)]
pub struct Issuers(Mutex<HashMap<String, Arc<Known>>>);

struct Known {
    fetched: Mutex<Option<(Instant, Keys)>>,
    /// Locked during a fetch.
    fetches: Mutex<PerMinute<()>>,
    /// When the last fetch failed, if it did.
    failed: Mutex<Option<Instant>>,
}

impl Known {
    fn kept(&self) -> Option<Keys> {
        let fetched = self.fetched.lock().clone();
        fetched
            .filter(|(time, _)| time.elapsed() < LONGEST_KEPT)
            .map(|(_, keys)| keys)
    }
}

impl Issuers {
    /// Fetches them anew if they are old, or lack the key with this id.
    pub(super) fn keys(&self, agent: &Agent, issuer: &str, id: Option<&str>) -> Result<Keys> {
        let new = || {
            Arc::new(Known {
                fetched: Mutex::default(),
                fetches: Mutex::new(PerMinute::new(1)),
                failed: Mutex::default(),
            })
        };
        let known = self
            .0
            .lock()
            .entry(issuer.to_owned())
            .or_insert_with(new)
            .clone();
        let sufficient = || known.kept().filter(|it| it.named(id).next().is_some());
        if let Some(keys) = sufficient() {
            return Ok(keys);
        }
        let unavailable = |cause: &str| {
            let message = format!("the node cannot get the keys of {issuer}: {cause}");
            Error::new(Reason::DownloadFailed, message).hint(
                "if it cannot reach the issuer, give `pvehatchd client trust` the keys with --keys",
            )
        };
        // Those who wait need no certificate, and hold places that other issuers' jobs need.
        let is_failing = (known.failed.lock()).is_some_and(|it| it.elapsed().as_secs() < 60);
        let patience = if is_failing { 0 } else { 20 };
        let fetches = known.fetches.try_lock_for(Duration::from_secs(patience));
        let mut fetches = fetches.ok_or_else(|| unavailable("the issuer is slow to answer"))?;
        if sufficient().is_some() || !fetches.admits((), FETCHES_PER_MINUTE, Instant::now()) {
            return (known.kept())
                .ok_or_else(|| unavailable("the last tries have failed; wait a minute"));
        }
        let keys = fetch(agent, issuer);
        *known.failed.lock() = keys.is_err().then(Instant::now);
        let keys = keys.map_err(|it| unavailable(it.message()))?;
        *known.fetched.lock() = Some((Instant::now(), keys.clone()));
        Ok(keys)
    }
}

fn fetch(agent: &Agent, issuer: &str) -> Result<Keys> {
    let link: Link = format!(
        "{}/.well-known/openid-configuration",
        issuer.trim_end_matches('/')
    )
    .parse()?;
    // The owner has named the host, wherever it is.
    let mut grant = Grant::default();
    (grant.add(Rule::DownloadHost, &link.host()))
        .and_then(|()| grant.add(Rule::DownloadNetwork, "0.0.0.0/0,::/0"))
        .map_err(Error::invalid)?;
    let fetcher = Fetcher {
        host: &agent.host,
        settings: &agent.settings.images,
        caller: &Caller::client(UNKNOWN, grant, &Default::default()),
        insecure: false,
        not_before: Default::default(),
    };
    let description: Value = serde_json::from_slice(&fetcher.document(&link, Keys::MOST_BYTES)?)
        .map_err(|_| Error::invalid(format!("{link} is not JSON")))?;
    if description["issuer"] != issuer {
        return Err(Error::invalid(format!(
            "it calls itself {:.200}",
            description["issuer"].to_string()
        )));
    }
    let keys: Link = description["jwks_uri"]
        .as_str()
        .unwrap_or_default()
        .parse()?;
    if keys.url().origin() != link.url().origin() {
        return Err(Error::invalid(format!(
            "it keeps them on another server, at {keys}"
        )));
    }
    Keys::parse(&fetcher.document(&keys, Keys::MOST_BYTES)?)
        .map_err(|cause| Error::invalid(format!("{keys}: {cause}")))
}
