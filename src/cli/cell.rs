//! `trimtab cell`, and `trimtab dev`, which is a daemon and a cell in one.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use tokio::signal::unix::SignalKind;
use trimtab::cell::{self, Shims, machine};
use trimtab::{CellRegistration, Client, ErrorCode};
use trimtab_schemas::check::Validate;

use super::access::Credentials;
use super::arguments::{listed, pair, parse_duration};
use super::failure::{Exit, Failure, Outcome};
use super::logging::Logging;
use super::output::print;
use super::serve::{self, Serve, stop_signal};

pub(super) const CELLS_DIR: &str = "trimtab-cells";

#[derive(Args)]
pub(super) struct Cell {
    /// Names the cell. No two may share an id
    #[arg(long, env = "TRIMTAB_CELL_ID")]
    id: String,
    /// Keep sticky data, logs and the list of what runs in this folder [default: trimtab-cells/ID]
    #[arg(long, env = "TRIMTAB_CELL_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Stop every instance when the cell ends. Otherwise they keep running, and its next start adopts them
    #[arg(long, env = "TRIMTAB_STOP_ON_EXIT", value_parser = BoolishValueParser::new())]
    stop_on_exit: bool,
    #[command(flatten)]
    offer: Offer,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Args)]
#[command(next_help_heading = "Cell options")]
pub(super) struct Offer {
    /// The kind of process that it runs
    #[arg(long, env = "TRIMTAB_STACK", default_value = "linux")]
    stack: String,
    /// The address at which others reach its instances
    #[arg(long, env = "TRIMTAB_CELL_HOST", default_value = "127.0.0.1", value_name = "ADDRESS")]
    host: String,
    /// Its failure zone
    #[arg(long, env = "TRIMTAB_ZONE")]
    zone: Option<String>,
    /// The memory to offer [default: all the machine's]
    #[arg(long, env = "TRIMTAB_MEMORY_MB", value_name = "MB")]
    memory_mb: Option<u64>,
    /// The disk to offer [default: the size of its folder's file system]
    #[arg(long, env = "TRIMTAB_DISK_MB", value_name = "MB")]
    disk_mb: Option<u64>,
    /// The CPU to offer, in thousandths of a core [default: all that the cell may use]
    #[arg(long, env = "TRIMTAB_CPU_MILLIS", value_name = "MILLIS")]
    cpu_millis: Option<u64>,
    /// A label for constraints to select it by. Repeat it, or separate labels with commas
    #[arg(long, env = "TRIMTAB_CELL_LABELS", value_delimiter = ',', value_parser = pair::<String>, value_name = "KEY=VALUE")]
    label: Vec<(String, String)>,
    /// Hold plain processes to their memory and CPU with cgroups, and as root, run them as the user that they name
    #[arg(long, env = "TRIMTAB_ENFORCE_LIMITS", value_parser = BoolishValueParser::new())]
    enforce_limits: bool,
    /// Refuse the plain processes that would run as root
    #[arg(long, env = "TRIMTAB_DENY_ROOT", value_parser = BoolishValueParser::new())]
    deny_root: bool,
    /// The socket of a Docker or Podman engine [default: $DOCKER_HOST if that is a socket, or else the usual places]
    #[arg(long, env = "TRIMTAB_CONTAINER_SOCKET", value_name = "PATH")]
    container_socket: Option<String>,
    /// Run no containers, even if there is an engine
    #[arg(long, env = "TRIMTAB_NO_CONTAINERS", value_parser = BoolishValueParser::new())]
    no_containers: bool,
    /// Let containers mount this path of the host, and what is below it. Repeat it, or separate paths with commas
    #[arg(long, env = "TRIMTAB_ALLOW_MOUNT", value_delimiter = ',', value_name = "PATH")]
    allow_mount: Vec<String>,
    /// How long it counts as present after a heartbeat [default: 15s]
    #[arg(long, env = "TRIMTAB_CELL_TTL", value_parser = parse_duration, value_name = "TIME")]
    ttl: Option<Duration>,
    /// How much output to keep of each index
    #[arg(long, env = "TRIMTAB_LOG_KB", default_value_t = 10_240, value_parser = clap::value_parser!(u32).range(1..), value_name = "KB")]
    log_kb: u32,
}

/// An engine that is not there yet may still start, so this is Docker's place if no other has a socket.
fn usual_socket() -> PathBuf {
    const DOCKER: &str = "/var/run/docker.sock";
    let named = std::env::var("DOCKER_HOST").ok().and_then(|host| Some(PathBuf::from(host.strip_prefix("unix://")?)));
    let own = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let own = own.iter().flat_map(|folder| ["docker.sock", "podman/podman.sock"].map(|name| folder.join(name)));
    let mut usual = own.chain([DOCKER, "/run/podman/podman.sock"].map(PathBuf::from));
    named.or_else(|| usual.find(|socket| socket.exists())).unwrap_or_else(|| DOCKER.into())
}

impl Offer {
    fn container_socket(&self) -> Option<PathBuf> {
        let given = self.container_socket.as_ref().map(|path| path.trim_start_matches("unix://").into());
        (!self.no_containers).then(|| given.unwrap_or_else(usual_socket))
    }

    fn options(&self, id: &str, data_dir: PathBuf, shims: Shims) -> Outcome<(CellRegistration, cell::Options)> {
        let unknown = |flag: &str| {
            Failure::new(Exit::BadInput, format_args!("this system does not say how much there is, so give {flag}"))
        };
        let mut registration = CellRegistration::new(id, &self.stack)
            .host(&self.host)
            .memory_mb(self.memory_mb.or_else(machine::memory_mb).ok_or_else(|| unknown("--memory-mb"))?)
            .disk_mb(self.disk_mb.or_else(|| machine::disk_mb(&data_dir)).ok_or_else(|| unknown("--disk-mb"))?);
        registration.zone.clone_from(&self.zone);
        let cores = || std::thread::available_parallelism().ok().map(|cores| cores.get() as u64 * 1_000);
        registration.cpu_millis = self.cpu_millis.or_else(cores).ok_or_else(|| unknown("--cpu-millis"))?;
        registration
            .labels
            .extend(self.label.iter().map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())));
        let registration = self.ttl.into_iter().fold(registration, CellRegistration::ttl);
        let options =
            cell::Options::new(registration.clone(), data_dir, shims).log_bytes(u64::from(self.log_kb) * 1024);
        let options = options.enforce_limits(self.enforce_limits).deny_root(self.deny_root);
        let options = self.container_socket().into_iter().fold(options, cell::Options::container_socket);
        let options = listed(&self.allow_mount).fold(options, cell::Options::allow_mount);
        options.validate()?;
        Ok((registration, options))
    }
}

async fn run_until(client: Client, id: &str, options: cell::Options, stop: impl Future<Output = ()>) -> Outcome {
    let line = format!("cell {id} is ready");
    // A cell whose output nobody reads works all the same.
    cell::run_announcing(&client, options, || drop(print(&line)), stop)
        .await
        .map_err(|error| Failure::new(Exit::Other, error))
}

pub(super) async fn run(
    client: Client,
    Cell { id, data_dir, stop_on_exit, offer, logging }: Cell,
    shims: Shims,
) -> Outcome {
    logging.start();
    let data_dir = data_dir.unwrap_or_else(|| [CELLS_DIR, &id].iter().collect());
    run_until(client, &id, offer.options(&id, data_dir, shims)?.1.stop_on_exit(stop_on_exit), stop_signal()?).await
}

pub(super) async fn dev(mut daemon: Serve, offer: Offer, credentials: &Credentials, shims: Shims) -> Outcome {
    daemon.agones = true;
    let ((registration, options), mut outcome) =
        (offer.options("dev", daemon.storage.data_dir().join("cell"), shims)?, Ok(()));
    let mut hang_up = serve::listen(SignalKind::hangup())?;
    let work = async |url: String, stop| {
        // It is run by hand, so it ends with its terminal.
        let stop = async {
            tokio::select! {
                () = stop => {}
                _ = hang_up.recv() => {}
            }
        };
        let client = async {
            let client = credentials.own_client(&url)?;
            // A cell would try for ever, but here a refused token or certificate will not mend.
            match client.heartbeat_cell(&registration).await {
                // The agent of an earlier run is still present. If that had this folder, the cell is that agent.
                Err(error) if error.code() == ErrorCode::Conflict => Ok(client),
                answer => answer.map(|_| client),
            }
        };
        outcome = match client.await {
            Ok(client) => run_until(client, "dev", options.stop_on_exit(true), stop).await,
            Err(error) => {
                let is_about_token = matches!(error.code(), ErrorCode::Unauthenticated | ErrorCode::Forbidden);
                let mut failure = Failure::from(error).at("the built-in cell");
                let advice = "start `trimtab dev` with TRIMTAB_TOKEN set to a token of the role cell:dev or admin";
                failure.messages.extend(is_about_token.then(|| advice.to_owned()));
                Err(failure)
            }
        };
    };
    serve::run_until(&daemon, work).await.and(outcome)
}
