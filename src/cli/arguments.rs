//! The command line's grammar.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
pub(super) use trimtab::describe::namespaced;
use trimtab::{Availability, Cursor, EventKind, Selector, UnitKey};
use trimtab_schemas::ResourceKind;
pub(super) use trimtab_schemas::parse_duration;

use super::access::Credentials;
use super::backup::Reach;
use super::cell::{Cell, Offer};
use super::drain::Drain;
use super::game_servers::{Allocate, ServerCommand};
use super::gangs::GangCommand;
use super::interpret::Interpret;
use super::kind::{AnyKind, Kind};
use super::logs::Logs;
use super::objects::Report;
use super::ports::PortsCommand;
use super::rollouts::RolloutCommand;
use super::secrets::SecretCommand;
use super::serve::Serve;
use super::tasks::Run;

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  the answer is no: diff found differences, wait or drain ran out of time, an update, a rollout or a task failed, or no game server or script is available
  2  bad arguments or input, or a script failed; nothing was written
  3  no such record
  4  conflict, or refused by the record's state
  5  the server or its backend is unreachable, overloaded or full; that write was not applied
  6  the write may or may not have been applied
  7  any other failure
`run` exits with its task's status instead, or with 125 if that has none";

/// The state core of an orchestrator.
#[derive(Parser)]
#[command(name = "trimtab", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,

    /// A daemon's URL. Repeat it, or separate URLs with commas, to fail over
    #[arg(long, global = true, env = "TRIMTAB_SERVER", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:7460", help_heading = "Client options")]
    pub(super) server: Vec<String>,

    #[command(flatten)]
    pub(super) credentials: Credentials,

    /// The namespace of the names and the manifests that give none. Listings show only this one
    #[arg(short, long, global = true, help_heading = "Client options")]
    pub(super) namespace: Option<String>,

    /// How to print results
    #[arg(short, long, global = true, value_enum, default_value_t, help_heading = "Client options")]
    pub(super) output: Format,
}

impl Arguments {
    /// Reads the command line, or exits with its help or error. An empty variable counts as unset.
    pub fn read() -> Self {
        let without_empty_variables = |command: clap::Command| {
            command.mut_args(|argument| match argument.get_env().and_then(std::env::var_os) {
                Some(value) if value.is_empty() => argument.env(None),
                _ => argument,
            })
        };
        let command = without_empty_variables(Self::command()).mut_subcommands(without_empty_variables);
        let matches = command.get_matches();
        if let Some(cause) = matches.subcommand().and_then(|(name, given)| misplaced(name, given)) {
            Self::command().error(ErrorKind::ArgumentConflict, cause).exit();
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

/// A client's flag where it would be ignored. clap's own conflicts would count its variable too.
fn misplaced(command: &str, given: &ArgMatches) -> Option<&'static str> {
    let typed =
        |name: &str| given.ids().any(|id| id == name) && given.value_source(name) == Some(ValueSource::CommandLine);
    let opens_store =
        command == "serve" || (matches!(command, "export" | "import") && (typed("data_dir") || typed("etcd")));
    let causes = [
        ("token", "--token is for a daemon's clients; a daemon takes --token-file, and etcd --etcd-user"),
        ("ca_file", "--ca-file is for a daemon's clients; for etcd, give --etcd-ca-file"),
        ("server", "--server is for a daemon's clients: give it or a store's place, not both"),
    ];
    causes.into_iter().find(|(name, _)| opens_store && typed(name)).map(|(_, cause)| cause)
}

/// The items of a list that was split at commas, less stray spaces and commas.
pub(super) fn listed(items: &[String]) -> impl Iterator<Item = &str> {
    items.iter().map(|item| item.trim()).filter(|item| !item.is_empty())
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the daemon: the HTTP API, convergence and placement
    Serve(Box<Serve>),
    /// Run what is placed on this machine, as plain processes or containers
    Cell(Box<Cell>),
    /// Run a daemon and a cell together. Its instances stop when it does
    Dev {
        #[command(flatten)]
        daemon: Box<Serve>,
        #[command(flatten)]
        offer: Box<Offer>,
    },
    /// Create or update the records in manifests, after checking them all
    Apply(Files),
    /// Show what apply would change
    Diff(Files),
    /// List records
    Get(Get),
    /// Explain a process, a task, a cell, a game server, a group, a route, a rollout or an object
    #[command(override_usage = "trimtab describe [OPTIONS] [KIND] <NAME>")]
    Describe {
        /// A process's guid, or a kind and a name, as in `cell ash`, `game-server eu/arena-1` or `fleet/arena`
        #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
        target: Vec<String>,
    },
    /// Change how many instances of a process should run, or an object's replicas
    Scale {
        /// The process, or an object's KIND/[NAMESPACE/]NAME
        #[arg(value_name = "NAME")]
        process_guid: String,
        /// The new count
        instances: u32,
    },
    /// List a process's last ten definitions
    History {
        /// The process
        process_guid: String,
    },
    /// Go back to an earlier definition of a process
    Undo {
        /// The process
        process_guid: String,
        /// The version, as `history` shows it. The default is the last that was different and did not fail
        #[arg(long, value_name = "VERSION")]
        to: Option<u32>,
    },
    /// Replace every instance of a process, a few at a time, with no gap in service
    Restart {
        /// The process
        process_guid: String,
    },
    /// Stop instances of a process. Those that are still wanted are replaced once they have gone
    Stop {
        /// The process
        process_guid: String,
        /// Which instances; or give --all
        #[arg(value_name = "INDEX", required_unless_present = "all")]
        indices: Vec<u32>,
        /// Every instance
        #[arg(long, conflicts_with = "indices")]
        all: bool,
        /// Stop them at once, without waiting for routers to let go or for a match to end
        #[arg(long)]
        force: bool,
    },
    /// Remove a process and stop its instances, or remove another record
    #[command(override_usage = "trimtab delete [OPTIONS] [KIND] <NAME>\n       trimtab delete [OPTIONS] -f <FILE>")]
    Delete {
        /// A process's guid, or a kind and a name, as in `domain eu`
        #[arg(num_args = 1..=2, value_name = "NAME", required_unless_present = "files")]
        target: Vec<String>,
        /// Remove the records in these manifests, or in the manifests of these folders
        #[arg(short, long = "file", num_args = 1.., value_name = "FILE", conflicts_with = "target")]
        files: Vec<PathBuf>,
        /// Remove an object without waiting for its finalizers, so that their clean-up never happens
        #[arg(long)]
        force: bool,
    },
    /// Print the output of a process or a task, from every cell
    Logs(Logs),
    /// Run a command as a task, print its output, and exit with its status
    Run(Box<Run>),
    /// Stop a task for good, and keep its record
    Cancel {
        /// The task
        task_guid: String,
    },
    /// Set a secret's value, or finish a change of keys
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Stop an index of a sticky process, and start it on another cell. Its folder stays behind
    Move {
        /// The process
        process_guid: String,
        /// Which of its instances
        index: u32,
        /// The cell [default: any that fits]
        #[arg(long, value_name = "CELL")]
        to: Option<String>,
    },
    /// Move a cell's instances elsewhere, and show how that is going
    Drain(Drain),
    /// Mark a cell, or take a mark off
    Taint {
        /// The cell
        cell_id: String,
        /// Names the taint. ToBeDeletedByClusterAutoscaler drains the cell's game servers
        key: String,
        /// Free text, such as the reason
        value: Option<String>,
        /// Take it off
        #[arg(long, conflicts_with = "value")]
        remove: bool,
    },
    /// Take a game server for a match, and print its address
    Allocate(Allocate),
    /// Give back the game server that a request key holds
    Release {
        /// The key, as `allocate` printed it
        #[arg(value_name = "[NAMESPACE/]KEY")]
        request_key: String,
    },
    /// Report on, reserve or change one game server
    #[command(subcommand, visible_alias = "gs")]
    GameServer(ServerCommand),
    /// Show a cell's pool of ports, or take and free some
    #[command(subcommand)]
    Ports(PortsCommand),
    /// Bind a group's members, hold places for them, or set a unit's status
    #[command(subcommand)]
    Gang(GangCommand),
    /// Show, promote, abort or steer a rollout
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// After the backend was emptied, give up the routes that are still missing, so that routers follow the store again
    ResumeRouting,
    /// Say what a reporter sees of an object
    Report(Report),
    /// Check Lua scripts, or run one operation on local files. It needs no server
    Interpret(Interpret),
    /// Print events as they happen
    Watch(Watch),
    /// Wait for a process to reach a state, or for a task to succeed
    Wait(Wait),
    /// Show counts, each duty's leader and warnings
    Status,
    /// Run one convergence pass now
    Converge {
        /// Only report what it would do
        #[arg(long)]
        dry_run: bool,
    },
    /// Write a backup of every record, as of one revision, to standard output
    Export(Box<Reach>),
    /// Restore a backup into an empty store, or go on with an import that was interrupted
    Import {
        /// What `export` wrote, or - for standard input
        file: PathBuf,
        /// Only check that the file is whole. This needs no store
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        reach: Box<Reach>,
    },
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

impl Command {
    /// The one record that the command acts on, where its arguments say that without a look at the store.
    pub(super) fn subject(&self) -> Option<(Kind, String)> {
        let (kind, name) = match self {
            Self::Scale { process_guid: name, .. } if name.contains('/') => (Kind::Objects, name),
            Self::Scale { process_guid, .. }
            | Self::History { process_guid }
            | Self::Undo { process_guid, .. }
            | Self::Restart { process_guid }
            | Self::Stop { process_guid, .. }
            | Self::Move { process_guid, .. }
            | Self::Logs(Logs { name: process_guid, .. }) => (Kind::PROCESSES, process_guid),
            Self::Cancel { task_guid } => (Kind::Described(ResourceKind::Task), task_guid),
            Self::Taint { cell_id, .. } | Self::Drain(Drain { cell_id, .. }) => (Kind::Cells, cell_id),
            Self::GameServer(command) => (Kind::Described(ResourceKind::GameServer), command.server()),
            Self::Rollout(command) => (Kind::Described(ResourceKind::Rollout), command.rollout()),
            Self::Gang(GangCommand::Bind { group, .. }) => (Kind::Described(ResourceKind::Group), group),
            Self::Report(Report { object, .. }) => (Kind::Objects, object),
            _ => return None,
        };
        Some((kind, name.clone()))
    }
}

#[derive(Args)]
pub(super) struct Files {
    /// YAML or JSON manifests, folders of them, or - for standard input
    #[arg(short, long = "file", num_args = 1.., value_name = "FILE", required = true)]
    pub(super) files: Vec<PathBuf>,
    /// Refuse what would only be warned of, such as an action that a cell cannot run
    #[arg(long)]
    pub(super) strict: bool,
}

#[derive(Args)]
pub(super) struct Filters {
    /// Only this domain
    #[arg(long)]
    pub(super) domain: Option<String>,
    /// Only this cell
    #[arg(long, value_name = "ID")]
    pub(super) cell: Option<String>,
}

#[derive(Args)]
pub(super) struct Get {
    /// What to list: one of these, `fleets`, or a kind of your own
    #[arg(value_parser = AnyKind, default_value = "desired-lrps")]
    pub(super) kind: String,
    /// Only the record of this name, or of this NAMESPACE/NAME. Members go by their group's, and objects by KIND[/[NAMESPACE/]NAME]
    pub(super) name: Option<String>,
    #[command(flatten)]
    pub(super) filters: Filters,
    /// Only this state, such as running
    #[arg(long)]
    pub(super) state: Option<String>,
    /// Only records whose labels match, as in fleet=arena
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(super) selector: Option<Selector>,
    /// Only this availability: Idle, Reserved or Allocated
    #[arg(long, value_parser = any_case::<Availability>(Availability::NAMES))]
    pub(super) availability: Option<Availability>,
}

#[derive(Args)]
pub(super) struct Watch {
    /// Only this process
    pub(super) process_guid: Option<String>,
    #[command(flatten)]
    pub(super) filters: Filters,
    /// Only records of this name, such as one game server
    #[arg(long)]
    pub(super) name: Option<String>,
    /// Only objects of this kind, such as Job, and their interpreters
    #[arg(long, value_name = "KIND")]
    pub(super) object_kind: Option<String>,
    /// Only objects, interpreters and game servers whose labels match, as in fleet=arena
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(super) selector: Option<Selector>,
    /// Only these kinds of event, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub(super) kinds: Vec<EventKind>,
    /// Start after this cursor or revision
    #[arg(long, value_name = "CURSOR")]
    pub(super) after: Option<Cursor>,
    /// Start with the current records
    #[arg(long)]
    pub(super) snapshot: bool,
    /// Exit after this many events
    #[arg(long)]
    pub(super) count: Option<usize>,
}

#[derive(Args)]
pub(super) struct Wait {
    /// The process, or a task
    pub(super) process_guid: String,
    /// What to wait for
    #[arg(long = "for", value_enum, default_value = "running", value_name = "STATE")]
    pub(super) goal: Goal,
    /// How long to wait, such as 90s or 5m
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Goal {
    /// Every wanted index runs, and no other is left
    Running,
    /// The same, and all run the current version. It gives up at once if the update has failed
    Updated,
    /// Every wanted index is claimed or running
    Claimed,
    /// The process and all its instances are gone
    #[value(alias = "deleted")]
    Gone,
    /// The task has succeeded, which is the default for a task. It gives up at once if the task has failed
    Succeeded,
}

/// Reads one of an enum's `names`, in any case.
pub(super) fn any_case<T: FromStr<Err = trimtab::Error>>(
    names: &'static [&'static str],
) -> impl Fn(&str) -> trimtab::Result<T> + Clone {
    move |text: &str| names.iter().copied().find(|name| name.eq_ignore_ascii_case(text)).unwrap_or(text).parse()
}

/// Reads `KEY=VALUE`.
pub(super) fn pair<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (key, value) = text.split_once('=').ok_or("it has no =")?;
    Ok((key.to_owned(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

/// Reads a unit's key, or a group's `[NAMESPACE/]NAME`.
pub(super) fn unit_key(text: &str) -> trimtab::Result<UnitKey> {
    let (namespace, name) = namespaced(text);
    if name.contains('/') { text.parse() } else { Ok(UnitKey::group(namespace, name)) }
}
