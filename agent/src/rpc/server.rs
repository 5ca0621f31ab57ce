//! Accepts connections: TLS 1.3, then HTTP/2, within the limits on both.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use pvehatch_host::limits::Limit;
use pvehatch_model::error::{Error, Reason, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::Api;
use super::gate::{Gate, Peer};
use crate::engine::Agent;
use crate::trust::{Clients, Presented, Tls};

/// How long a connection may stay without being an enrolled client's.
const ANONYMOUS_TIME: Duration = Duration::from_secs(30);

/// For the last responses to leave, once the work behind them has ended.
const TIME_TO_FLUSH: Duration = Duration::from_secs(2);

/// Serves until `Agent::stopping`, and then until every call that has begun has ended.
pub async fn serve(agent: Arc<Agent>, tls: Arc<Tls>, listener: TcpListener) -> Result<()> {
    let api = Api::new(agent.clone());
    let gate = Gate {
        routes: super::routes(&api)?,
        api: api.clone(),
        tls,
    };
    let permits = Limit::new("connections", agent.settings.limits.connections);
    let (connections, mut strangers) = (TaskTracker::new(), Strangers::default());
    while let Some(accepted) = agent.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                let stranger = strangers.add(agent.settings.limits.anonymous_connections);
                connections.spawn(connection(
                    gate.clone(),
                    permits.clone(),
                    stranger,
                    stream,
                    address,
                ));
            }
            // Out of descriptors, most likely: trying again at once would spin.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    api.tasks.close();
    connections.close();
    api.tasks.wait().await;
    let _ = timeout(TIME_TO_FLUSH, connections.wait()).await;
    api.tasks.wait().await;
    Ok(())
}

/// The connections that have not shown a good certificate. When there are too many, the oldest
/// goes: refusing the newest would let anyone keep clients out with idle connections.
#[derive(Default)]
struct Strangers(VecDeque<CancellationToken>);

impl Strangers {
    /// The token is cancelled to drop the connection, and by the connection when it leaves the list.
    fn add(&mut self, most: usize) -> CancellationToken {
        self.0.retain(|token| !token.is_cancelled());
        if self.0.len() >= most
            && let Some(oldest) = self.0.pop_front()
        {
            oldest.cancel();
        }
        let token = CancellationToken::new();
        self.0.push_back(token.clone());
        token
    }
}

async fn connection(
    gate: Gate,
    permits: Limit,
    stranger: CancellationToken,
    stream: TcpStream,
    address: SocketAddr,
) {
    let listed = stranger.clone().drop_guard();
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let limit = gate.api.agent.settings.limits.handshake_time;
    let greeted = stranger
        .run_until_cancelled(timeout(limit, handshake(&gate, stream, address)))
        .await;
    let Some(Ok(Some((stream, peer, enrolled)))) = greeted else {
        return;
    };
    match enrolled.then(|| permits.take()).transpose() {
        Ok(Some(_permit)) => {
            drop(listed);
            speak(gate, peer, stream, roomy(), None).await;
        }
        other => {
            let speaking = speak(gate, peer, stream, cramped(), other.err());
            stranger
                .run_until_cancelled(timeout(ANONYMOUS_TIME, speaking))
                .await;
        }
    }
}

/// Also tells whether the peer is a client in good standing.
async fn handshake(
    gate: &Gate,
    stream: TcpStream,
    address: SocketAddr,
) -> Option<(TlsStream<TcpStream>, Peer, bool)> {
    let (agent, tls) = (gate.api.agent.clone(), gate.tls.clone());
    let node = gate
        .api
        .briefly(move || tls.current(&agent.host, &agent.settings))
        .await
        .ok()?;
    stream.set_nodelay(true).ok()?;
    let mut peer = Peer {
        address,
        certificate: None,
    };
    let accepted = TlsAcceptor::from(node.config.clone()).accept(stream).await;
    let stream = accepted
        .inspect_err(|error| record_bad_certificate(&peer, error))
        .ok()?;
    peer.certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| Presented::parse(chain.first()?));
    let Some(presented) = peer.certificate.clone() else {
        return Some((stream, peer, false));
    };
    let agent = gate.api.agent.clone();
    let standing = gate
        .api
        .briefly(move || Clients::of(&agent.host).authenticate(&presented))
        .await;
    // A restart of pve-cluster says nothing against the client.
    Some((
        stream,
        peer,
        standing
            .err()
            .is_none_or(|error| error.reason() == Reason::Unavailable),
    ))
}

fn record_bad_certificate(peer: &Peer, error: &std::io::Error) {
    if let Some(cause @ rustls::Error::InvalidCertificate(_)) =
        error.get_ref().and_then(|inner| inner.downcast_ref())
    {
        let error = Error::new(Reason::NotEnrolled, cause.to_string());
        peer.actor("handshake").record_error(error.wire());
    }
}

/// Answers every request with `refusal`, if there is one.
async fn speak(
    gate: Gate,
    peer: Peer,
    stream: TlsStream<TcpStream>,
    http: http2::Builder<TokioExecutor>,
    refusal: Option<Error>,
) {
    let stopping = gate.api.agent.stopping.clone();
    let service = service_fn(move |request| {
        let (gate, peer, refusal) = (gate.clone(), peer.clone(), refusal.clone());
        async move {
            Ok::<_, Infallible>(match refusal {
                Some(refusal) => Status::from(refusal).into_http(),
                None => gate.handle(peer, request).await,
            })
        }
    });
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if stopping
        .run_until_cancelled(&mut connection)
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Windows that keep an upload flowing, and pings that find a client that has vanished.
fn roomy() -> http2::Builder<TokioExecutor> {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .keep_alive_timeout(Duration::from_secs(30))
        .max_concurrent_streams(128)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(1 << 20);
    http
}

/// Enough to enrol, or to be told why not.
fn cramped() -> http2::Builder<TokioExecutor> {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(4)
        .initial_stream_window_size(64 << 10)
        .initial_connection_window_size(64 << 10);
    http
}
