//! The command line.

mod access;
mod agones;
mod apply;
mod arguments;
mod backup;
mod cell;
mod change;
mod describe;
mod drain;
#[cfg(feature = "etcd")]
mod etcd;
mod failure;
mod game_servers;
mod gangs;
mod get;
mod interpret;
mod kind;
mod logging;
mod logs;
mod manifest;
mod objects;
mod output;
mod ports;
mod rollouts;
mod routers;
mod secrets;
mod serve;
mod status;
mod storage;
mod tables;
mod tasks;
mod text;
mod versions;
mod wait;
mod watch;

use std::process::ExitCode;

pub use arguments::Arguments;
use arguments::{Command, Format, listed};
use clap::{CommandFactory, ValueEnum};
use failure::{Exit, Failure, Outcome};
use kind::Kind;
use logging::Logging;
use trimtab::cell::Shims;
use trimtab::{Client, UnitKey};
use trimtab_schemas::ResourceKind;
use trimtab_schemas::check::quoted;

/// What every client command has.
struct Context {
    client: Client,
    format: Format,
}

/// Runs a command, and reports its failure.
pub async fn run(arguments: Arguments, shims: Shims) -> ExitCode {
    let mut finish = logging::Finish::default();
    let Err(failure) = dispatch(arguments, shims).await else { return ExitCode::SUCCESS };
    finish.0.extend(failure.messages);
    ExitCode::from(failure.exit.code())
}

async fn dispatch(Arguments { command, server, credentials, output }: Arguments, shims: Shims) -> Outcome {
    if !matches!(command, Command::Serve(_) | Command::Cell(_) | Command::Dev { .. }) {
        Logging::start_for_command();
    }
    let client = || credentials.client(listed(&server));
    let context = || client().map(|client| Context { client, format: output });
    match command {
        Command::Serve(options) => serve::run(*options).await,
        Command::Cell(options) => cell::run(client()?, *options, shims).await,
        Command::Dev { daemon, offer } => cell::dev(*daemon, *offer, &credentials, shims).await,
        Command::Logs(options) => logs::run(options, output, client).await,
        Command::Run(options) => tasks::run(&context()?, *options).await,
        Command::Cancel { task_guid } => change::cancel(&context()?, &task_guid).await,
        Command::Secret(command) => secrets::run(&context()?, command).await,
        Command::Move { process_guid, index, to } => {
            change::relocate(&context()?, &process_guid, index, to.as_deref()).await
        }
        Command::Drain(options) => drain::run(&context()?, options).await,
        Command::Apply(files) => apply::apply(&context()?, &files).await,
        Command::Diff(files) => apply::diff(&context()?, &files).await,
        Command::Get(options) => get::run(&context()?, options).await,
        Command::Describe { target } => describe::run(&context()?, parse_target(&target)?).await,
        Command::Scale { process_guid: name, instances } if name.contains('/') => {
            objects::scale(&context()?, &name, instances).await
        }
        Command::Scale { process_guid, instances } => change::scale(&context()?, &process_guid, instances).await,
        Command::History { process_guid } => versions::history(&context()?, &process_guid).await,
        Command::Undo { process_guid, to } => versions::undo(&context()?, &process_guid, to).await,
        Command::Restart { process_guid } => versions::restart(&context()?, &process_guid).await,
        Command::ResumeRouting => routers::resume(&context()?).await,
        Command::Stop { process_guid, indices, all, force } => {
            change::stop(&context()?, &process_guid, indices, all, force).await
        }
        Command::Delete { target, files, force } if files.is_empty() => {
            change::delete(&context()?, parse_target(&target)?, force).await
        }
        Command::Delete { files, force, .. } => apply::delete(&context()?, &files, force).await,
        Command::Taint { cell_id, key, value, remove } => {
            change::taint(&context()?, &cell_id, &key, (!remove).then(|| value.unwrap_or_default())).await
        }
        Command::Allocate(options) => game_servers::allocate(&context()?, options).await,
        Command::Release { request_key } => game_servers::release(&context()?, &request_key).await,
        Command::GameServer(command) => game_servers::run(&context()?, command).await,
        Command::Ports(command) => ports::run(&context()?, command).await,
        Command::Gang(command) => gangs::run(&context()?, command).await,
        Command::Rollout(command) => rollouts::run(&context()?, command).await,
        Command::Report(options) => objects::report(&context()?, options).await,
        Command::Interpret(options) => interpret::run(output, options).await,
        Command::Watch(options) => watch::run(&context()?, options).await,
        Command::Wait(options) => wait::run(&context()?, options).await,
        Command::Status => status::status(&context()?).await,
        Command::Converge { dry_run } => status::converge(&context()?, dry_run).await,
        Command::Export(reach) => backup::export(&reach, client).await,
        Command::Import { file, dry_run, reach } => backup::import(&file, dry_run, &reach, client, output).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "trimtab", &mut script);
            output::write(&script)
        }
    }
}

/// Reads `NAME`, which is a process, or `KIND NAME`.
fn parse_target(words: &[String]) -> Outcome<(Kind, &str)> {
    match words {
        // As when a script's variable is empty.
        [kind] if Kind::from_str(kind, true).is_ok_and(|kind| !kind.may_name_a_process()) => Err(Failure::new(
            Exit::BadInput,
            format_args!("{kind} is a kind, so give a name too; for a process of that name, say desired-lrp {kind}"),
        )),
        [key] if key.parse::<UnitKey>().is_ok() => Ok((Kind::Units, key)),
        [name] if name.contains('/') => Err(Failure::new(
            Exit::BadInput,
            format_args!("{} is no process; put its kind first, such as object or game-server", quoted(name)),
        )),
        [name] => Ok((Kind::Described(ResourceKind::DesiredLrp), name)),
        [kind, name] => Kind::from_str(kind, true).map(|kind| (kind, name.as_str())).map_err(|_| {
            Failure::new(
                Exit::BadInput,
                format_args!("{} is not a kind; `trimtab get --help` lists them", quoted(kind)),
            )
        }),
        _ => Err(Failure::new(Exit::BadInput, "give a name, or a kind and a name")),
    }
}

/// The items of a listing, or none from a daemon of release 0.1.0, which has no such route.
fn if_served<T>(listing: trimtab::Result<trimtab::Listing<T>>) -> trimtab::Result<Vec<T>> {
    match listing {
        Err(error) if error.fields().iter().any(|bad| bad.field == "path") => Ok(Vec::new()),
        other => other.map(|listing| listing.items),
    }
}

/// Turns `NotFound` into none.
fn found<T>(result: trimtab::Result<T>) -> trimtab::Result<Option<T>> {
    match result {
        Err(error) if error.code() == trimtab::ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}
