//! `trimtab logs`: prints what cells have kept of a process's or a task's output.

mod local;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use trimtab::describe::layout::{or_dash, printable};
use trimtab::{Client, ErrorCode, LogLine, LogQuery, LogStream, StreamExt, json};
use trimtab_schemas::check::checked_guid;

use super::arguments::{Format, namespaced};
use super::failure::{Exit, Failure, Outcome};
use super::namespace::Namespace;
use super::output::{complain, print};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
pub(super) const LINES_AT_ONCE: usize = 512;

#[derive(Args)]
pub(super) struct Logs {
    /// A process, a task, or one instance or game server
    pub(super) name: String,
    /// Only this index. Without it, each line of a process starts with its index
    index: Option<u32>,
    /// Keep printing as more is written
    #[arg(short, long)]
    follow: bool,
    /// Show when each line was written
    #[arg(short, long)]
    timestamps: bool,
    /// Show which instance wrote each line
    #[arg(long)]
    instances: bool,
    /// Start with the last lines of each index only
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Ask no daemon, and read the folder of a cell or of `trimtab dev` on this machine
    #[arg(long, env = "TRIMTAB_CELL_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// A line as a terminal may show it.
pub(super) fn for_terminal(text: &str) -> String {
    printable(&text.replace('\t', "    "))
}

impl Logs {
    fn query(&self) -> LogQuery {
        let mut query = LogQuery::all().follow(self.follow);
        (query.index, query.tail) = (self.index, self.tail);
        query
    }

    /// `prefix` gives what tells a line from the others.
    fn show(&self, format: Format, lines: &[LogLine], prefix: impl Fn(&LogLine) -> String) -> Outcome {
        let mut text = String::new();
        for line in lines {
            if line.warning {
                print(&std::mem::take(&mut text))?;
                complain("warning", &line.text);
            } else if format == Format::Table {
                let time = self
                    .timestamps
                    .then(|| or_dash(line.time.map(|time| humantime::format_rfc3339_millis(time.into()))));
                let asked = time.into_iter().chain(self.instances.then(|| or_dash(line.instance.as_ref())));
                let asked: String = asked.map(|part| printable(&part) + " | ").collect();
                text += &format!("{}{asked}{}\n", prefix(line), for_terminal(&line.text));
            } else {
                text += &format!("{}{}\n", if format == Format::Yaml { "--- " } else { "" }, json!(line));
            }
        }
        print(&text)
    }

    async fn show_stream(&self, format: Format, name: &str, lines: LogStream) -> Outcome {
        // An instance of a process is named after its index, and no other name says what it is the log of.
        let prefix = |line: &LogLine| {
            let is_process = |index: &u32| {
                let stem = format!("{}-{index}-", trimtab_schemas::check::cut(name, 100));
                line.instance.as_ref().is_none_or(|instance| instance.starts_with(&stem) || !instance.starts_with(name))
            };
            line.index
                .filter(|index| self.index.is_none() && is_process(index))
                .map(|index| format!("{index} | "))
                .unwrap_or_default()
        };
        let (mut lines, mut has_output, mut has_warning) = (lines.ready_chunks(LINES_AT_ONCE), false, false);
        while let Some(ready) = lines.next().await {
            let read = Vec::from_iter(ready.iter().flatten().cloned());
            has_output |= read.iter().any(|line| !line.warning);
            has_warning |= read.iter().any(|line| line.warning);
            self.show(format, &read, prefix)?;
            ready.into_iter().try_for_each(|line| line.map(drop))?;
        }
        if let Some(index) = self.index.filter(|_| !has_output && !has_warning && self.tail != Some(0)) {
            complain("warning", &format!("{name} has no output at index {index}; for the last lines, give --tail"));
        }
        match has_warning && !has_output {
            true if local::has_log(self, name) => local::run(self, format, name).await,
            true => Err(Failure::silent(Exit::Unavailable)),
            false => Ok(()),
        }
    }
}

/// If no daemon or no cell has an answer, the folders that cells use by default are read, where those have such a log.
pub(super) async fn run(
    mut asked: Logs,
    format: Format,
    namespace: &Namespace,
    client: impl FnOnce() -> trimtab::Result<Client>,
) -> Outcome {
    // A game server's name is enough to find its log. To Docker, `-n` is the number of lines.
    if let Some(lines) = namespace.get().filter(|given| given.parse::<u32>().is_ok()) {
        complain("warning", &format!("-n names a namespace; for the last lines, give --tail {lines}"));
    }
    // Other commands print an index as `db/0`.
    let indexed = asked.name.split_once('/').and_then(|(name, index)| Some((name.to_owned(), index.parse().ok()?)));
    if let Some((name, index)) = indexed.filter(|_| asked.index.is_none()) {
        (asked.name, asked.index) = (name, Some(index));
    }
    let name = checked_guid(namespaced(&asked.name).1)?;
    if asked.data_dir.is_some() {
        return local::run(&asked, format, name).await;
    }
    let (client, mut has_warned) = (client()?, false);
    loop {
        match client.read_logs(name, &asked.query()).await {
            Ok(lines) => return asked.show_stream(format, name, lines).await,
            Err(_) if local::has_log(&asked, name) => return local::run(&asked, format, name).await,
            Err(error) if asked.follow && matches!(error.code(), ErrorCode::NotFound | ErrorCode::Unavailable) => {
                if !std::mem::replace(&mut has_warned, true) {
                    complain("warning", &format!("{error}; waiting"));
                }
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}
