//! Sends a request to whichever server answers, and repeats it only when that is safe.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::Method;
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use rustls::RootCertStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use trimtab_schemas::check::quoted;
use url::{Host, Url};

use super::connections::{self, Pool, explain};
use crate::{Error, ErrorCode, Precondition, Result};

type Response = hyper::Response<Incoming>;

/// What a second copy of a request would do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeat {
    /// It writes nothing.
    Read,
    /// The store recognises it, so it is repeated even if the first may have landed.
    Harmless,
    /// It could undo a write made in between, so it is repeated only if the first is known not to have landed.
    Once,
}

pub(super) struct Request {
    method: Method,
    path: Vec<String>,
    query: String,
    header: Option<(HeaderName, String)>,
    body: Option<Bytes>,
    repeat: Repeat,
}

impl Request {
    /// `path` is below `/v1`. Each segment is escaped, so no id can address another route.
    pub(super) fn new(repeat: Repeat, method: Method, path: &[&str]) -> Self {
        let path = path.iter().map(|&segment| segment.to_owned()).collect();
        Self { method, path, query: String::new(), header: None, body: None, repeat }
    }

    pub(super) fn get(path: &[&str]) -> Self {
        Self::new(Repeat::Read, Method::GET, path)
    }

    pub(super) fn query(mut self, query: &impl Serialize) -> Self {
        self.query = serde_urlencoded::to_string(query).expect("queries are flat");
        self
    }

    fn header(mut self, name: HeaderName, value: String) -> Self {
        self.header = Some((name, value));
        self
    }

    pub(super) fn only_if(self, precondition: Precondition) -> Self {
        match precondition {
            Precondition::Absent => self.header(IF_NONE_MATCH, "*".to_owned()),
            Precondition::Tag(tag) => self.header(IF_MATCH, tag.etag()),
            _ => self,
        }
    }

    pub(super) fn json(mut self, body: &(impl Serialize + ?Sized)) -> Self {
        self.body = Some(serde_json::to_vec(body).expect("bodies have only text keys").into());
        self
    }
}

/// A successful reply, read whole.
pub(super) struct Reply {
    pub(super) headers: HeaderMap,
    body: Bytes,
    wrote: bool,
}

impl Reply {
    /// An empty body reads as `null`.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"null" } else { &self.body }).map_err(|error| {
            Error::new(ErrorCode::Internal, format!("the server's reply is not Trimtab's: {error}"))
                .with_unknown_outcome(self.wrote)
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Transport {
    pool: Pool,
    authorization: Option<HeaderValue>,
    servers: Arc<[Url]>,
    /// The server to try first: the last that answered.
    preferred: Arc<AtomicUsize>,
    /// Says which server has let a call time out, whenever one does.
    silences: watch::Sender<usize>,
    pub(super) timeout: Duration,
}

impl Transport {
    pub(super) fn new(servers: impl IntoIterator<Item = impl AsRef<str>>, timeout: Duration) -> Result<Self> {
        let servers: Arc<[Url]> =
            servers.into_iter().map(|server| parse_server(server.as_ref())).collect::<Result<_>>()?;
        if servers.is_empty() {
            return Err(Error::invalid("server", "must be given at least once"));
        }
        let has_tls = servers.iter().any(|server| server.scheme() == "https");
        let pool = connections::pool(if has_tls { connections::system_authorities() } else { RootCertStore::empty() });
        Ok(Self {
            pool,
            authorization: None,
            servers,
            preferred: Arc::default(),
            silences: watch::Sender::default(),
            timeout,
        })
    }

    pub(super) fn present(&mut self, token: &str) -> Result<()> {
        let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let value = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_plain);
        let value = value.ok_or_else(|| Error::invalid("token", "must be one word of printable ASCII"))?;
        self.authorization.insert(value).set_sensitive(true);
        Ok(())
    }

    pub(super) fn trust(&mut self, ca_file: &Path) -> Result<()> {
        // Whoever names an authority expects TLS, and would send a token in the clear unawares.
        if let Some(plain) = self.servers.iter().find(|server| server.scheme() != "https") {
            return Err(Error::invalid(
                "server",
                format!(
                    "{} must be https, since a CA file is given (--ca-file or TRIMTAB_CA_FILE)",
                    quoted(plain.as_str())
                ),
            ));
        }
        self.pool = connections::pool(connections::authorities_in(ca_file)?);
        Ok(())
    }

    /// One for each server alone. `other` is added unless the token would be less safe on its way there.
    pub(super) fn each_server(&self, other: Option<&str>) -> Vec<Self> {
        let is_local = |url: &Url| match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        // Seen from another machine, a daemon's loopback address is somebody else's.
        let is_safe = |other: &Url| {
            let is_like = |own: &Url| own.scheme() == other.scheme() && (is_local(own) || !is_local(other));
            self.servers.iter().any(is_like) && !self.servers.contains(other)
        };
        let other = other.and_then(|url| parse_server(url).ok()).filter(is_safe);
        let alone = |server: &Url| Self {
            servers: [server.clone()].into(),
            preferred: Arc::default(),
            silences: watch::Sender::default(),
            ..self.clone()
        };
        self.servers.iter().chain(&other).map(alone).collect()
    }

    pub(super) async fn call(&self, request: Request) -> Result<Reply> {
        let wrote = request.repeat != Repeat::Read;
        let read = |response: Response| async move {
            let (head, body) = response.into_parts();
            Ok(Reply { headers: head.headers, body: body.collect().await?.to_bytes(), wrote })
        };
        Ok(self.exchange(&request, read).await?.1)
    }

    /// Returns once the headers have come, for a reply that does not end. The number is its server's.
    pub(super) async fn open(&self, request: &Request) -> Result<(usize, Response)> {
        self.exchange(request, |response| async { Ok(response) }).await
    }

    /// Starts with another server next time, unless some other call has found one already.
    pub(super) fn leave(&self, position: usize) {
        let next = (position + 1) % self.servers.len();
        let _ = self.preferred.compare_exchange(position, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Waits until a server lets a call time out from now on, if there is another to go to.
    pub(super) fn until_silent(&self, position: usize) -> impl Future<Output = ()> + use<> {
        let (mut silences, has_others) = (self.silences.subscribe(), self.servers.len() > 1);
        async move {
            while silences.changed().await.is_ok() {
                if has_others && *silences.borrow_and_update() == position {
                    return;
                }
            }
            std::future::pending().await
        }
    }

    /// Tries each server at most once.
    async fn exchange<T, F: Future<Output = hyper::Result<T>>>(
        &self,
        request: &Request,
        read: impl Fn(Response) -> F,
    ) -> Result<(usize, T)> {
        let first = self.preferred.load(Ordering::Relaxed);
        let (mut failures, mut in_doubt) = (Vec::new(), false);
        for position in (0..self.servers.len()).map(|step| (first + step) % self.servers.len()) {
            let error = match self.attempt(position, request, &read).await {
                Err(error) if is_about_the_server(&error) => error,
                answer => {
                    self.preferred.store(position, Ordering::Relaxed);
                    return answer
                        .map(|answer| (position, answer))
                        .map_err(|error| error.with_unknown_outcome(in_doubt));
                }
            };
            self.leave(position);
            in_doubt |= error.outcome_unknown();
            failures.push((self.servers[position].as_str().trim_end_matches('/'), error));
            if in_doubt && request.repeat == Repeat::Once {
                break;
            }
        }
        let code = failures.last().map_or(ErrorCode::Unavailable, |(_, error)| error.code());
        let causes: Vec<String> =
            failures.iter().map(|(server, error)| format!("{server}: {}", error.detail())).collect();
        Err(Error::new(code, causes.join("; ")).with_unknown_outcome(in_doubt))
    }

    async fn attempt<T, F: Future<Output = hyper::Result<T>>>(
        &self,
        position: usize,
        request: &Request,
        read: &impl Fn(Response) -> F,
    ) -> Result<T> {
        let writes = request.repeat != Repeat::Read;
        let failed = |cause: String, sent: bool| Error::unavailable(cause).with_unknown_outcome(sent && writes);
        let request = self.build(&self.servers[position], request)?;
        let exchange = async {
            let response = self.pool.request(request).await.map_err(|error| match error.is_connect() {
                true => failed(format!("cannot connect: {}", explain(&error)), false),
                false => failed(explain(&error), true),
            })?;
            let (status, broken) = (response.status(), |error: hyper::Error| failed(explain(&error), true));
            if status.is_success() {
                return read(response).await.map_err(broken);
            }
            let problem = serde_json::from_slice::<Error>(&response.collect().await.map_err(broken)?.to_bytes());
            // A proxy's error page says nothing of what the server behind it did.
            Err(problem.unwrap_or_else(|_| failed(format!("answered {status}, and not as Trimtab does"), true)))
        };
        let late = |_| {
            self.silences.send_replace(position);
            Err(failed(format!("no answer in {:?}", self.timeout), true))
        };
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(late)
    }

    fn build(&self, server: &Url, request: &Request) -> Result<hyper::Request<Full<Bytes>>> {
        let mut url = server.clone();
        url.path_segments_mut().expect("http URLs have paths").pop_if_empty().push("v1").extend(&request.path);
        url.set_query(Some(request.query.as_str()).filter(|query| !query.is_empty()));
        let mut builder = hyper::Request::builder().method(&request.method).uri(String::from(url));
        if let Some(authorization) = &self.authorization {
            builder = builder.header(AUTHORIZATION, authorization);
        }
        if let Some((name, value)) = &request.header {
            builder = builder.header(name, value);
        }
        if request.body.is_some() {
            builder = builder.header(CONTENT_TYPE, "application/json");
        }
        let built = builder.body(request.body.clone().unwrap_or_default().into());
        built.map_err(|error| Error::invalid("request", format!("cannot be sent: {error}")))
    }
}

/// Whether another server, or the same one later, might do better.
pub(super) fn is_about_the_server(error: &Error) -> bool {
    matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Overloaded | ErrorCode::Lagged)
}

fn parse_server(text: &str) -> Result<Url> {
    let text = text.trim();
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    match url {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(Error::invalid("server", "must not hold a user or password"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(Error::invalid("server", format!("{} is not a URL like http://127.0.0.1:7460", quoted(text)))),
    }
}
