//! The `trimtab` binary: the daemon, and the command line that talks to it.

mod cli;
mod server;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    cli::run(cli::Arguments::read()).await
}
