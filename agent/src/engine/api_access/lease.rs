//! A token that lives as long as the call that asked for it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use pvehatch_host::cloudinit::Stamp;
use pvehatch_model::access::Secret;
use pvehatch_model::client_user::ClientUser;
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_plan::client_user::TokenWish;
use pvehatch_policy::Need;
use pvehatch_policy::api::require_api;
use pvehatch_pve::access::TokenId;

use super::{Keeper, oldest_container};
use crate::engine::Call;

/// How long, in seconds, a token outlives an agent that dies. It is renewed when half is left.
const LIFETIME: i64 = 10 * 60;

/// How often a lease is looked at even though no file has changed.
const LONGEST_UNCHECKED: Duration = Duration::from_secs(30);

pub struct Lease {
    pub id: TokenId,
    pub secret: Secret,
    /// Under the grant as it was last seen.
    call: Call,
    user: ClientUser,
    expires: i64,
    checked: Instant,
    stamps: Option<Vec<Stamp>>,
}

impl Lease {
    /// `name` is the client's own for this lease.
    pub fn begin(call: &Call, name: &str) -> Result<Self> {
        if name.len() != 16 || !name.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(Error::invalid("a lease is named by 16 hex digits").at("lease"));
        }
        let user = ClientUser::new(call.caller.name(), call.caller.has_read_only_identity())?;
        let id = TokenId::new(user.id.clone(), &format!("run-{name}"))?;
        let keeper = Keeper::lock(call, &user)?;
        let call = call.refreshed()?;
        require_api(&call.caller, oldest_container(call.host())?)?;
        let expires = Timestamp::now().as_second() + LIFETIME;
        let wish = TokenWish::Issue {
            id: id.clone(),
            expires: Some(expires),
            replace: true,
        };
        keeper.settle(wish.into())?;
        let secret = call.host().token_secret(&id)?;
        drop(keeper);
        Ok(Self {
            id,
            secret,
            call,
            user,
            expires,
            checked: Instant::now(),
            stamps: None,
        })
    }

    /// Renews the token when that is due. Fails once the lease must end.
    pub fn keep_up(&mut self) -> Result<()> {
        let stamps = self.call.host().access_stamps([self.user.client.as_str()]);
        if stamps.is_some() && stamps == self.stamps && self.checked.elapsed() < LONGEST_UNCHECKED {
            return Ok(());
        }
        (self.stamps, self.checked) = (stamps, Instant::now());
        match self.check() {
            // A restart of pve-cluster says nothing against the client.
            Err(error) if error.reason() == Reason::Unavailable => self.stamps = None,
            checked => checked?,
        }
        let now = Timestamp::now().as_second();
        if self.expires - now > LIFETIME / 2 {
            return Ok(());
        }
        match self.if_still_held(TokenWish::Renew(self.id.clone(), now + LIFETIME)) {
            Ok(()) => self.expires = now + LIFETIME,
            Err(error) if self.expires < now => return Err(error),
            Err(error) => tracing::warn!("cannot renew {} yet: {}", self.id, error.message()),
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let call = self.call.refreshed()?;
        call.caller.require(Need::Api, "use Proxmox's API")?;
        let grants = call.caller.grant().zip(self.call.caller.grant());
        if grants.is_some_and(|(now, before)| now.narrows(before)) {
            let message = format!(
                "the grant of client \"{}\" has been narrowed, so its token is deleted",
                self.user.client
            );
            return Err(Error::new(Reason::NotGranted, message).hint("run the command again"));
        }
        self.call = call;
        let gone = || {
            let message = format!("the API token {} has been deleted or replaced", self.id);
            Error::new(Reason::PreconditionFailed, message)
        };
        self.expires = self.stored_expiry()?.ok_or_else(gone)?;
        Ok(())
    }

    /// `None` if the token is gone, or belongs to a later lease of the same name.
    fn stored_expiry(&self) -> Result<Option<i64>> {
        let host = self.call.host();
        let access = host.access_config()?;
        let is_held = match host.token_secret(&self.id) {
            Err(error) if error.reason() == Reason::NotFound => false,
            secret => secret? == self.secret,
        };
        Ok(access
            .token(&self.id)
            .filter(|_| is_held)
            .map(|it| it.expires.unwrap_or(self.expires)))
    }

    fn if_still_held(&self, wish: TokenWish) -> Result<()> {
        let keeper = Keeper::lock(&self.call, &self.user)?;
        if self.stored_expiry()?.is_some() {
            keeper.settle(wish.into())?;
        }
        Ok(())
    }

    pub fn end(self) -> Result<()> {
        self.if_still_held(TokenWish::Remove(self.id.clone()))
    }
}
