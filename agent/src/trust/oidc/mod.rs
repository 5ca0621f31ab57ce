//! Trades a CI job's OIDC token for a certificate, so that the job needs no stored secret.

mod binding;
mod keys;
mod spent;
#[cfg(test)]
mod tests;
mod token;

use std::time::Duration;

use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_proto::v1::TradeTokenRequest;

pub use self::binding::{Binding, bind};
pub use self::keys::{Issuers, Keys};
use super::enrolment::{parse_request, sign};
use super::{Authority, ClientName, Clients, Enrolment, Issued, Validity};
use crate::engine::Agent;

const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// A token that a client's identity trusts, and that is yet to be spent.
pub struct Verified<'a> {
    pub client: ClientName,
    enrolment: Enrolment,
    request: &'a TradeTokenRequest,
    pub job: token::Job,
}

/// Takes no lock and writes nothing, since anyone can ask.
pub fn verify<'a>(agent: &Agent, request: &'a TradeTokenRequest) -> Result<Verified<'a>> {
    let client = request.client.parse().map_err(|_| token::untrusted())?;
    let enrolment = bound(agent, &client, &request.identity)?;
    let binding = enrolment.binding.as_ref().ok_or_else(token::untrusted)?;
    let keys = |id: Option<&str>| match &binding.keys {
        Some(keys) => Ok(keys.clone()),
        None => agent.issuers.keys(agent, &binding.issuer, id),
    };
    let job = token::verify(binding, &request.token, keys)?;
    Ok(Verified {
        client,
        enrolment,
        request,
        job,
    })
}

fn bound(agent: &Agent, client: &ClientName, identity: &str) -> Result<Enrolment> {
    let record = Clients::of(&agent.host).record(client)?.unwrap_or_default();
    let enrolment = record
        .identity(identity)
        .and_then(|it| it.enrolment.clone());
    enrolment.ok_or_else(token::untrusted)
}

impl Verified<'_> {
    /// Works once in the whole cluster.
    pub fn spend(&self, agent: &Agent) -> Result<Issued> {
        let Self {
            client,
            enrolment,
            request,
            job,
        } = self;
        let (host, key) = (&agent.host, parse_request(&request.signing_request)?);
        let authority = Authority::load_or_create(host)?;
        let lock = host.lock_cluster()?;
        if bound(agent, client, &request.identity)?.id != enrolment.id {
            return Err(token::untrusted());
        }
        if !spent::spend(host, &lock, client, job)? {
            return Err(Error::new(Reason::TokenSpent, "the job's token has been used already")
                .hint("a token works once: put several commands under one `pvehatch run`, or begin the job with")
                .hint("export PVEHATCH_IDENTITY=$(pvehatch identity issue --ttl 1h)"));
        }
        let label = format!("{}#{:.8}", request.identity, job.id);
        let certificate = enrolment.certificate(client, &label, Validity::starting_now(LIFETIME));
        sign(host, &agent.settings, &authority, certificate, &key)
    }
}
