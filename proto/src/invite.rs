//! An invite, and its like for CI, as the one word that a person copies from the node.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;

use crate::v1::{EnrolRequest, Invite, OidcLogin};

const PREFIX: &str = "pvehatch1_";
const OIDC_PREFIX: &str = "pvehatch-oidc1_";

/// Text that is no whole invite. Never quotes the text, which is a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidInvite {
    #[error("this is not an invite: `pvehatchd client add` prints one, starting with {PREFIX}")]
    NotAnInvite,
    #[error("the invite is cut short or mistyped; copy all of it again")]
    Damaged,
}

impl Invite {
    /// The text form. It is a secret until it has been spent.
    pub fn reveal(&self) -> String {
        let body = BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec());
        format!("{PREFIX}{body}")
    }
}

impl FromStr for Invite {
    type Err = InvalidInvite;

    fn from_str(text: &str) -> Result<Self, InvalidInvite> {
        from_word::<Self>(PREFIX, text)?
            .filter(|invite| invite.secret.len() == 32 && invite.ca_fingerprint.len() == 32)
            .filter(|invite| !invite.addresses.is_empty())
            .ok_or(InvalidInvite::Damaged)
    }
}

impl OidcLogin {
    /// The value of `PVEHATCH_OIDC`.
    pub fn to_word(&self) -> String {
        format!(
            "{OIDC_PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec())
        )
    }

    pub fn from_word(text: &str) -> Result<Self, InvalidInvite> {
        from_word::<Self>(OIDC_PREFIX, text)?
            .filter(|it| it.ca_fingerprint.len() == 32 && !it.addresses.is_empty())
            .ok_or(InvalidInvite::Damaged)
    }
}

/// Ignores the quotes, spaces and line breaks that terminals and mail add.
fn from_word<M: Message + Default>(prefix: &str, text: &str) -> Result<Option<M>, InvalidInvite> {
    let stray = |c: char| c.is_whitespace() || "\"'`\u{FEFF}\u{200B}".contains(c);
    let text = text.replace(stray, "");
    let body = text
        .strip_prefix(prefix)
        .ok_or(InvalidInvite::NotAnInvite)?;
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(body).ok();
    Ok(bytes.and_then(|bytes| M::decode(&*bytes).ok()))
}

impl fmt::Debug for crate::v1::TradeTokenRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TradeTokenRequest")
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invite")
            .field("client", &self.client)
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for EnrolRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnrolRequest")
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for crate::v1::LeaseTokenResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseTokenResponse")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for crate::v1::ExecCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecCommand")
            .field("argv", &self.argv)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invite() -> Invite {
        Invite {
            client: "terraform".into(),
            addresses: vec!["192.0.2.10:8016".into()],
            expire_time: None,
            ca_fingerprint: vec![1; 32].into(),
            secret: vec![b'S'; 32].into(),
        }
    }

    #[test]
    fn an_invite_survives_wrapping_and_quoting() {
        let text = invite().reveal();
        let (head, tail) = text.split_at(40);
        assert_eq!(format!(" \"{head}\r\n  {tail}\"\n").parse(), Ok(invite()));
    }

    #[test]
    fn an_invite_that_is_cut_anywhere_is_refused() {
        let text = invite().reveal();
        for end in PREFIX.len()..text.len() {
            assert_eq!(text[..end].parse::<Invite>(), Err(InvalidInvite::Damaged));
        }
    }

    #[test]
    fn debug_output_leaves_the_secret_out() {
        assert!(!format!("{:?}", invite()).contains("SSS"));
    }
}
