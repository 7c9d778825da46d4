//! The `trimtab` binary: the daemon, the cell, and the command line that talks to them.

mod allocator;
mod cli;

use std::process::ExitCode;

use trimtab::cell::Shims;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn main() -> ExitCode {
    run(Shims::this_program().expect("no runtime has been started"))
}

#[tokio::main(flavor = "current_thread")]
async fn run(shims: Shims) -> ExitCode {
    cli::run(cli::Arguments::read(), shims).await
}
