//! One HTTP request, over a connection that the agent has made and judged.

mod socket;

use std::fmt::Display;
use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use pvehatch_image::{Checksum, Preview};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::image::Link;
use serde::{Deserialize, Serialize};
use ureq::config::Config;
use ureq::http::HeaderMap;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};
use ureq::unversioned::transport::{Connector, RustlsConnector};
use ureq::{Agent, BodyReader};

use self::socket::{Given, NoLookup};
use crate::image::rejection;
use crate::{BLOCK, Channel};

pub const USER_AGENT: &str = concat!("pvehatch/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_TIME: Duration = Duration::from_secs(20);
const SILENCE: Duration = Duration::from_secs(60);
const MAX_CHECKSUM_FILE: u64 = 4 << 20;

/// Has no `Debug`, because the address and the headers can be secrets.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub address: String,
    pub is_head: bool,
    pub headers: Vec<(String, String)>,
    pub time_limit: Option<Duration>,
    /// The certificates to trust, as DER in hex. `None` takes any.
    pub roots: Option<Vec<String>>,
    /// The agent has sent it to a proxy already, and only the answer is left to read.
    pub is_sent: bool,
}

/// What the agent needs of a response's headers.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
    /// Changes when the file's bytes do.
    pub version: Option<String>,
    pub length: Option<u64>,
    /// What Content-Range says the body is, and of how many bytes.
    pub range: (Option<Range<u64>>, Option<u64>),
    pub suggested_name: Option<String>,
    pub media_type: Option<String>,
}

impl Request {
    pub(crate) fn send(self, socket: TcpStream) -> Result<(Head, Body)> {
        let link: Link = self.address.parse()?;
        let roots =
            (self.roots.as_ref()).map(|all| Vec::from_iter(all.iter().flat_map(hex::decode)));
        let config = Config::builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIME))
            .timeout_per_read(Some(SILENCE))
            .timeout_global(self.time_limit)
            .tls_config(tls(roots.as_deref()))
            .build();
        let given = Given {
            socket: Arc::new(socket),
            is_sent: self.is_sent,
        };
        let agent = Agent::with_parts(config, given.chain(RustlsConnector::default()), NoLookup);
        let mut request = match self.is_head {
            true => agent.head(link.request_target()),
            false => agent.get(link.request_target()),
        };
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = request.call().map_err(|error| match error {
            // Their text may quote the address.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                failure(&link, "the address is not valid")
            }
            ureq::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => {
                failure(&link, cause)
            }
            ureq::Error::Io(cause) => broken(&link, cause),
            ureq::Error::Timeout(_) | ureq::Error::ConnectionFailed => broken(&link, error),
            _ => failure(&link, error),
        })?;
        let (parts, body) = response.into_parts();
        let length = match self.is_head {
            true => header(&parts.headers, "content-length").and_then(|it| it.parse().ok()),
            false => body.content_length(),
        };
        let body = Body {
            link,
            reader: body.into_reader(),
            broke: None,
        };
        Ok((
            Head::of(parts.status.as_u16(), length, &parts.headers),
            body,
        ))
    }
}

impl Head {
    fn of(status: u16, length: Option<u64>, headers: &HeaderMap) -> Self {
        let text = |name| str::from_utf8(headers.get(name)?.as_bytes()).ok();
        // A weak ETag promises only the same meaning, not the same bytes.
        let etag = header(headers, "etag").filter(|etag| !etag.starts_with("W/"));
        let media_type = text("content-type").and_then(|it| it.split(';').next());
        let suggested_name = text("content-disposition").and_then(suggested_name);
        Self {
            status,
            location: header(headers, "location").map(str::to_owned),
            retry_after: retry_after(headers),
            version: (etag.or(header(headers, "last-modified"))).map(str::to_owned),
            length,
            range: range_of(headers),
            suggested_name: suggested_name.map(str::to_owned),
            media_type: media_type.map(str::to_owned),
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Seconds, or a date. That is by the server's clock, which may differ from the node's.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = header(headers, "retry-after")?.trim();
    let date = |text: &str| Some(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let now = header(headers, "date").and_then(date);
        let now = now.unwrap_or_else(jiff::Timestamp::now);
        date(text)?.duration_since(now).try_into().ok()
    })
}

/// From `bytes FIRST-LAST/SIZE`. Either may be `*`.
fn range_of(headers: &HeaderMap) -> (Option<Range<u64>>, Option<u64>) {
    let range = header(headers, "content-range").and_then(|it| it.strip_prefix("bytes "));
    let (part, size) = range.and_then(|it| it.split_once('/')).unwrap_or_default();
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let part = part
        .split_once('-')
        .and_then(|(first, last)| Some(number(first)?..number(last)?.checked_add(1)?));
    (part, number(size))
}

fn suggested_name(disposition: &str) -> Option<&str> {
    let (_, value) = disposition.split_once("filename=")?;
    match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(';').next(),
    }
}

pub(crate) struct Body {
    link: Link,
    reader: BodyReader<'static>,
    /// Why a read failed, which a decoder on top would blame on the file.
    broke: Option<String>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader
            .read(buffer)
            .inspect_err(|error| self.broke = Some(error.to_string()))
    }
}

impl Body {
    pub fn pass_on(mut self, channel: &Channel) -> Result<()> {
        let mut block = vec![0; BLOCK];
        loop {
            let read = self.read(&mut block);
            let read = read.map_err(|cause| broken(&self.link, cause))?;
            channel.answer(&(), &block[..read])?;
            if read == 0 {
                return Ok(());
            }
        }
    }

    pub fn preview(mut self) -> Result<Preview> {
        let preview = pvehatch_image::preview_stream(&mut self);
        match self.broke {
            Some(cause) => Err(broken(&self.link, cause)),
            None => preview.map_err(|error| rejection(&self.link, error)),
        }
    }

    pub fn checksum(self, file_name: &str) -> Result<Checksum> {
        let (link, mut bytes) = (self.link, Vec::new());
        let read = self
            .reader
            .take(MAX_CHECKSUM_FILE + 1)
            .read_to_end(&mut bytes);
        read.map_err(|cause| broken(&link, cause))?;
        let unusable = |cause: &dyn Display| {
            Error::invalid(format!("cannot use checksum file {link}: {cause}"))
        };
        if bytes.len() as u64 > MAX_CHECKSUM_FILE {
            let message = format!("checksum file {link} is larger than the limit of 4 MiB");
            return Err(Error::new(Reason::LimitExceeded, message));
        }
        let text = pvehatch_proto::text::decode(&bytes).map_err(|cause| unusable(&cause))?;
        Checksum::find(&text, &link.file_name(), file_name).map_err(|cause| unusable(&cause))
    }
}

pub fn failure(link: &Link, cause: impl Display) -> Error {
    let message = format!("cannot download {link}: {cause}");
    Error::new(Reason::DownloadFailed, message)
}

/// A failure that may pass, and is worth another try.
pub fn broken(link: &Link, cause: impl Display) -> Error {
    Error::new(Reason::TimedOut, format!("cannot download {link}: {cause}"))
}

/// Trusts these certificates in DER or, without any list, every server.
pub fn tls(roots: Option<&[Vec<u8>]>) -> TlsConfig {
    let certificates = roots.into_iter().flatten();
    let certificates = Vec::from_iter(certificates.map(|it| Certificate::from_der(it).to_owned()));
    TlsConfig::builder()
        .provider(TlsProvider::Rustls)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&certificates))
        .disable_verification(roots.is_none())
        .build()
}
