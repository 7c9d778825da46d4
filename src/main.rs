//! The `trimtab` binary: the daemon, the cell, and the command line that talks to them.

mod allocator;
mod cell;
mod cli;
mod crypto;
mod server;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn main() -> ExitCode {
    // Shims are forked from this process, so it must have no runtime, and each shares whatever it has not touched.
    if std::env::args_os().skip(1).eq([cell::shim::COMMAND]) {
        return cell::shim::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    run()
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> ExitCode {
    cli::run(cli::Arguments::read()).await
}
