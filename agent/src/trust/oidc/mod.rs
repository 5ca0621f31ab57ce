//! Trades a CI job's OIDC token for a certificate, so that the job needs no stored secret.

mod binding;
mod keys;
mod spent;
#[cfg(test)]
mod tests;
mod token;

use std::time::Duration;

use pvehatch_model::error::{Reason, Result};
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
    pub identity: String,
    enrolment: Enrolment,
    request: &'a TradeTokenRequest,
    pub job: token::Job,
}

/// Takes no lock and writes nothing, since anyone can ask.
pub fn verify<'a>(agent: &Agent, request: &'a TradeTokenRequest) -> Result<Verified<'a>> {
    let verified = verify_as(agent, request, request.identity.clone())?;
    // Before the trade counts against the identity, whose old tokens a job's log may show.
    spent::require_unspent(&agent.host, &verified.job)?;
    Ok(verified)
}

fn verify_as<'a>(
    agent: &Agent,
    request: &'a TradeTokenRequest,
    identity: String,
) -> Result<Verified<'a>> {
    let client = request.client.parse().map_err(|_| token::untrusted())?;
    let enrolment = bound(agent, &client, &identity)?;
    let binding = enrolment.binding.as_ref().ok_or_else(token::untrusted)?;
    let keys = |id: Option<&str>| match &binding.keys {
        Some(keys) => Ok(keys.clone()),
        None => agent.issuers.keys(agent, &binding.issuer, id),
    };
    match token::verify(binding, &request.token, keys) {
        Ok(job) => Ok(Verified {
            client,
            identity,
            enrolment,
            request,
            job,
        }),
        // HCP Terraform has one PVEHATCH_OIDC for a run's plan and its apply.
        Err(error)
            if error.reason() == Reason::TokenRejected
                && binding.is_for_an_apply_phase()
                && identity == request.identity =>
        {
            let other = verify_as(agent, request, format!("{identity}-read-only")).ok();
            other.filter(|it| it.enrolment.terms.read_only).ok_or(error)
        }
        Err(error) => Err(error),
    }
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
            identity,
            enrolment,
            request,
            job,
        } = self;
        let (host, key) = (&agent.host, parse_request(&request.signing_request)?);
        let authority = Authority::load_or_create(host)?;
        let lock = host.lock_cluster()?;
        if bound(agent, client, identity)?.id != enrolment.id {
            return Err(token::untrusted());
        }
        spent::spend(host, &lock, client, job)?;
        let label = format!("{identity}#{:.8}", job.id);
        let certificate = enrolment.certificate(client, &label, Validity::starting_now(LIFETIME));
        sign(host, &agent.settings, &authority, certificate, &key)
    }
}
