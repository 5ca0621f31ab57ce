//! Accepts connections: TLS 1.3, then HTTP/2, within the limits on both.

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
use super::revocation::Enrolled;
use crate::engine::Agent;
use crate::strangers::{Strangers, UNKNOWN};
use crate::trust::{Clients, Presented, Tls, copies};

/// How long a connection may stay without being an enrolled client's.
const ANONYMOUS_TIME: Duration = Duration::from_secs(30);

/// For a revoked client's calls to be told why, before its connection is closed.
const TIME_TO_TELL: Duration = Duration::from_secs(5);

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
    let enrolled = Enrolled::default();
    tokio::spawn(enrolled.clone().recheck(gate.clone()));
    while let Some(accepted) = agent.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                let stranger =
                    strangers.add(address.ip(), agent.settings.limits.anonymous_connections);
                connections.spawn(connection(
                    gate.clone(),
                    permits.clone(),
                    enrolled.clone(),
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

async fn connection(
    gate: Gate,
    permits: Limit,
    enrolled: Enrolled,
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
    let Some(Ok(Some((stream, peer, is_enrolled)))) = greeted else {
        return;
    };
    match is_enrolled.then(|| permits.take(peer.client())).transpose() {
        Ok(Some(_permit)) => {
            drop(listed);
            enrolled.add(&peer);
            let revoked = peer.connection.revoked.clone();
            tokio::select! {
                () = speak(gate, peer, stream, roomy(), None) => {}
                () = async { revoked.cancelled().await; sleep(TIME_TO_TELL).await } => {}
            }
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
        .briefly(UNKNOWN, move || tls.current(&agent.host, &agent.settings))
        .await
        .ok()?;
    stream.set_nodelay(true).ok()?;
    let mut peer = Peer {
        address,
        certificate: None,
        connection: Arc::default(),
        standing: None,
    };
    let accepted = TlsAcceptor::from(node.config.clone()).accept(stream).await;
    let stream = accepted
        .inspect_err(|error| record_bad_certificate(&gate.api.agent, &peer, error))
        .ok()?;
    peer.certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| Presented::parse(chain.first()?));
    let Some(presented) = peer.certificate.clone() else {
        return Some((stream, peer, false));
    };
    let (own, mut greeted) = (gate.clone(), peer.clone());
    let look_up = move || {
        let agent = &own.api.agent;
        let standing = Arc::new(Clients::of(&agent.host).authenticate(&presented)?);
        greeted.standing = Some(standing.clone());
        let (actor, is_due) = (greeted.actor("handshake"), own.should_renew(&greeted));
        copies::look_for_copy(agent, &actor, &presented, &standing, is_due);
        Ok(standing)
    };
    let standing = gate.api.briefly(peer.client(), look_up).await;
    // A restart of pve-cluster says nothing against the client.
    let is_enrolled =
        (standing.as_ref().err()).is_none_or(|error| error.reason() == Reason::Unavailable);
    peer.standing = standing.ok();
    Some((stream, peer, is_enrolled))
}

fn record_bad_certificate(agent: &Agent, peer: &Peer, error: &std::io::Error) {
    if let Some(cause @ rustls::Error::InvalidCertificate(_)) =
        error.get_ref().and_then(|inner| inner.downcast_ref())
    {
        let error = Error::new(Reason::NotEnrolled, cause.to_string());
        agent.refusals.record(&peer.actor("handshake"), &error);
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
