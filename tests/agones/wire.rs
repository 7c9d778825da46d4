//! A gRPC client that can also send what no generated one would, and the allocator's messages as its clients have them.
//!
//! The numbers here are written from Agones's reference, apart from `proto/`, so that a wrong one there shows.

use std::collections::BTreeMap;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{HeaderMap, Request};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::TokioExecutor;
use prost::Message;

pub const ALLOCATE: &str = "/allocation.AllocationService/Allocate";

/// The code and the words of a status.
pub type Refusal = (u32, String);

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Gives the reply's message. A call that ends with no status at all has the code 99.
pub async fn call_through<C: Connect + Clone + Send + Sync + 'static>(
    connector: C,
    url: &str,
    headers: &[(&str, &str)],
    body: Vec<u8>,
) -> Result<Bytes, Refusal> {
    let request = headers.iter().fold(Request::post(url), |request, (name, value)| request.header(*name, *value));
    let request = request.header("content-type", "application/grpc").body(Full::<Bytes>::from(body)).unwrap();
    let reply = Client::builder(TokioExecutor::new()).http2_only(true).build(connector).request(request).await;
    let (head, body) = reply.map_err(|error| (99, format!("{error:?}")))?.into_parts();
    let status = |fields: &HeaderMap| {
        let words =
            fields.get("grpc-message").map(|it| percent_encoding::percent_decode(it.as_bytes()).decode_utf8_lossy());
        Some((fields.get("grpc-status")?.to_str().ok()?.parse().ok()?, words.unwrap_or_default().into_owned()))
    };
    if let Some(refusal) = status(&head.headers) {
        return Err(refusal);
    }
    let body = body.collect().await.unwrap();
    match body.trailers().and_then(status).unwrap_or((99, String::new())) {
        (0, _) => Ok(body.to_bytes().slice(5..)),
        refusal => Err(refusal),
    }
}

pub async fn call(url: &str, body: Vec<u8>) -> Result<Bytes, Refusal> {
    call_through(hyper_util::client::legacy::connect::HttpConnector::new(), url, &[], body).await
}

pub async fn allocate(allocator: &str, request: &AllocationRequest) -> Result<AllocationResponse, Refusal> {
    Ok(Message::decode(call(&format!("{allocator}{ALLOCATE}"), framed(&request.encode_to_vec())).await?).unwrap())
}

/// Bodies that are no message of `url`'s, or are too long. Each must get a status.
pub async fn survives_nonsense(url: &str, bytes_max: usize) {
    let claims_more = [&[0, 0xff, 0xff, 0xff, 0xff][..], b"abc"].concat();
    for (body, code) in [
        (Vec::new(), 3),
        (vec![0, 0], 3),
        (vec![0, 0, 0, 0, 9, 1], 3),
        (claims_more, 3),
        (vec![1, 0, 0, 0, 0], 3),
        (vec![7, 0, 0, 0, 0], 3),
        (framed(&[0xff; 40]), 3),
        (framed(b"\x0a\x02\xff\xfe"), 3),
        (framed(&[0x63; 5_000]), 3),
        (framed(&vec![0; bytes_max]), 11),
    ] {
        let start = Vec::from(&body[..body.len().min(12)]);
        assert_eq!(call(url, body).await.unwrap_err().0, code, "{start:?}");
    }
    let mut random = fastrand::Rng::with_seed(19);
    for _ in 0..200 {
        let message = Vec::from_iter(
            (0..random.usize(..24)).map(|_| if random.bool() { random.u8(..8) } else { random.u8(..96) }),
        );
        assert_ne!(call(url, framed(&message)).await.err().map(|(code, _)| code), Some(99), "{message:?}");
    }
    let connector = hyper_util::client::legacy::connect::HttpConnector::new();
    assert_eq!(call_through(connector, url, &[("grpc-encoding", "gzip")], framed(b"")).await.unwrap_err().0, 12);
}

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = $tag:literal $form:tt),+ })+) => {$(
        messages!(@struct $name {} $($field: $type = $tag $form),+);
    )+};
    (@struct $name:ident { $($done:tt)* } $field:ident: $type:ty = $tag:literal [$($form:tt)+] $(, $($rest:tt)+)?) => {
        messages!(@struct $name { $($done)* #[prost($($form)+, tag = $tag)] pub $field: $type, } $($($rest)+)?);
    };
    (@struct $name:ident { $($done:tt)* }) => {
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $($done)* }
    };
}

messages! {
    AllocationRequest {
        namespace: String = 1 [string],
        required: Option<Selector> = 3 [message, optional],
        preferred: Vec<Selector> = 4 [message, repeated],
        scheduling: i32 = 5 [int32],
        meta_patch: Option<Metadata> = 6 [message, optional],
        metadata: Option<Metadata> = 7 [message, optional],
        selectors: Vec<Selector> = 8 [message, repeated],
        priorities: Vec<Priority> = 9 [message, repeated],
        counters: BTreeMap<String, CounterAction> = 10 [btree_map = "string, message"],
        lists: BTreeMap<String, ListAction> = 11 [btree_map = "string, message"]
    }
    Metadata {
        labels: BTreeMap<String, String> = 1 [btree_map = "string, string"],
        annotations: BTreeMap<String, String> = 2 [btree_map = "string, string"]
    }
    Selector {
        labels: BTreeMap<String, String> = 1 [btree_map = "string, string"],
        state: i32 = 2 [int32],
        counters: BTreeMap<String, CounterSelector> = 4 [btree_map = "string, message"],
        lists: BTreeMap<String, ListSelector> = 5 [btree_map = "string, message"]
    }
    CounterSelector {
        min_count: i64 = 1 [int64], max_count: i64 = 2 [int64], min_available: i64 = 3 [int64], max_available: i64 = 4 [int64]
    }
    ListSelector { contains: String = 1 [string], min_available: i64 = 2 [int64], max_available: i64 = 3 [int64] }
    Priority { kind: i32 = 1 [int32], key: String = 2 [string], order: i32 = 3 [int32] }
    CounterAction {
        action: Option<String> = 1 [message, optional],
        amount: Option<i64> = 2 [message, optional],
        capacity: Option<i64> = 3 [message, optional]
    }
    ListAction {
        add: Vec<String> = 1 [string, repeated],
        capacity: Option<i64> = 2 [message, optional],
        delete: Vec<String> = 3 [string, repeated]
    }
    AllocationResponse {
        name: String = 2 [string],
        ports: Vec<Port> = 3 [message, repeated],
        address: String = 4 [string],
        node: String = 5 [string],
        source: String = 6 [string],
        metadata: Option<Metadata> = 7 [message, optional],
        addresses: Vec<Address> = 8 [message, repeated],
        counters: BTreeMap<String, CounterStatus> = 9 [btree_map = "string, message"],
        lists: BTreeMap<String, ListStatus> = 10 [btree_map = "string, message"]
    }
    Port { name: String = 1 [string], port: i32 = 2 [int32] }
    Address { kind: String = 1 [string], address: String = 2 [string] }
    CounterStatus { count: Option<i64> = 1 [message, optional], capacity: Option<i64> = 2 [message, optional] }
    ListStatus { values: Vec<String> = 1 [string, repeated], capacity: Option<i64> = 2 [message, optional] }
}

impl AllocationRequest {
    pub fn of(namespace: &str, label: &str, value: &str) -> Self {
        let selector = Selector { labels: [(label.into(), value.into())].into(), ..Default::default() };
        Self { namespace: namespace.into(), selectors: vec![selector], ..Default::default() }
    }
}
