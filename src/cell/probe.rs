//! Looks at an instance's ports: whether they are free before it starts, and whether it answers afterwards.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::time::Duration;

use http_body_util::Empty;
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use trimtab_schemas::check::root_cause;
use url::{Position, Url};

use super::launch::Launch;
use super::machine::is_shortage;
use crate::{PortMapping, Readiness};

const TRY_TIMEOUT: Duration = Duration::from_secs(2);
const PROXY_WAIT: Duration = Duration::from_millis(200);
const PAUSE_FIRST: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// The store knows only its own holders. Something else on this port would pass the readiness check in the instance's stead.
pub(super) fn port_in_use(host: &str, ports: &[PortMapping]) -> Option<u16> {
    let address = host.parse().unwrap_or(std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED));
    ports.iter().filter_map(|port| port.host_port).find(|&port| {
        let errors = [TcpListener::bind((address, port)).err(), UdpSocket::bind((address, port)).err()];
        errors.into_iter().flatten().any(|error| error.kind() == ErrorKind::AddrInUse)
    })
}

/// The address that an instance is checked at.
#[derive(Clone, Copy)]
struct Target<'a> {
    host: &'a str,
    port: u16,
    http_path: Option<&'a str>,
    /// A container engine's proxy accepts every connection, and closes it if nothing listens in the container.
    may_be_proxied: bool,
}

async fn try_once(Target { host, port, http_path, may_be_proxied }: Target<'_>) -> io::Result<()> {
    let stream = TcpStream::connect((host, port)).await?;
    let Some(path) = http_path else {
        let is_closed =
            may_be_proxied && matches!(timeout(PROXY_WAIT, stream.peek(&mut [0])).await, Ok(Ok(0) | Err(_)));
        return if is_closed { Err(io::Error::other("nothing listens in its container")) } else { Ok(()) };
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    // Parsing it as a URL escapes what a request line cannot hold.
    let url = Url::parse(&format!("http://{host}:{port}{path}")).map_err(io::Error::other)?;
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery]).header(HOST, url.authority());
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    let connection = async {
        // If it fails, so does the request.
        let _ = connection.await;
        pending().await
    };
    let reply = tokio::select! {
        reply = sender.send_request(request) => reply,
        never = connection => never,
    };
    match reply.map_err(io::Error::other)?.status() {
        status if (200..400).contains(&status.as_u16()) => Ok(()),
        status => Err(io::Error::other(format!("GET {path} answered {status}"))),
    }
}

/// A check that failed.
struct Miss {
    error: io::Error,
    /// It is not held against the instance if the cell was paused, or had no file to try with.
    is_fair: bool,
}

/// Tries the address that the cell gives out, since that is where others will look.
async fn check(target: Target<'_>, allowed: Duration) -> Result<(), Miss> {
    let (started, allowed) = (Instant::now(), if target.may_be_proxied { allowed + PROXY_WAIT } else { allowed });
    let answer = timeout(allowed, try_once(target)).await;
    answer
        .unwrap_or_else(|_| Err(io::Error::other("no answer")))
        .map_err(|error| Miss { is_fair: !is_shortage(&error) && started.elapsed() <= allowed + PAUSE_MAX, error })
}

/// Waits for the readiness check, and then for the liveness check to pass once, so that a version whose liveness check
/// is wrong never counts as running. The error is the ending's reason.
pub(super) async fn until_started(host: &str, launch: &Launch) -> Result<(), String> {
    let first_liveness = launch.liveness.as_ref().map(|liveness| {
        let mut check = launch.readiness.clone().unwrap_or_default();
        (check.port, check.http_path) = (liveness.port, liveness.http_path.clone());
        check
    });
    for check in launch.readiness.iter().chain(&first_liveness) {
        until_ready(host, launch, check).await?;
    }
    Ok(())
}

async fn until_ready(host: &str, launch: &Launch, readiness: &Readiness) -> Result<(), String> {
    let (port, container_port) = readiness
        .port_among(&launch.ports)
        .and_then(|port| Some((port.host_port?, port.container_port)))
        .ok_or("has no port for its readiness check")?;
    let target =
        Target { host, port, http_path: readiness.http_path.as_deref(), may_be_proxied: launch.engine.is_some() };
    let limit = Duration::from_millis(readiness.timeout_ms);
    let (mut left, mut backoff) = (limit, trimtab_engine::Backoff::new(PAUSE_FIRST, PAUSE_MAX));
    loop {
        let (started, allowed) = (Instant::now(), left.clamp(PAUSE_MAX, TRY_TIMEOUT));
        let Err(Miss { error, is_fair }) = check(target, allowed).await else {
            return Ok(());
        };
        let pause = backoff.step();
        if is_fair && left.is_zero() {
            let (limit, last) = (humantime::format_duration(limit), root_cause(&error));
            let port = if launch.engine.is_some() { container_port } else { port };
            return Err(format!("was not ready on port {port} within {limit}: {last}"));
        } else if is_fair {
            left = left.saturating_sub(started.elapsed() + pause);
        }
        sleep(pause).await;
    }
}

/// Returns the ending's reason once too many liveness checks in a row have failed.
pub(super) async fn until_unhealthy(host: &str, launch: &Launch) -> String {
    let Some(liveness) = &launch.liveness else { return pending().await };
    let Some(port) = liveness.port_among(&launch.ports).and_then(|port| port.host_port) else { return pending().await };
    let [period, allowed] = [liveness.period_ms, liveness.timeout_ms].map(Duration::from_millis);
    let target =
        Target { host, port, http_path: liveness.http_path.as_deref(), may_be_proxied: launch.engine.is_some() };
    let mut misses = 0;
    loop {
        let next = Instant::now() + period;
        match check(target, allowed).await {
            Ok(()) => misses = 0,
            Err(miss) if !miss.is_fair => {}
            Err(miss) => {
                misses += 1;
                if misses >= liveness.failure_threshold {
                    return format!(
                        "failed {misses} liveness checks in a row on port {port}: {}",
                        root_cause(&miss.error)
                    );
                }
            }
        }
        tokio::time::sleep_until(next).await;
    }
}
