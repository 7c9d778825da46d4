//! Logs, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::output::complain;

/// How many lines may wait for standard error before more are dropped.
const WAITING_LINES_MAX: usize = 4096;
/// A log that nobody reads delays an exit by this much.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

static IS_JSON: AtomicBool = AtomicBool::new(false);
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();
/// Dropping this writes the lines that wait, for up to a second.
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

pub(super) fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |count| count.dropped_lines() as u64)
}

/// Standard error, and how many dropped lines it has been told of.
struct Lossy(u64);

impl Write for Lossy {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write(line)
    }

    /// Called whenever no line is waiting.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = dropped_lines();
        if let lines @ 1.. = dropped - std::mem::replace(&mut self.0, dropped) {
            tracing::warn!(lines, "dropped some of the log, since standard error was not being read");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    /// One object a line
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Log options")]
pub(super) struct Logging {
    /// How much to log: error, warn, info or debug
    #[arg(long, env = "TRIMTAB_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// How to write logs
    #[arg(long, env = "TRIMTAB_LOG_FORMAT", value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
}

impl Logging {
    /// A command's log stays in order with its other messages.
    pub(super) fn start_for_command() {
        Self { log_level: Level::INFO, log_format: LogFormat::Text }.start_on(BoxMakeWriter::new(io::stderr));
    }

    /// A daemon or a cell must never wait for whoever reads its log, so a thread of its own writes that.
    pub(super) fn start(&self) {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES_MAX).thread_name("trimtab-log");
        let (writer, guard) = builder.finish(Lossy(0));
        DROPPED.get_or_init(|| writer.error_counter());
        WRITER.lock().into_iter().zip([guard]).for_each(|(mut slot, guard)| *slot = Some(guard));
        self.start_on(BoxMakeWriter::new(writer));
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
            tracing::error!(backtrace = backtrace.map(tracing::field::display), "{panic}");
        }));
    }

    /// Logs our own messages from the level up, and other crates' warnings.
    fn start_on(&self, writer: BoxMakeWriter) {
        let level = self.log_level;
        let levels = Targets::new().with_target("trimtab", level).with_default(level.min(Level::WARN));
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(levels).init();
        IS_JSON.store(self.log_format == LogFormat::Json, Ordering::Relaxed);
    }
}

/// Ends the log when it is dropped, even by a panic, and says why the command has failed if it has.
#[derive(Default)]
pub(super) struct Finish(pub(super) Vec<String>);

impl Drop for Finish {
    fn drop(&mut self) {
        let (mut failures, writer) = (std::mem::take(&mut self.0), WRITER.lock().ok().and_then(|mut it| it.take()));
        // Plain text would break a stream of JSON.
        if IS_JSON.load(Ordering::Relaxed) {
            failures.drain(..).for_each(|message| tracing::error!("{message}"));
        }
        let say_why = move || failures.iter().for_each(|message| complain("error", message));
        let Some(writer) = writer else { return say_why() };
        let (running, ended) = mpsc::channel::<()>();
        let last_words = move || {
            drop(writer);
            say_why();
            drop(running);
        };
        drop(std::thread::Builder::new().spawn(last_words));
        let _ = ended.recv_timeout(LAST_WORDS_TIMEOUT);
    }
}
