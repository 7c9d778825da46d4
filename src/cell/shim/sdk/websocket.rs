//! The SDK's watch over a WebSocket, as Unreal's plugin uses it.

use std::pin::pin;

use futures_util::{SinkExt, StreamExt};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tonic::Status;
use tonic::body::Body;

use super::BODY_BYTES_MAX;
use super::rest::WATCH_PATH;
use super::shapes::views;
use crate::agones::wire::Response;
use crate::cell::shim::Shim;

pub(super) fn is_asked_for(request: &Request<Incoming>) -> bool {
    let upgrade = request.headers().get(UPGRADE);
    request.uri().path() == WATCH_PATH && upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The reply, and the connection once that has been sent.
pub(super) fn accept(mut request: Request<Incoming>) -> Result<(Response, OnUpgrade), Status> {
    let response = create_response_with_body(&request, Body::empty);
    let mut response = response.map_err(|error| Status::invalid_argument(error.to_string()))?;
    // A client that offers a subprotocol may hang up unless one is chosen.
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL).and_then(|all| all.to_str().ok()?.split(',').next());
    let chosen = offered.and_then(|first| HeaderValue::from_str(first.trim()).ok()).filter(|first| !first.is_empty());
    response.headers_mut().extend(chosen.map(|first| (SEC_WEBSOCKET_PROTOCOL, first)));
    Ok((response, hyper::upgrade::on(&mut request)))
}

/// Sends each view until the client has gone. What it sends is read only so that its pings and its close are answered.
pub(super) async fn watch(shim: &Shim, upgrade: OnUpgrade) {
    let Ok(connection) = upgrade.await else { return };
    let limit = Some(BODY_BYTES_MAX);
    let config = WebSocketConfig::default().read_buffer_size(256).max_message_size(limit).max_frame_size(limit);
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(connection), Role::Server, Some(config)).await;
    let mut views = pin!(views(shim));
    loop {
        let is_open = tokio::select! {
            Some(view) = views.next() => socket.send(Message::text(json!({"result": view}).to_string())).await.is_ok(),
            heard = socket.next() => matches!(heard, Some(Ok(_))),
        };
        if !is_open {
            return;
        }
    }
}
