//! The log family: brings instances' output from their cells to a reader.
//!
//! Cells open no port, so the process that has the reader stores a short-lived request for each cell, and the cell sends
//! it the lines. Those pass through memory alone.

mod feed;
mod handle;
mod source;

use dashmap::DashMap;
pub use handle::{LogStream, Logs};
use trimtab_engine::controller::{Controller, Outcome, Spec, Work};
use trimtab_engine::election::Duty;
use trimtab_engine::{Blueprint, Core};
use trimtab_schemas::{LogRequest, Result, Timing};

trimtab_engine::owns!(LogRequest);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing) {
    blueprint.controller(LogFamily::default(), Spec::new("logs", Duty::Never, timing.pass_interval));
}

/// Requests expire by themselves, so the family has nothing to reconcile.
#[derive(Default)]
struct LogFamily {
    /// The feeds that have a reader in this process, by cell and name.
    inboxes: DashMap<(String, String), feed::Inbox>,
}

impl Controller for LogFamily {
    type Key = ();
    type Report = ();

    async fn run(&self, _: &Core, _: Work<()>) -> Result<Outcome<Self>> {
        Ok(Outcome::default())
    }
}
