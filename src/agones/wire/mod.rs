//! The messages of `proto/`, and the two ways in which they travel: gRPC, and JSON as grpc-gateway speaks it.

pub(crate) mod json;

use futures_util::{Stream, stream};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody, Streaming};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use trimtab_schemas::input;

use crate::{Error, ErrorCode};

macro_rules! package {
    ($feature:literal, $module:ident, $name:literal) => {
        #[cfg(feature = $feature)]
        #[allow(clippy::all, reason = "it is generated")]
        pub(crate) mod $module {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
        }
    };
}
package!("cell", sdk, "agones.dev.sdk");
package!("cell", beta, "agones.dev.sdk.beta");
package!("http", allocation, "allocation");

pub(crate) type Response = hyper::Response<Body>;

/// Most messages are short, and a cell has thousands of streams.
fn buffers() -> BufferSettings {
    BufferSettings::new(256, 32 * 1024)
}

pub(crate) fn status_of(error: Error) -> Status {
    let code = match error.code() {
        code if code.is_bad_input() => Code::InvalidArgument,
        ErrorCode::NoServerAvailable => Code::ResourceExhausted,
        ErrorCode::Contention => Code::Aborted,
        ErrorCode::Unauthenticated => Code::Unauthenticated,
        ErrorCode::Forbidden => Code::PermissionDenied,
        // To a matchmaker, ResourceExhausted means that no server fits.
        ErrorCode::Unavailable | ErrorCode::Overloaded | ErrorCode::NoSpace => Code::Unavailable,
        _ => Code::Internal,
    };
    Status::new(code, error.to_string())
}

pub(crate) fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Ok => StatusCode::OK,
        Code::InvalidArgument | Code::OutOfRange | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// How a request came, and so how it is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Grpc,
    Rest,
}

impl Form {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let is_grpc = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        if is_grpc { Self::Grpc } else { Self::Rest }
    }

    pub(crate) fn respond(
        self,
        body: impl hyper::body::Body<Data = Bytes, Error: Into<crate::BoxError>> + Send + 'static,
    ) -> Response {
        let mut response = Response::new(Body::new(body));
        let kind = if self == Self::Grpc { "application/grpc" } else { "application/json" };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response
    }

    pub(crate) fn reply(self, message: impl Message + Default + Serialize + 'static) -> Response {
        match self {
            Self::Grpc => grpc_stream(stream::iter([Ok(message)])),
            Self::Rest => self.respond(Full::from(json!(message).to_string())),
        }
    }

    pub(crate) fn refuse(self, status: Status) -> Response {
        if self == Self::Grpc {
            return status.into_http();
        }
        let error = json!({"code": status.code() as i32, "message": status.message(), "details": []});
        let mut response = self.respond(Full::from(error.to_string()));
        *response.status_mut() = http_status(status.code());
        response
    }

    /// The one message of a whole body. In JSON, an empty body is an empty message.
    pub(crate) async fn read<T: Message + Default + DeserializeOwned + 'static>(
        self,
        body: Bytes,
    ) -> Result<T, Status> {
        match self {
            Self::Grpc => {
                let (bytes_max, cut_short) =
                    (body.len(), || Status::invalid_argument("the request has no whole message"));
                let first = grpc_messages(Full::new(body), bytes_max).message().await;
                first.map_err(|status| Status::invalid_argument(status.message()))?.ok_or_else(cut_short)
            }
            Self::Rest if body.is_empty() => Ok(T::default()),
            Self::Rest => Ok(input::parse(&body).and_then(input::decode_foreign).map_err(status_of)?.0),
        }
    }
}

pub(crate) fn must_be_uncompressed(headers: &HeaderMap) -> Result<(), Status> {
    let mut encodings = ["grpc-encoding", "content-encoding"].into_iter().filter_map(|name| headers.get(name));
    match encodings.all(|encoding| encoding == "identity") {
        true => Ok(()),
        false => Err(Status::unimplemented("the request must not be compressed")),
    }
}

pub(crate) fn too_long(bytes_max: usize) -> Status {
    Status::out_of_range(format!("the request must be at most {bytes_max} bytes"))
}

pub(crate) fn grpc_messages<T: Message + Default + 'static>(
    body: impl hyper::body::Body<Error: Into<crate::BoxError>> + Send + 'static,
    bytes_max: usize,
) -> Streaming<T> {
    Streaming::new_request(ProstCodec::<T, T>::raw_decoder(buffers()), body, None, Some(bytes_max))
}

pub(crate) fn grpc_stream<T: Message + Default + 'static>(
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Response {
    let encoder = ProstCodec::<T, T>::raw_encoder(buffers());
    Form::Grpc.respond(EncodeBody::new_server(encoder, messages, None, Default::default(), None))
}
