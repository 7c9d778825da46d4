//! Logs, on standard error.

use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::output::complain;

static IS_JSON: AtomicBool = AtomicBool::new(false);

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
    pub(super) const FOR_COMMANDS: Self = Self { log_level: Level::INFO, log_format: LogFormat::Text };

    /// Logs our own messages from the level up, and other crates' warnings.
    pub(super) fn start(&self) {
        let level = self.log_level;
        let levels = Targets::new().with_target("trimtab", level).with_default(level.min(Level::WARN));
        // It would warn of every client who leaves in mid-reply.
        let levels = levels.with_target("actix_http::h2", Level::ERROR);
        // And of every one who speaks TLS to a plain port, without saying who.
        let levels = levels.with_target("actix_http::h1", LevelFilter::OFF);
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(levels).init();
        IS_JSON.store(self.log_format == LogFormat::Json, Ordering::Relaxed);
    }
}

/// Says why a command has failed, without breaking a stream of JSON.
pub(super) fn report_failure(message: &str) {
    if IS_JSON.load(Ordering::Relaxed) { tracing::error!("{message}") } else { complain("error", message) }
}
