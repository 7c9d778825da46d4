//! The `trimtab` binary: the daemon, the cell, and the command line that talks to them.

mod cell;
mod cli;
mod crypto;
mod server;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    cli::run(cli::Arguments::read()).await
}
