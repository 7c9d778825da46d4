//! Measures Trimtab beside etcd-client, kube-apiserver, Nomad or itself, in one run.
//!
//! Arguments pick rows by a part of their names, and `--summary` with some runs' files gives their medians and
//! ranges. `docs/performance.md` describes the method.

mod allocation;
#[path = "support/api_server.rs"]
mod api_server;
#[path = "support/authority.rs"]
mod authority;
mod batcher;
mod bounds;
#[path = "support/browser.rs"]
mod browser;
mod cells;
mod chart;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "support/docker.rs"]
mod docker;
mod etcd;
mod fan_out;
mod gangs;
mod http;
mod library;
mod load;
mod lua;
mod needs;
mod ours;
mod overload;
mod page;
mod peer;
mod placement;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "support/process.rs"]
mod process;
mod program;
mod replacement;
mod report;
mod scale;
mod summary;
mod traefik;
mod typed;
mod updates;
mod workloads;

use report::Report;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A benchmark stops at its first error.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// As in the daemon. It serves both sides of a row.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(("--summary", files)) = wanted.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        return summary::print(files);
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    if let missing @ [_, ..] = &needs::check(is_wanted)[..] {
        eprintln!("Nothing was measured. Provide these, or pick other rows with ROWS:\n  {}", missing.join("\n  "));
        std::process::exit(2);
    }
    let report = &mut Report::start();
    library::measure(report, is_wanted).await?;
    http::measure(report, is_wanted).await?;
    if is_wanted("cluster") {
        http::measure_cluster(report).await?;
    }
    bounds::measure(report, is_wanted).await?;
    if is_wanted("agones: gRPC") {
        http::measure_allocator(report).await?;
    }
    if is_wanted("agones: joins and priorities") {
        allocation::measure(report).await?;
    }
    if is_wanted("agones: pings") {
        cells::pings::measure(report).await?;
    }
    if is_wanted("scale") {
        scale::measure(report).await?;
    }
    if is_wanted("updates") {
        updates::measure(report).await?;
    }
    if is_wanted("overload") {
        overload::measure(report).await?;
    }
    if is_wanted("cells") {
        cells::measure(report).await?;
    }
    if is_wanted("workloads") {
        workloads::measure(report).await?;
    }
    if is_wanted("page") {
        page::measure(report).await?;
    }
    Ok(())
}
