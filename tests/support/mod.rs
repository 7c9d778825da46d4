//! What the tests share.

pub mod api_server;
pub mod authority;
pub mod backup;
pub mod browser;
pub mod cell;
pub mod daemon;
pub mod disk;
pub mod docker;
pub mod etcd;
pub mod faulty;
pub mod game;
pub mod http;
pub mod placing;
pub mod routers;
pub mod servers;
pub mod shop;
pub mod table;
pub mod traffic;
pub mod units;
pub mod world;

use std::time::{Duration, Instant};

use etcd::process;
use trimtab::{DesiredLrp, Error, ErrorCode, Event, Instance, RunReport, StreamExt, Watch, json};

/// Only a broken test waits this long. Nothing is asserted about speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs each named `async fn(On)` as two tests, one on each backend.
macro_rules! on_both_backends {
    ($($name:ident),+ $(,)?) => {
        mod on_local {$(
            #[tokio::test]
            async fn $name() {
                super::$name($crate::support::world::On::Local).await;
            }
        )+}

        mod on_etcd {$(
            #[tokio::test]
            async fn $name() {
                super::$name($crate::support::world::On::Etcd).await;
            }
        )+}
    };
}

/// Polls until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Polls until `holds`.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

pub async fn next_item(watch: &mut Watch) -> Option<Result<Event, Error>> {
    let item = tokio::time::timeout(PATIENCE, watch.next()).await.expect("the stream stayed silent");
    item.map(|item| item.map(|event| (*event).clone()))
}

pub async fn take(watch: &mut Watch, count: usize) -> Vec<Event> {
    let mut events = Vec::new();
    while events.len() < count {
        events.push(next_item(watch).await.expect("the stream ended").unwrap());
    }
    events
}

pub fn kinds(events: &[Event]) -> Vec<&'static str> {
    events.iter().map(|event| event.kind().as_str()).collect()
}

#[track_caller]
pub fn code<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorCode {
    result.unwrap_err().code()
}

#[track_caller]
pub fn bad_fields<T: std::fmt::Debug>(result: Result<T, Error>) -> Vec<String> {
    let error = result.unwrap_err();
    assert_eq!(error.code(), ErrorCode::Invalid, "{error}");
    error.fields().iter().map(|bad| bad.field.clone()).collect()
}

pub fn process(guid: &str, instances: u32) -> DesiredLrp {
    DesiredLrp::new(guid, "linux").domain("eu").instances(instances).action(json!({"run": {"path": "/bin/true"}}))
}

pub fn lobby(instances: u32) -> DesiredLrp {
    process("lobby", instances)
}

/// `k1@ash`, at an index of `lobby`.
pub fn holder(index: u32, holder: &str) -> Instance {
    let (instance, cell) = holder.split_once('@').unwrap();
    Instance::new("lobby", index, instance, cell)
}

pub fn address() -> RunReport {
    RunReport::new("10.0.0.7").domain("eu")
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
