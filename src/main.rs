//! The `trimtab` binary: the daemon, the cell, and the command line that talks to them.

mod cell;
mod cli;
mod crypto;
mod server;

use std::process::ExitCode;

/// With glibc's, allocating takes a third of the store's thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    cli::run(cli::Arguments::read()).await
}
