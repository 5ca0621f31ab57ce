//! Says what a node's agent is too old for.

use std::sync::atomic::Ordering;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use pvehatch_proto::newer_fields;
use pvehatch_proto::v1::ErrorReason;
use tonic::body::Body;
use tonic::{Code, Status};

use super::{Channel, Connection};
use crate::cluster::get_status;
use crate::{Error, Result};

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Before each gRPC message: a flag and the length.
const PREFIX_BYTES: usize = 5;

/// Keeps a request from an agent that would drop some of its fields, such as an image's checksum.
pub(super) async fn require_fields(
    channel: &Channel,
    request: http::Request<Body>,
) -> Result<http::Request<Body>, Status> {
    if channel.peer.is_current.load(Ordering::Relaxed) {
        return Ok(request);
    }
    // A stream's settings are in its first message, and tonic never splits one over frames.
    let (head, mut body) = request.into_parts();
    let first = body.frame().await.transpose()?;
    let message = first.as_ref().and_then(|it| first_message(it.data_ref()?));
    let newer = newer_fields(head.uri.path(), message.unwrap_or_default());
    if !newer.is_empty() {
        let version = agent_version(channel).await.map_err(to_status)?;
        if let Some(fields) = newer.get(version.as_str()) {
            let noun = if fields.len() == 1 { "" } else { "s" };
            let names = Vec::from_iter(fields.iter().map(|name| format!("{name:?}")));
            let what = format!("the setting{noun} {}", names.join(", "));
            return Err(too_old(channel, Some(&version), &what));
        }
    }
    let frames = stream::iter(first.map(Ok)).chain(BodyStream::new(body));
    let body = Body::new(StreamBody::new(frames));
    Ok(http::Request::from_parts(head, body))
}

/// Names the call if these headers of a response say that the agent does not have it.
pub(super) async fn require_call(
    channel: &Channel,
    path: &str,
    headers: &http::HeaderMap,
) -> Result<(), Status> {
    let call = path.rsplit('/').next().unwrap_or(path);
    let code = Status::from_header_map(headers)
        .filter(|status| status.details().is_empty())
        .map(|status| status.code());
    if code != Some(Code::Unimplemented) || call == "GetStatus" {
        return Ok(());
    }
    // A caller without a certificate is not told the version.
    let version = agent_version(channel).await.ok();
    let what = format!("the call {call}");
    Err(too_old(channel, version.as_deref(), &what))
}

fn first_message(frame: &[u8]) -> Option<&[u8]> {
    let ([_, length @ ..], rest) = frame.split_first_chunk::<PREFIX_BYTES>()?;
    rest.get(..u32::from_be_bytes(*length).try_into().ok()?)
}

async fn agent_version(channel: &Channel) -> Result<String> {
    let version = get_status(Connection(channel.clone())).await?.agent_version;
    let is_current = &channel.peer.is_current;
    is_current.store(version == OWN_VERSION, Ordering::Relaxed);
    Ok(version)
}

fn too_old(channel: &Channel, version: Option<&str>, what: &str) -> Status {
    let node = &channel.peer.name;
    let agent = version.map_or("an older agent".into(), |it| format!("the agent {it}"));
    let message = format!("node {node} runs {agent}, which lacks {what}");
    let hint = format!("upgrade the package pvehatch-agent there to {OWN_VERSION}");
    to_status(Error::new(ErrorReason::Unsupported, message).hint(hint))
}

fn to_status(error: Error) -> Status {
    error.details().clone().into()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::{Arc, Mutex};

    use prost::Message;
    use pvehatch_proto::v1::image_service_client::ImageServiceClient;
    use pvehatch_proto::v1::{GetStatusResponse, QueryUrlRequest, RemoveImageRequest};
    use tonic::transport::server::TcpIncoming;
    use tonic::transport::{Endpoint, Server};

    use super::*;
    use crate::transport::Peer;

    type Calls = Arc<Mutex<Vec<String>>>;

    /// An agent that tells its version and has no other call, and the calls that have reached it.
    fn agent(version: &'static str) -> (ImageServiceClient<Channel>, Calls) {
        let calls = Calls::default();
        let heard = calls.clone();
        let serve = tower::service_fn(move |request: http::Request<Body>| {
            let call = request.uri().path().rsplit('/').next().unwrap();
            heard.lock().unwrap().push(call.to_owned());
            let status = GetStatusResponse {
                agent_version: version.into(),
                ..GetStatusResponse::default()
            };
            let mut message = vec![0, 0, 0, 0, status.encoded_len() as u8];
            status.encode(&mut message).unwrap();
            let mut trailers = http::HeaderMap::new();
            Status::ok("").add_header(&mut trailers).unwrap();
            let body = http_body_util::Full::new(bytes::Bytes::from(message))
                .with_trailers(std::future::ready(Some(Ok(trailers))));
            std::future::ready(Ok::<_, Infallible>(match call {
                "GetStatus" => http::Response::new(Body::new(body)),
                _ => Status::unimplemented("").into_http(),
            }))
        });
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        tokio::spawn(Server::builder().serve_with_incoming(serve, incoming));
        let channel = Channel {
            inner: Endpoint::from_shared(url).unwrap().connect_lazy(),
            peer: Arc::new(Peer {
                name: "pve1".into(),
                ..Peer::default()
            }),
        };
        (ImageServiceClient::new(channel), calls)
    }

    fn removal(force: bool) -> RemoveImageRequest {
        RemoveImageRequest {
            force,
            ..RemoveImageRequest::default()
        }
    }

    #[tokio::test]
    async fn a_request_with_a_newer_field_never_reaches_an_old_agent() {
        let (mut agent, calls) = agent("0.1.0");
        let error = Error::from(agent.remove_image(removal(true)).await.unwrap_err());
        assert_eq!(
            (error.reason(), error.message()),
            (
                ErrorReason::Unsupported,
                r#"node pve1 runs the agent 0.1.0, which lacks the setting "force""#
            )
        );
        assert_eq!(*calls.lock().unwrap(), ["GetStatus"]);
    }

    #[tokio::test]
    async fn only_a_newer_field_makes_the_client_ask_first() {
        for (version, force, first) in [
            ("0.1.0", false, &["RemoveImage"][..]),
            (OWN_VERSION, true, &["GetStatus", "RemoveImage"]),
        ] {
            let (mut agent, calls) = agent(version);
            agent.remove_image(removal(force)).await.unwrap_err();
            assert_eq!(calls.lock().unwrap()[..first.len()], *first);
        }
    }

    #[tokio::test]
    async fn a_missing_call_is_named_with_the_agents_version() {
        let (mut agent, _) = agent("0.1.0");
        let answer = agent.query_url(QueryUrlRequest::default()).await;
        assert_eq!(
            Error::from(answer.unwrap_err()).message(),
            "node pve1 runs the agent 0.1.0, which lacks the call QueryUrl"
        );
    }
}
