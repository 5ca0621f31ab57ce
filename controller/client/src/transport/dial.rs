//! Reaches the first of several addresses that answers.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pvehatch_proto::v1::ErrorReason;
use pvehatch_proto::{DEFAULT_PORT, NODE_TLS_NAME};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::tls;
use crate::{Error, Result};

/// How long an address has for its TCP and TLS handshakes.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// How long an address is given before the next one is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub(crate) struct Target {
    /// The node that is expected there. An invite does not say.
    pub node: Option<String>,
    pub address: String,
    /// Accept that node alone, and not any of the cluster's.
    pub verify_name: bool,
}

pub(crate) struct Dialled {
    pub stream: TlsStream<TcpStream>,
    pub address: String,
    /// The name in the node's certificate.
    pub node: String,
    pub cluster: Option<String>,
}

/// Tries the targets in order, without waiting for a silent one to time out.
pub(crate) async fn dial(
    targets: Vec<Target>,
    config: Arc<ClientConfig>,
    patience: Duration,
) -> Result<Dialled> {
    let mut waiting = targets.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        attempts.extend(
            waiting
                .next()
                .map(|target| attempt(target, Arc::clone(&config), patience)),
        );
        tokio::select! {
            finished = attempts.next() => match finished {
                Some(Ok(dialled)) => return Ok(dialled),
                Some(Err(failure)) => failures.push(failure),
                None => return Err(unreachable(&failures)),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

async fn attempt(
    target: Target,
    config: Arc<ClientConfig>,
    patience: Duration,
) -> Result<Dialled, (Target, io::Error)> {
    let handshake = async {
        let name = match target.node.as_ref().filter(|_| target.verify_name) {
            Some(node) => format!("{node}.{NODE_TLS_NAME}"),
            None => NODE_TLS_NAME.to_owned(),
        };
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let tcp = TcpStream::connect(with_port(&target.address)).await?;
        tcp.set_nodelay(true)?;
        let stream = TlsConnector::from(config).connect(name, tcp).await?;
        let (node, cluster) = tls::names(stream.get_ref().1)
            .ok_or_else(|| io::Error::other("its certificate names no node"))?;
        Ok(Dialled {
            stream,
            address: target.address.clone(),
            node,
            cluster,
        })
    };
    let silent = |_| {
        Err(io::Error::other(format!(
            "no answer in {} s",
            patience.as_secs()
        )))
    };
    timeout(patience, handshake)
        .await
        .unwrap_or_else(silent)
        .map_err(|error| (target, error))
}

/// `HOST:PORT`, with the default port if none is given.
pub(crate) fn with_port(address: &str) -> String {
    let address = address.trim();
    if address.parse::<Ipv6Addr>().is_ok() {
        format!("[{address}]:{DEFAULT_PORT}")
    } else if address.contains(':') && !address.ends_with(']') {
        address.to_owned()
    } else {
        format!("{address}:{DEFAULT_PORT}")
    }
}

fn certificate_error(error: &io::Error) -> Option<&CertificateError> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(error) => Some(error),
        _ => None,
    }
}

fn is_foreign(error: &io::Error) -> bool {
    matches!(
        certificate_error(error),
        Some(CertificateError::UnknownIssuer | CertificateError::BadSignature)
    )
}

fn cause(error: &io::Error) -> String {
    use CertificateError as C;
    match certificate_error(error) {
        _ if is_foreign(error) => {
            "its certificate is not from the CA that this client trusts".to_owned()
        }
        Some(C::NotValidForName | C::NotValidForNameContext { .. }) => {
            "something else than that node answers there".to_owned()
        }
        Some(C::Expired | C::ExpiredContext { .. }) => {
            "its certificate has expired; check both clocks".to_owned()
        }
        Some(C::NotValidYet | C::NotValidYetContext { .. }) => {
            "its certificate is not valid yet; check both clocks".to_owned()
        }
        _ => crate::root_cause(error),
    }
}

fn unreachable(failures: &[(Target, io::Error)]) -> Error {
    let nodes: BTreeSet<&str> = failures
        .iter()
        .filter_map(|(target, _)| target.node.as_deref())
        .collect();
    let only = nodes.first().filter(|_| nodes.len() == 1);
    let subject = only.map_or("any node".to_owned(), |node| format!("node {node}"));
    let foreign = !failures.is_empty() && failures.iter().all(|(_, error)| is_foreign(error));
    let reason = if foreign {
        ErrorReason::NotEnrolled
    } else {
        ErrorReason::Unavailable
    };
    let mut error = match failures {
        [(target, error)] => Error::new(
            reason,
            format!(
                "cannot reach {subject} at {}: {}",
                target.address,
                cause(error)
            ),
        ),
        _ => failures.iter().fold(
            Error::new(reason, format!("cannot reach {subject}")),
            |all, (target, error)| {
                let node = target
                    .node
                    .as_ref()
                    .map(|node| format!("{node} at "))
                    .unwrap_or_default();
                all.hint(format!("{node}{}: {}", target.address, cause(error)))
            },
        ),
    };
    if let Some(node) = only {
        error = error.on(node);
    }
    error.hint(if foreign {
        "if the node was reinstalled or has joined another cluster, join again with a new invite"
    } else {
        "check that the node is up, that pvehatchd runs there, and that no firewall closes the port"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_without_a_port_gets_the_default_one() {
        for (given, full) in [
            ("pve1", "pve1:8016"),
            ("192.0.2.1:1", "192.0.2.1:1"),
            ("2001:db8::1", "[2001:db8::1]:8016"),
            ("[2001:db8::1]", "[2001:db8::1]:8016"),
            (" [2001:db8::1]:1 ", "[2001:db8::1]:1"),
        ] {
            assert_eq!(with_port(given), full);
        }
    }

    #[tokio::test]
    async fn a_silent_address_does_not_hold_up_the_next() {
        let listen = || tokio::net::TcpListener::bind("127.0.0.1:0");
        let (silent, next) = (listen().await.unwrap(), listen().await.unwrap());
        let targets = [&silent, &next].map(|listener| Target {
            node: None,
            address: listener.local_addr().unwrap().to_string(),
            verify_name: false,
        });
        let dialling = dial(
            targets.into(),
            tls::invited(&[0; 32]).unwrap(),
            Duration::from_secs(20),
        );
        let first_ends = async {
            let (mut stream, _) = silent.accept().await.unwrap();
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        tokio::select! {
            biased;
            _ = dialling => panic!("no address was to answer"),
            _ = first_ends => panic!("the second address waited for the first to time out"),
            accepted = next.accept() => assert!(accepted.is_ok()),
        }
    }
}
