//! A gRPC connection to one node.

mod dial;
mod silence;
mod stream;
pub(crate) mod tls;
mod version;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use hyper_util::rt::TokioIo;
use pvehatch_proto::v1::ErrorReason;
use pvehatch_proto::{NODE_TLS_NAME, RENEW_HEADER};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Endpoint;

pub(crate) use self::dial::{PATIENCE, Target, dial, with_port};
use self::silence::PING_INTERVAL;
use self::stream::Stream;
use crate::error::root_cause;
use crate::{Error, Result};

/// Never reached: [`silence`] decides how long an answer may take.
const PING_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// A connection to one node. Clones share it. Make calls on it with [`stub!`](crate::stub).
#[derive(Debug, Clone)]
pub struct Connection(Channel);

/// What the generated gRPC clients send their requests through.
#[derive(Debug, Clone)]
pub struct Channel {
    inner: tonic::transport::Channel,
    peer: Arc<Peer>,
}

#[derive(Debug, Default)]
struct Peer {
    name: String,
    address: String,
    broken: AtomicBool,
    refused: AtomicBool,
    wants_renewal: AtomicBool,
    /// Its agent is known to have this program's version.
    is_current: AtomicBool,
    watching_waits: tokio::sync::Mutex<()>,
}

impl Connection {
    /// Starts HTTP/2 on a stream. If that ends, the next call dials the same node again.
    pub(crate) async fn start(
        dialled: dial::Dialled,
        name: String,
        config: Arc<rustls::ClientConfig>,
    ) -> Result<Self> {
        let target = Target {
            node: Some(name.clone()),
            address: dialled.address.clone(),
            verify_name: true,
        };
        let peer = Arc::new(Peer {
            name,
            address: dialled.address,
            ..Peer::default()
        });
        let (mut first, dialled_peer) = (Some(dialled.stream), Arc::clone(&peer));
        let connector = tower::service_fn(move |_| {
            let (first, target, config) = (first.take(), target.clone(), Arc::clone(&config));
            let peer = Arc::clone(&dialled_peer);
            async move {
                let stream = match first {
                    Some(stream) => stream,
                    None => dial(vec![target], config, PATIENCE).await?.stream,
                };
                Ok::<_, Error>(TokioIo::new(Stream::new(stream, peer)))
            }
        });
        let connect = async {
            // The scheme keeps tonic from adding TLS of its own; the connector has done that.
            Endpoint::from_shared(format!("http://{NODE_TLS_NAME}"))?
                .user_agent(concat!("pvehatch/", env!("CARGO_PKG_VERSION")))?
                .max_frame_size(MAX_FRAME_BYTES)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .keep_alive_while_idle(true)
                .connect_with_connector(connector)
                .await
        };
        let inner = connect.await.map_err(|error| peer.failure(&error))?;
        Ok(Self(Channel { inner, peer }))
    }

    /// The node's name, from its certificate.
    pub fn name(&self) -> &str {
        &self.0.peer.name
    }

    /// The address that the node was reached at.
    pub fn address(&self) -> &str {
        &self.0.peer.address
    }

    pub fn channel(&self) -> Channel {
        self.0.clone()
    }

    /// Held by the one call that follows the waits of all, so that they cost only one stream.
    pub(crate) fn watching_waits(&self) -> &tokio::sync::Mutex<()> {
        &self.0.peer.watching_waits
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.0.peer.broken.load(Ordering::Relaxed)
    }

    pub(crate) fn wants_renewal(&self) -> bool {
        self.0.peer.wants_renewal.load(Ordering::Relaxed)
    }
}

impl Peer {
    fn failure(&self, error: &tonic::transport::Error) -> Error {
        self.broken.store(true, Ordering::Relaxed);
        let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
            error.source()
        });
        if let Some(redial) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            return redial.clone();
        }
        let name = &self.name;
        let error = if self.refused.load(Ordering::Relaxed) {
            let message = format!("node {name} does not accept this client's certificate");
            Error::new(ErrorReason::NotEnrolled, message)
                .hint("it may have expired, or its CA may have been retired or replaced")
                .hint("check both clocks, or join again with a new invite")
        } else {
            let cause = root_cause(error);
            let message = format!("the connection to node {name} was lost: {cause}");
            Error::new(ErrorReason::Unavailable, message)
        };
        error.on(&self.name)
    }
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    // The generated clients drop the details of an error from here, so `call` does the waiting.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let channel = self.clone();
        async move {
            let path = request.uri().path().to_owned();
            let request = version::require_fields(&channel, request).await?;
            let Self { mut inner, peer } = channel.clone();
            let failed = |error| Status::from(peer.failure(&error).details().clone());
            future::poll_fn(|context| inner.poll_ready(context))
                .await
                .map_err(failed)?;
            let response = inner.call(request).await.map_err(failed)?;
            if response.headers().contains_key(RENEW_HEADER) {
                peer.wants_renewal.store(true, Ordering::Relaxed);
            }
            version::require_call(&channel, &path, response.headers()).await?;
            Ok(response)
        }
        .boxed()
    }
}
