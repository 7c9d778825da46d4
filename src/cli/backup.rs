//! `trimtab export` and `trimtab import`.

use std::io::{BufReader, BufWriter, IsTerminal, Write};
use std::path::Path;

use clap::{Arg, Args};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use trimtab::describe::layout::age;
use trimtab::{Backup, Client, Error, ErrorCode, Store, StoreBuilder, StreamExt};
use trimtab_schemas::words::counted;

use super::arguments::Format;
use super::failure::{Exit, Failure, Outcome};
use super::output::complain;
use super::serve::stop_signal;
use super::storage::Storage;
use super::text;

#[derive(Args)]
#[command(after_help = "It goes through a daemon, unless you give --data-dir or --etcd.")]
// A daemon's variables must not take the command past `--server`, or to another store than the one typed.
#[command(mut_args = |argument: Arg| argument.env(None))]
pub(super) struct Reach {
    #[command(flatten)]
    storage: Storage,
}

enum Target {
    Daemon(Client),
    Store(Store),
}

impl Target {
    async fn open(
        reach: &Reach,
        builder: StoreBuilder,
        client: impl FnOnce() -> trimtab::Result<Client>,
    ) -> Outcome<Self> {
        Ok(if reach.storage.is_named() {
            Self::Store(reach.storage.open(builder).await?)
        } else {
            Self::Daemon(client()?)
        })
    }

    async fn close(self) {
        if let Self::Store(store) = self {
            store.shutdown().await;
        }
    }
}

pub(super) async fn export(reach: &Reach, client: impl FnOnce() -> trimtab::Result<Client>) -> Outcome {
    if std::io::stdout().is_terminal() {
        return Err(Failure::new(Exit::BadInput, "send the backup to a file or a pipe, as in `trimtab export > FILE`"));
    }
    // A new, empty store's backup would pass for the one that was meant.
    let target = Target::open(reach, Store::builder().create(false), client).await?;
    let written = write_out(&target).await;
    target.close().await;
    written
}

async fn write_out(target: &Target) -> Outcome {
    let mut pieces = match target {
        Target::Daemon(client) => client.export().await?,
        Target::Store(store) => store.export().await?,
    };
    // Unlike other output, a backup whose reader has gone is a failure.
    let cannot_write =
        |error: std::io::Error| Failure::new(Exit::Other, format_args!("cannot write the backup: {error}"));
    let mut output = BufWriter::new(std::io::stdout());
    while let Some(piece) = pieces.next().await {
        output.write_all(&piece?).map_err(cannot_write)?;
    }
    output.flush().map_err(cannot_write)
}

fn read(file: &Path) -> Outcome<Backup> {
    let source =
        text::open(file).map_err(|fault| Failure::new(Exit::BadInput, fault.in_file(&file.to_string_lossy())))?;
    Backup::read(BufReader::new(source)).map_err(|error| Failure::from(error).at(file.display()))
}

pub(super) async fn import(
    file: &Path,
    dry_run: bool,
    reach: &Reach,
    client: impl FnOnce() -> trimtab::Result<Client>,
    format: Format,
) -> Outcome {
    let backup = read(file)?;
    let (records, revision) = (backup.records(), backup.revision());
    if !dry_run {
        let target = Target::open(reach, Store::builder(), client).await?;
        let imported = write_in(&target, &backup).await;
        target.close().await;
        imported?;
    }
    let summary = json!({"records": records, "revision": revision, "taken_at": backup.taken_at(), "dry_run": dry_run});
    let verb = if dry_run { "checked the file, and no store:" } else { "imported" };
    format.show(&summary, |_| {
        format!("{verb} {}, taken {} ago at revision {revision}", counted(records, "record"), age(backup.taken_at()))
    })
}

async fn write_in(target: &Target, backup: &Backup) -> Outcome {
    // It is drawn only on a terminal.
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} records, {eta} left").expect("the template is sound");
    let (bar, mut reached) = (ProgressBar::new(backup.records()).with_style(style), None);
    let progress = |imported: u64| {
        if reached.replace(imported).is_none() && imported > 0 {
            complain("note", &format!("resuming after {imported} of {} records", backup.records()));
            bar.set_position(imported);
            bar.reset_eta();
        }
        bar.set_position(imported);
    };
    let import = async {
        match target {
            Target::Daemon(client) => client.import(backup, progress).await,
            Target::Store(store) => store.import(backup, progress).await,
        }
    };
    let result = tokio::select! {
        result = import => result,
        () = stop_signal()? => Err(Error::unavailable("interrupted").with_unknown_outcome(true)),
    };
    bar.finish_and_clear();
    result.map_err(|error| {
        let is_taken = error.code() == ErrorCode::Conflict;
        let mut failure = Failure::from(error);
        failure.messages.extend(
            is_taken.then(|| "import into a new --data-dir or --prefix, and then start the daemons on it".to_owned()),
        );
        let advice =
            |count| format!("at least {count} of {} records are in; run this again to resume", backup.records());
        failure.messages.extend(reached.map(advice));
        failure
    })
}
