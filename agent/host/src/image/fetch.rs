//! HTTP requests that ask policy about every host and every address before they dial it.
//!
//! A worker speaks HTTP and TLS, on one connection that it is given. It cannot make another.

use std::cell::Cell;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use nix::sys::socket::SockaddrStorage;
use pvehatch_image::{Checksum, Preview};
use pvehatch_model::error::{Error, Reason, Result};
use pvehatch_model::image::Link;
use pvehatch_policy::Caller;
use pvehatch_policy::download::{Destination, admit};
use pvehatch_worker::Job;
use pvehatch_worker::http::{Head, Request, USER_AGENT, broken, failure};
use ureq::http::StatusCode;

use super::{ImageSettings, dial};
use crate::Host;
use crate::webhook::system_roots;
use crate::worker::Worker;

const MOST_REDIRECTS: usize = 10;
/// For a request whose answer is small, however slowly the server drips it.
const SHORT_REQUEST_TIME: Duration = Duration::from_secs(120);
const DOCUMENT_TIME: Duration = Duration::from_secs(10);
/// A call that waits holds its locks, and keeps the agent from stopping.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
pub(super) const RETRY_PAUSES: [Duration; 4] = [
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(3),
];

/// Makes requests for one caller.
pub struct Fetcher<'a> {
    pub host: &'a Host,
    pub settings: &'a ImageSettings,
    pub caller: &'a Caller,
    /// Takes any certificate.
    pub insecure: bool,
    /// Until when a server has asked to be left alone.
    pub not_before: Cell<Option<Instant>>,
}

/// One request for a file.
pub(super) struct Get<'a> {
    pub is_head: bool,
    pub link: &'a Link,
    pub headers: Vec<(&'static str, String)>,
    pub time_limit: Option<Duration>,
    /// Whether a checksum will expose tampering, which makes a redirect to plain http harmless.
    pub is_guarded: bool,
}

pub(super) struct Response {
    pub head: Head,
    /// It has the body.
    pub worker: Worker,
}

impl Fetcher<'_> {
    /// Reads only the start of a file, to tell its format.
    pub fn preview(&self, link: &Link, is_guarded: bool) -> Result<Preview> {
        self.briefly(link, false, is_guarded, |mut response| {
            response.worker.ask(&Job::Preview, &[], &[])
        })
    }

    /// The checksum that a checksum file gives for `file_name`.
    pub fn checksum(&self, link: &Link, file_name: &str) -> Result<Checksum> {
        let job = Job::Checksum {
            file_name: file_name.to_owned(),
        };
        let tagged: String = self.briefly(link, false, false, |mut response| {
            response.worker.ask(&job, &[], &[])
        })?;
        Checksum::tagged(&tagged).map_err(|cause| failure(link, cause))
    }

    /// A small file, whole, in one try and from that very address.
    pub fn document(&self, link: &Link, most_bytes: usize) -> Result<Vec<u8>> {
        let get = Get {
            is_head: false,
            link,
            headers: Vec::new(),
            time_limit: Some(DOCUMENT_TIME),
            is_guarded: false,
        };
        let Response { head, mut worker } = self.get_once(&get, link)?;
        if head.status != 200 {
            return Err(failure(
                link,
                format_args!("the server answered {}", head.status),
            ));
        }
        worker.tell(&Job::Body, &[], &[])?;
        let mut document = Vec::new();
        loop {
            let ((), block) = worker.hear()?;
            if block.is_empty() {
                return Ok(document);
            }
            document.extend(block);
            if document.len() > most_bytes {
                return Err(failure(
                    link,
                    format_args!("it is larger than {most_bytes} bytes"),
                ));
            }
        }
    }

    pub(super) fn briefly<T>(
        &self,
        link: &Link,
        is_head: bool,
        is_guarded: bool,
        read: impl Fn(Response) -> Result<T>,
    ) -> Result<T> {
        let get = Get {
            is_head,
            link,
            headers: Vec::new(),
            time_limit: Some(SHORT_REQUEST_TIME),
            is_guarded,
        };
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            match (self.get(&get).and_then(&read), pauses.next()) {
                (Err(error), Some(pause)) if is_passing(&error) => std::thread::sleep(pause),
                (result, _) => return result.map_err(lasting),
            }
        }
    }

    /// Follows redirects by itself, so that each one passes policy. Gives 200, or for a request
    /// with headers also 206 or 416.
    pub(super) fn get(&self, get: &Get<'_>) -> Result<Response> {
        if let Some(time) = self.not_before.take() {
            std::thread::sleep(time.saturating_duration_since(Instant::now()));
        }
        let mut link = get.link.clone();
        let failed = |cause: &dyn Display| failure(get.link, cause);
        for _ in 0..=MOST_REDIRECTS {
            let response = self
                .get_once(get, &link)
                .map_err(|error| match link == *get.link {
                    true => error,
                    false => error.hint(format!("{} redirects there", get.link)),
                })?;
            let status = StatusCode::from_u16(response.head.status).map_err(|it| failed(&it))?;
            let answer = format!("the server answered {status}");
            match status.as_u16() {
                200 => return Ok(response),
                206 | 416 if !get.headers.is_empty() => return Ok(response),
                301..=303 | 307 | 308 => {}
                408 | 425 | 429 | 500..=599 => {
                    let pause = response.head.retry_after.unwrap_or_default();
                    if pause > LONGEST_RETRY_AFTER {
                        let hint = format!("it asks to try again in {} seconds", pause.as_secs());
                        return Err(failure(&link, answer).hint(hint));
                    }
                    self.not_before.set(Some(Instant::now() + pause));
                    return Err(broken(&link, answer));
                }
                _ => return Err(failure(&link, answer)),
            }
            let location = response.head.location.ok_or_else(|| failed(&answer))?;
            let next = link
                .follow(&location)
                .map_err(|error| failed(&format_args!("it redirects, and {}", error.message())))?;
            if link.is_encrypted() && !next.is_encrypted() && !get.is_guarded {
                return Err(failed(&"it redirects from https to http")
                    .hint("that is followed only for an image whose checksum is given"));
            }
            link = next;
        }
        Err(failed(&format_args!(
            "it takes more than {MOST_REDIRECTS} redirects"
        )))
    }

    fn get_once(&self, get: &Get<'_>, link: &Link) -> Result<Response> {
        let name = link.host();
        admit(self.caller, &Destination::Host(&name))?;
        let proxy = self.proxy_for(&name)?;
        let addresses = match link.url().socket_addrs(|| None) {
            Ok(addresses) => self.allowed(&name, addresses, proxy.is_some())?,
            // Behind a proxy, the node may have no DNS for the outside.
            Err(_) if proxy.is_some() => Vec::new(),
            Err(cause) => return Err(broken(link, cause)),
        };
        let mut headers = get.headers.clone();
        headers.push(("user-agent", USER_AGENT.into()));
        headers.push(("accept", "*/*".into()));
        // A server that packs on the fly would change the checksum, and the meaning of a range.
        headers.push(("accept-encoding", "identity".into()));
        headers.extend(link.authorization().map(|value| ("authorization", value)));
        // Reading the node's certificates takes longer than a request on the LAN.
        let roots = || match link.is_encrypted() {
            true => system_roots().iter().map(hex::encode).collect(),
            false => Vec::new(),
        };
        let mut request = Request {
            address: link.request_target(),
            is_head: get.is_head,
            headers: Vec::from_iter(headers.into_iter().map(|(name, it)| (name.into(), it))),
            time_limit: get.time_limit,
            roots: (!self.insecure).then(roots),
            is_sent: false,
        };
        let socket = match &proxy {
            Some(proxy) => dial::through(proxy, link, &mut request)?,
            None => dial::directly(&addresses).map_err(|cause| broken(link, cause))?,
        };
        let mut worker = Worker::start(self.host, link)?;
        let head = worker.ask(&Job::Request(request), &[], &[socket.as_fd()])?;
        Ok(Response { head, worker })
    }

    /// The addresses that pass policy. A proxy picks its own, so then all of them must pass.
    fn allowed(&self, host: &str, all: Vec<SocketAddr>, need_all: bool) -> Result<Vec<SocketAddr>> {
        let own_networks = &self.own_networks()?;
        let (mut allowed, mut refusal) = (Vec::new(), None);
        for socket in all {
            let address = socket.ip();
            match admit(
                self.caller,
                &Destination::Address {
                    host,
                    address,
                    own_networks,
                },
            ) {
                Ok(()) => allowed.push(socket),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        match refusal {
            Some(error) if need_all || allowed.is_empty() => Err(error),
            _ => Ok(allowed),
        }
    }

    fn own_networks(&self) -> Result<Vec<IpNet>> {
        let ip = |socket: Option<SockaddrStorage>| -> Option<IpAddr> {
            let socket = socket?;
            let v4 = socket.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or_else(|| Some(socket.as_sockaddr_in6()?.ip().into()))
        };
        let interfaces = nix::ifaddrs::getifaddrs()
            .map_err(|error| Error::io("list the node's addresses", error))?;
        let attached = interfaces.filter_map(|interface| {
            let address = ip(interface.address)?;
            let network =
                ip(interface.netmask).and_then(|mask| IpNet::with_netmask(address, mask).ok());
            Some(network.unwrap_or(address.into()))
        });
        let members = self.host.members()?.nodes.into_values();
        let others = members.filter_map(|node| node.ip).map(IpNet::from);
        Ok(attached.chain(others).collect())
    }

    /// The proxy that Proxmox uses for its own downloads.
    fn proxy_for(&self, host: &str) -> Result<Option<Link>> {
        const PATH: &str = "/etc/pve/datacenter.cfg";
        let is_exempt = |domain: &String| {
            let domain = domain.trim_start_matches(['*', '.']).to_ascii_lowercase();
            let rest = host.strip_suffix(&domain);
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if self.settings.no_proxy.iter().any(is_exempt) {
            return Ok(None);
        }
        let config = self.host.read_text(PATH)?.unwrap_or_default();
        let setting = config
            .lines()
            .find_map(|line| line.strip_prefix("http_proxy:"));
        let proxy = |address: &str| {
            let proxy = address.starts_with("http://").then(|| address.parse().ok());
            let message = format!("http_proxy in {PATH} is not of the form http://HOST:PORT/");
            proxy
                .flatten()
                .ok_or(Error::new(Reason::PreconditionFailed, message))
        };
        setting.map(str::trim).map(proxy).transpose()
    }
}

pub(super) fn is_passing(error: &Error) -> bool {
    error.reason() == Reason::TimedOut
}

/// A passing failure that has outlasted its retries.
pub(super) fn lasting(error: Error) -> Error {
    if !is_passing(&error) {
        return error;
    }
    let mut wire = pvehatch_proto::v1::Error::from(error);
    wire.set_reason(Reason::DownloadFailed);
    wire.into()
}
