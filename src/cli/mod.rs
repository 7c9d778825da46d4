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
mod namespace;
mod objects;
mod output;
mod ports;
mod rollouts;
mod routers;
mod secrets;
mod serve;
mod status;
mod storage;
mod suggest;
mod tables;
mod target;
mod tasks;
mod text;
mod versions;
mod wait;
mod watch;

use std::process::ExitCode;
use std::rc::Rc;

pub use arguments::Arguments;
use arguments::{Command, Format, listed};
use clap::CommandFactory;
use failure::Outcome;
use logging::Logging;
use namespace::Namespace;
use trimtab::Client;
use trimtab::cell::Shims;
use trimtab::describe::{found, if_served};

/// What every client command has.
struct Context {
    client: Client,
    format: Format,
    namespace: Rc<Namespace>,
}

/// Runs a command, and reports its failure.
pub async fn run(arguments: Arguments, shims: Shims) -> ExitCode {
    let mut finish = logging::Finish::default();
    let Err(failure) = dispatch(arguments, shims).await else { return ExitCode::SUCCESS };
    finish.0.extend(failure.messages);
    ExitCode::from(failure.exit.code())
}

async fn dispatch(Arguments { command, server, credentials, namespace, output }: Arguments, shims: Shims) -> Outcome {
    let (namespace, subject) = (Rc::new(Namespace::new(namespace)?), command.subject());
    match command {
        Command::Serve(_) | Command::Cell(_) | Command::Dev { .. } => namespace.warn_if_unused(),
        _ => Logging::start_for_command(),
    }
    let client = || credentials.client(listed(&server));
    let context = || client().map(|client| Context { client, format: output, namespace: namespace.clone() });
    if let Some((kind, name)) = subject.as_ref().filter(|(_, name)| namespace.is_given() && !name.contains('/')) {
        namespace.must_hold(&client()?, *kind, name).await?;
    }
    let outcome = match command {
        Command::Serve(options) => serve::run(*options).await,
        Command::Cell(options) => cell::run(client()?, *options, shims).await,
        Command::Dev { daemon, offer } => cell::dev(*daemon, *offer, &credentials, shims).await,
        Command::Logs(options) => logs::run(options, output, &namespace, client).await,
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
        Command::Describe { target } => describe::run(&context()?, &target).await,
        Command::Scale { process_guid, instances } => change::scale(&context()?, &process_guid, instances).await,
        Command::History { process_guid } => versions::history(&context()?, &process_guid).await,
        Command::Undo { process_guid, to } => versions::undo(&context()?, &process_guid, to).await,
        Command::Restart { process_guid } => versions::restart(&context()?, &process_guid).await,
        Command::ResumeRouting => routers::resume(&context()?).await,
        Command::Stop { process_guid, indices, all, force } => {
            change::stop(&context()?, &process_guid, indices, all, force).await
        }
        Command::Delete { target, files, force } if files.is_empty() => {
            change::delete(&context()?, &target, force).await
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
        Command::Interpret(options) => interpret::run(output, options, &namespace).await,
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
    };
    match (outcome, subject) {
        (Ok(()), _) => {
            namespace.warn_if_unused();
            Ok(())
        }
        (failure, Some((kind, name))) if let Ok(context) = context() => {
            suggest::after(&context, kind, &name, failure).await
        }
        (failure, _) => failure,
    }
}
