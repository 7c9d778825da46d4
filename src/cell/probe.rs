//! Looks at a copy's ports: whether they are free before it starts, and whether it answers afterwards.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::time::Duration;

use http_body_util::Empty;
use hyper::Uri;
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use trimtab::{PortMapping, Readiness};
use url::Url;

const TRY_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_FIRST: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// The store knows only its own holders. Something else on this port would pass the readiness check in the copy's stead.
pub(super) fn port_in_use(host: &str, ports: &[PortMapping]) -> Option<u16> {
    let address = host.parse().unwrap_or(std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED));
    ports.iter().filter_map(|port| port.host_port).find(|&port| {
        let errors = [TcpListener::bind((address, port)).err(), UdpSocket::bind((address, port)).err()];
        errors.into_iter().flatten().any(|error| error.kind() == ErrorKind::AddrInUse)
    })
}

async fn try_once(host: &str, port: u16, http_path: Option<&str>) -> Result<(), String> {
    let Some(path) = http_path else {
        return TcpStream::connect((host, port)).await.map(drop).map_err(|error| error.to_string());
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    // Parsing it as a URL escapes what a request line cannot hold.
    let url = Url::parse(&format!("http://{host}:{port}{path}")).map_err(|error| error.to_string())?;
    let uri = url.as_str().parse::<Uri>().map_err(|error| error.to_string())?;
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http::<Empty<Bytes>>();
    match client.get(uri).await {
        Ok(reply) if (200..400).contains(&reply.status().as_u16()) => Ok(()),
        Ok(reply) => Err(format!("GET {path} answered {}", reply.status())),
        Err(error) => Err(trimtab_schemas::check::root_cause(&error)),
    }
}

/// Tries the address that the cell gives out, since that is where others will look. The error is a crash reason.
pub(super) async fn until_ready(host: &str, ports: &[PortMapping], readiness: &Readiness) -> Result<(), String> {
    let port =
        readiness.port_among(ports).and_then(|port| port.host_port).ok_or("has no port for its readiness check")?;
    let (limit, mut last) = (Duration::from_millis(readiness.timeout_ms), "no answer".to_owned());
    let tries = async {
        let mut pause = PAUSE_FIRST;
        loop {
            match timeout(TRY_TIMEOUT, try_once(host, port, readiness.http_path.as_deref())).await {
                Ok(Ok(())) => return,
                failed => last = failed.ok().and_then(Result::err).unwrap_or_else(|| "no answer".to_owned()),
            }
            sleep(pause).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    };
    let in_time = timeout(limit, tries).await;
    in_time.map_err(|_| format!("was not ready on port {port} within {}: {last}", humantime::format_duration(limit)))
}
