//! Changes to Proxmox's users and API tokens.

use pvehatch_pve::access::{TokenId, UserId};

/// Text that holds a token's secret. It has neither `Debug` nor `Display`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// One call of `pveum`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AccessChange {
    /// With a comment.
    AddUser(UserId, &'static str),
    /// On a path, a list of roles.
    Allow(UserId, String, String),
    /// With a comment.
    AddToken(TokenId, &'static str),
    RemoveToken(TokenId),
}
