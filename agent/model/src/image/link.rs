//! A web address that can be printed without its secrets.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::error::{Error, Result};

const LONGEST: usize = 16 * 1024;

/// An http or https address. It is displayed without its user, password and query.
#[derive(Clone, PartialEq, Eq)]
pub struct Link(Url);

impl Link {
    /// As a grant names it: lower case, and an address without brackets.
    pub fn host(&self) -> String {
        match self.0.host() {
            Some(Host::Ipv6(address)) => address.to_canonical().to_string(),
            _ => self
                .0
                .host_str()
                .unwrap_or_default()
                .trim_end_matches('.')
                .to_owned(),
        }
    }

    pub fn file_name(&self) -> String {
        let name = self.0.path().rsplit('/').next().unwrap_or_default();
        percent_decode_str(name).decode_utf8_lossy().into_owned()
    }

    /// With the query, and without the credentials.
    pub fn request_target(&self) -> String {
        let rest = &self.0[Position::BeforeHost..Position::AfterQuery];
        format!("{}://{rest}", self.0.scheme())
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Where a redirect leads. Credentials go along only within the same server.
    pub fn follow(&self, location: &str) -> Result<Self> {
        let mut next = Self::checked(self.0.join(location))?;
        if next.0.origin() == self.0.origin() && next.authorization().is_none() {
            // Both fail only for an address without a host.
            let _ = next.0.set_username(self.0.username());
            let _ = next.0.set_password(self.0.password());
        }
        Ok(next)
    }

    pub fn authorization(&self) -> Option<String> {
        let pair = format!(
            "{}:{}",
            self.0.username(),
            self.0.password().unwrap_or_default()
        );
        let decoded: Vec<u8> = percent_decode_str(&pair).collect();
        (pair != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(decoded)))
    }

    /// Never quotes the text, in which a secret could not be told from the rest.
    fn checked(parsed: Result<Url, url::ParseError>) -> Result<Self> {
        let url =
            parsed.map_err(|cause| Error::invalid(format!("the address is not valid: {cause}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::invalid(
                "the address must start with http:// or https://",
            ));
        }
        if url.as_str().len() > LONGEST {
            return Err(Error::invalid("the address is longer than 16 KiB"));
        }
        Ok(Self(url))
    }
}

impl FromStr for Link {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::checked(Url::parse(text))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = &self.0[Position::BeforeHost..Position::AfterPath];
        write!(f, "{}://{rest:.300}", self.0.scheme())
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(text: &str) -> Link {
        text.parse().unwrap()
    }

    #[test]
    fn secrets_are_not_displayed() {
        let link = link("https://me:secret@example.org:8443/a%20b.img?token=secret#secret");
        assert_eq!(format!("{link:?}"), "https://example.org:8443/a%20b.img");
        assert_eq!(link.file_name(), "a b.img");
    }

    #[test]
    fn a_host_has_one_spelling_however_it_is_disguised() {
        for (text, host) in [
            ("http://Example.ORG./", "example.org"),
            ("http://example.org@other.example/", "other.example"),
            ("http://other.example\\@example.org/", "other.example"),
            ("http://0x7f.1/", "127.0.0.1"),
            ("http://[::ffff:7f00:1]/", "127.0.0.1"),
        ] {
            assert_eq!(link(text).host(), host);
        }
    }

    #[test]
    fn credentials_follow_a_redirect_only_within_one_server() {
        let start = link("https://me:secret@example.org/a");
        let keeps = |to| start.follow(to).unwrap().authorization().is_some();
        assert!(keeps("/b") && keeps("https://example.org/b"));
        assert!(!keeps("http://example.org/b") && !keeps("//other.example/b"));
    }
}
