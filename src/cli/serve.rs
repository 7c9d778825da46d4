//! `trimtab serve`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use trimtab::{Store, StoreBuilder, Timing, UnitConfig, server};

use super::access::Access;
use super::arguments::{listed, parse_duration};
use super::failure::{Exit, Failure, Outcome};
use super::logging::Logging;
use super::output::print;
use super::storage::Storage;

/// Each attempt to open a store tries for some seconds itself.
const OPENING_PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Serve {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, env = "TRIMTAB_LISTEN", default_value = "127.0.0.1:7460", value_name = "ADDRESS")]
    listen: String,
    /// A host name that clients reach this server by. Requests for other names get 403
    #[arg(long, env = "TRIMTAB_ALLOW_HOST", value_delimiter = ',', value_name = "NAME")]
    allow_host: Vec<String>,
    /// The URL at which cells reach this very daemon, to send it logs, if it is not among their own servers [default: the address that it listens on]
    #[arg(long, env = "TRIMTAB_ADVERTISE", value_parser = parse_url, value_name = "URL")]
    advertise: Option<String>,
    /// This daemon's name in `status` [default: its address and process id]
    #[arg(long, env = "TRIMTAB_NAME")]
    name: Option<String>,
    /// How many writes, and how many reads, may be under way before more get 429
    #[arg(long, env = "TRIMTAB_MAX_REQUESTS", default_value = "1024", value_parser = clap::value_parser!(u16).range(1..=10_000), value_name = "COUNT")]
    max_requests: u16,
    /// Serve the API only, and leave convergence to other daemons
    #[arg(long, env = "TRIMTAB_NO_CONVERGE", value_parser = BoolishValueParser::new())]
    no_converge: bool,
    /// Do not offer to place instances. If no daemon does, that is left to your own scheduler
    #[arg(long, env = "TRIMTAB_NO_PLACEMENT", value_parser = BoolishValueParser::new())]
    no_placement: bool,
    /// The time between full convergence passes [default: 30s]
    #[arg(long, env = "TRIMTAB_PASS_INTERVAL", value_parser = parse_duration, value_name = "TIME")]
    pass_interval: Option<Duration>,
    /// How long a dead leader holds up convergence [default: 15s]
    #[arg(long, env = "TRIMTAB_LEADER_TTL", value_parser = parse_duration, value_name = "TIME")]
    leader_ttl: Option<Duration>,
    /// How much history compaction leaves [default: 10m]
    #[arg(long, env = "TRIMTAB_RETENTION", value_parser = parse_duration, value_name = "TIME")]
    retention: Option<Duration>,
    /// Offer to compact etcd's history. That reaches every user of the cluster. A local store always compacts
    #[arg(long, env = "TRIMTAB_COMPACT", value_parser = BoolishValueParser::new())]
    compact: bool,
    /// How long an instance runs on after it has left its routes, if no router has named itself [default: 30s]
    #[arg(long, env = "TRIMTAB_RETIRE_DELAY", value_parser = parse_duration, value_name = "TIME")]
    retire_delay: Option<Duration>,
    /// How long a stop waits for a named router to fetch the change [default: 2m]
    #[arg(long, env = "TRIMTAB_ROUTER_LIMIT", value_parser = parse_duration, value_name = "TIME")]
    router_limit: Option<Duration>,
    /// Let rollouts steer the Routes of the cluster that $KUBECONFIG, ~/.kube/config or this pod's credentials name
    #[cfg(feature = "openshift-unversioned")]
    #[arg(long, env = "TRIMTAB_OPENSHIFT", value_parser = BoolishValueParser::new())]
    openshift: bool,
    /// Carry out Agones's Fleets, FleetAutoscalers, GameServers and GameServerAllocations. `dev` always does
    #[arg(long, env = "TRIMTAB_AGONES", value_parser = BoolishValueParser::new())]
    pub(super) agones: bool,
    /// Serve Agones's allocator, over gRPC and REST, on this address
    #[arg(long, env = "TRIMTAB_AGONES_ALLOCATOR", value_name = "ADDRESS")]
    agones_allocator: Option<String>,
    /// A host that fleets' autoscaling webhooks may be at. By default none may be asked
    #[arg(long, env = "TRIMTAB_ALLOW_WEBHOOK_HOST", value_delimiter = ',', value_parser = parse_host, value_name = "HOST[:PORT]")]
    allow_webhook_host: Vec<String>,
    /// The scheduler whose members' assumptions count, beside default-scheduler [default: trimtab]
    #[arg(long, env = "TRIMTAB_SCHEDULER_NAME", value_name = "NAME")]
    scheduler_name: Option<String>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    pub(super) storage: Storage,
}

pub(super) async fn run(options: Serve) -> Outcome {
    // Under the usual 1,024 files, callers would wait unanswered long before any is refused.
    trimtab::cell::machine::raise_files_max();
    run_until(&options, async |_, stop| stop.await).await
}

/// Serves while `work` runs. That is given the daemon's URL on this machine, and the signal to end.
pub(super) async fn run_until(options: &Serve, work: impl AsyncFnOnce(String, LocalBoxFuture<'static, ()>)) -> Outcome {
    options.logging.start();
    let mut hang_up = listen(SignalKind::hangup())?;
    let (secrets, secret_keys) = (options.access.read()?, options.access.secret_keys()?);
    let tls = secrets.tls.as_ref().map(watch::Sender::subscribe);
    let tokens = secrets.tokens.as_ref().map(watch::Sender::subscribe);

    let (listener, address) = bind(options, "listen", &options.listen)?;
    let allocator =
        options.agones_allocator.as_ref().map(|given| bind(options, "agones-allocator", given)).transpose()?;

    let mut stop = stop_signal()?.boxed_local();
    let name = options.name.clone().unwrap_or_else(|| format!("{address} (pid {})", std::process::id()));
    let builder = Store::builder().name(name).converge(!options.no_converge).timing(timing(options));
    let builder = builder.place(!options.no_converge && !options.no_placement);
    let builder = builder.units(options.scheduler_name.iter().fold(UnitConfig::default(), UnitConfig::scheduler_name));
    let builder = secret_keys.into_iter().fold(builder, StoreBuilder::secret_keys);
    let builder = builder.webhook_hosts(listed(&options.allow_webhook_host));
    let builder = if options.agones { builder.agones() } else { builder };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let also = allocator.as_ref().map(|(_, address)| format!("\nAgones's allocator is on {scheme}://{address}"));
    let serving = listed(&options.allow_host).fold(server::Options::default(), server::Options::allow_host);
    let serving = options.advertise.iter().fold(serving, server::Options::advertise);
    let serving = allocator.into_iter().fold(serving, |serving, (listener, _)| serving.agones_allocator(listener));
    let serving = serving.client_authorities(secrets.client_authorities.as_ref().map(watch::Sender::subscribe));
    // The address has been checked, in the words of the flags.
    let serving = serving.secrets(tls, tokens).max_requests(options.max_requests).insecure(true);
    let serving = serving.dropped_lines(super::logging::dropped_lines);
    let store = tokio::select! {
        store = open(builder, options, &listener, &serving) => store?,
        () = &mut stop => return Ok(()),
    };
    // A daemon whose output nobody reads serves all the same.
    let _ = print(&format!("listening on {scheme}://{address}{}", also.unwrap_or_default()));
    let nearby =
        if address.ip().is_unspecified() { SocketAddr::from((Ipv4Addr::LOCALHOST, address.port())) } else { address };
    let reload = async {
        while hang_up.recv().await.is_some() {
            options.access.reload(&secrets, &store);
        }
        std::future::pending().await
    };
    let until_stopped = async {
        work(format!("{scheme}://{nearby}"), stop).await;
        store.shutdown().await;
        std::future::pending().await
    };
    let served = tokio::select! {
        served = server::serve(store.clone(), listener, serving) => served,
        never = until_stopped => never,
        never = reload => never,
    };
    store.shutdown().await;
    served.map_err(|error| Failure::new(Exit::Other, error))?;
    tracing::info!("shut down");
    Ok(())
}

fn bind(options: &Serve, flag: &str, given: &str) -> Outcome<(TcpListener, SocketAddr)> {
    let cannot_listen = |error: std::io::Error| {
        let exit = if error.kind() == std::io::ErrorKind::InvalidInput { Exit::BadInput } else { Exit::Other };
        Failure::new(exit, format_args!("cannot listen on {given}: {error}"))
    };
    let listener = TcpListener::bind(given).map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    options.access.allow_listening_on(flag, address)?;
    Ok((listener, address))
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_host = !text.contains(['/', '*', '@']);
    is_host.then(|| text.to_owned()).ok_or("it is not a host like scaler.internal or 10.0.0.5:8000")
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from).ok_or("it is not a URL like https://10.0.0.1:7460")
}

fn timing(options: &Serve) -> Timing {
    let timing = Timing::default();
    let timing = options.pass_interval.into_iter().fold(timing, Timing::pass_interval);
    let timing = options.leader_ttl.into_iter().fold(timing, Timing::leader_ttl);
    let timing = options.retire_delay.into_iter().fold(timing, Timing::retire_delay);
    let timing = options.router_limit.into_iter().fold(timing, Timing::router_limit);
    options.retention.into_iter().fold(timing, Timing::history_retention)
}

/// A cluster that is down must not keep the daemon from all its other work.
#[cfg(feature = "openshift-unversioned")]
async fn with_openshift(builder: StoreBuilder) -> StoreBuilder {
    let router = trimtab::Openshift::from_environment();
    if let Err(error) = trimtab::Router::init(&router).await {
        tracing::warn!(%error, "rollouts will wait for the OpenShift cluster");
    }
    builder.router(trimtab::OpenshiftTrafficRouting::KEY, router)
}

/// Waits for as long as the backend is out of reach, and meanwhile tells callers so.
async fn open(
    builder: StoreBuilder,
    options: &Serve,
    listener: &TcpListener,
    serving: &server::Options,
) -> Outcome<Store> {
    #[cfg(feature = "openshift-unversioned")]
    let builder = if options.openshift { with_openshift(builder).await } else { builder };
    let builder = if options.compact { builder.compact(true) } else { builder };
    let (cause, mut told) = watch::channel(String::new());
    let opening = async {
        loop {
            match options.storage.open(builder.clone()).await {
                Err(error) if options.storage.may_yet_open(&error) => {
                    tracing::warn!(%error, "waiting for etcd");
                    cause.send_replace(error.to_string());
                    tokio::time::sleep(OPENING_PAUSE).await;
                }
                opened => return opened,
            }
        }
    };
    // Until an attempt has failed, callers just wait for their answers.
    let answering = async {
        let _ = told.changed().await;
        server::answer_while_starting(listener, serving, told).await
    };
    tokio::select! {
        store = opening => Ok(store?),
        Err(error) = answering => Err(Failure::new(Exit::Other, error)),
    }
}

pub(super) fn listen(kind: SignalKind) -> Outcome<Signal> {
    signal(kind).map_err(|error| Failure::new(Exit::Other, error))
}

/// Ends at SIGTERM or an interrupt. The handlers are in place once this returns.
pub(super) fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
