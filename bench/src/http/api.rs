//! The same calls on either server, through one kind of client, over TLS and with a bearer token.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ETAG, HeaderName, IF_MATCH, IF_NONE_MATCH};
use hyper::{HeaderMap, Method, Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::Result;
use crate::api_server::TOKEN;
use crate::authority::Authority;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Ours,
    Kube,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// A connection for each call under way.
    Http1,
    /// One connection for them all, as Kubernetes' own client has.
    Http2,
}

/// A record is a desired LRP in a domain, or a custom resource in a namespace. Here both are in a *group*.
pub struct Api {
    pub side: Side,
    /// Calls take turns on the servers.
    urls: Vec<String>,
    turn: AtomicUsize,
    protocol: Protocol,
    connector: HttpsConnector<HttpConnector>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

fn resources(namespace: &str) -> String {
    format!("/apis/bench.example/v1/namespaces/{namespace}/records")
}

/// The text from the end of the last `mark` to the next quote. Decoding whole replies would take the servers' cores.
pub fn text_after<'a>(bytes: &'a [u8], mark: &str) -> Option<&'a str> {
    let rest = &bytes[memchr::memmem::rfind(bytes, mark.as_bytes())? + mark.len()..];
    std::str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

impl Api {
    pub fn new(side: Side, urls: &[String], authority: &Authority, protocol: Protocol) -> Arc<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = match protocol {
            Protocol::Http1 => authority.connector().enable_http1().wrap_connector(tcp),
            Protocol::Http2 => authority.connector().enable_http2().wrap_connector(tcp),
        };
        Self::with(side, urls.to_vec(), protocol, connector)
    }

    fn with(side: Side, urls: Vec<String>, protocol: Protocol, connector: HttpsConnector<HttpConnector>) -> Arc<Self> {
        let client =
            Client::builder(TokioExecutor::new()).http2_only(protocol == Protocol::Http2).build(connector.clone());
        Arc::new(Self { side, urls, turn: AtomicUsize::new(0), protocol, connector, client })
    }

    /// A client like this one, with connections of its own.
    pub fn another(&self) -> Arc<Self> {
        Self::with(self.side, self.urls.clone(), self.protocol, self.connector.clone())
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.urls[self.turn.fetch_add(1, Ordering::Relaxed) % self.urls.len()])
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        header: Option<(HeaderName, &str)>,
        body: String,
    ) -> Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(self.url(path));
        let request = request.header(AUTHORIZATION, format!("Bearer {TOKEN}")).header(CONTENT_TYPE, "application/json");
        let request = header.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = self.client.request(request.body(body.into())?).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(format!("{path}: {}: {:?}", response.status(), response.collect().await?.to_bytes()).into())
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        header: Option<(HeaderName, &str)>,
        body: String,
    ) -> Result<(HeaderMap, Bytes)> {
        let (head, body) = self.send(method, path, header, body).await?.into_parts();
        Ok((head.headers, body.collect().await?.to_bytes()))
    }

    /// One gRPC call. `message` has its frame already.
    pub async fn grpc(&self, path: &str, message: &'static [u8]) -> Result<()> {
        let request = Request::post(self.url(path)).header(AUTHORIZATION, format!("Bearer {TOKEN}"));
        let request = request.header(CONTENT_TYPE, "application/grpc").header("te", "trailers");
        let (head, body) = self.client.request(request.body(message.into())?).await?.into_parts();
        let is_ok = body.collect().await?.trailers().and_then(|it| it.get("grpc-status")).is_some_and(|it| it == "0");
        if is_ok { Ok(()) } else { Err(format!("{path}: {:?}", head.headers).into()) }
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        Ok(self.call(Method::GET, path, None, String::new()).await?.1)
    }

    pub fn path(&self, group: &str, name: usize) -> String {
        match self.side {
            Side::Ours => format!("/v1/desired-lrps/{group}-{name:07}"),
            Side::Kube => format!("{}/{group}-{name:07}", resources(group)),
        }
    }

    /// Creates a record, or replaces the one at `version`, and gives its new version. `fields` is a JSON object.
    pub async fn put(&self, group: &str, name: usize, fields: &str, version: Option<&str>) -> Result<String> {
        let path = self.path(group, name);
        let written = if self.side == Side::Ours {
            let condition = version.map_or((IF_NONE_MATCH, "*"), |version| (IF_MATCH, version));
            let (headers, _) = self.call(Method::PUT, &path, Some(condition), fields.to_owned()).await?;
            headers.get(ETAG).ok_or("no ETag")?.to_str()?.to_owned()
        } else {
            let metadata =
                format!(r#"{{"name":"{group}-{name:07}","resourceVersion":"{}"}}"#, version.unwrap_or_default());
            let body =
                format!(r#"{{"apiVersion":"bench.example/v1","kind":"Record","metadata":{metadata},"spec":{fields}}}"#);
            let (method, path) = if version.is_some() { (Method::PUT, path) } else { (Method::POST, resources(group)) };
            let (_, reply) = self.call(method, &path, None, body).await?;
            text_after(&reply, r#""resourceVersion":""#).ok_or("no resourceVersion")?.to_owned()
        };
        if version == Some(&written) { Err("a write changed nothing".into()) } else { Ok(written) }
    }

    /// The path that follows a group's changes from now on.
    pub async fn watch_path(&self, group: &str) -> Result<String> {
        if self.side == Side::Ours {
            return Ok(format!("/v1/events?domain={group}"));
        }
        let listing: Value = serde_json::from_slice(&self.get(&resources(group)).await?)?;
        let version = listing["metadata"]["resourceVersion"].as_str().ok_or("no resourceVersion")?;
        Ok(format!("{}?watch=true&resourceVersion={version}", resources(group)))
    }

    /// Reads a reply to its end, and keeps none of it.
    pub async fn drain(&self, path: &str) -> Result<()> {
        let mut body = self.open(path).await?;
        while body.frame().await.transpose()?.is_some() {}
        Ok(())
    }

    pub async fn open(&self, path: &str) -> Result<Incoming> {
        Ok(self.send(Method::GET, path, None, String::new()).await?.into_body())
    }
}
