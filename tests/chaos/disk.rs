//! The local backend on a small file system of its own, which fills again and again.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;
use trimtab::{ErrorCode, Store, Timing};
use trimtab_engine::backend::local::LocalBackend;

use crate::api::Api;
use crate::ledger::dump;
use crate::run::{LEADER_TTL, PASS_INTERVAL, Run};
use crate::setting;
use crate::small_disk::SmallDisk;
use crate::tally::Tally;
use crate::work::{Scale, Subscribers};

async fn fill_and_free(disk: &SmallDisk, tally: &mut Tally) {
    let backend = Arc::new(LocalBackend::new(Some(disk.path().join("store"))));
    let timing =
        Timing::default().leader_ttl(LEADER_TTL).pass_interval(PASS_INTERVAL).retire_delay(Duration::from_secs(1));
    let store = Store::builder()
        .converge(true)
        .place(true)
        .timing(timing)
        .controller(crate::work::Clerk)
        .open_backend(backend.clone())
        .await
        .unwrap();
    let apis = Rc::new(RefCell::new(vec![Api::Embedded(store.clone(), CancellationToken::new())]));
    let (subscribers, run) = (Subscribers::start(&apis, 0), Run::start(&apis, backend, Scale::REAL, 0, 0).await);
    for _ in 0..2 + setting("FAULTS").unwrap_or(0) / 20 {
        tokio::time::sleep(Duration::from_secs(2)).await;
        disk.fill();
        run.until_refused(ErrorCode::NoSpace).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        disk.free();
        run.until_all_write().await;
        tally.add("faults", 1);
    }
    let history = run.finish(&subscribers).await;
    store.shutdown().await;
    tally.judge("disk", &history).unwrap();

    let reopened = dump(&LocalBackend::new(Some(disk.path().join("store")))).await;
    let mut lasting =
        history.end.values.iter().filter(|(key, _)| key.starts_with(b"desired/") || key.starts_with(b"member/"));
    assert!(lasting.all(|value| reopened.values.contains(value)), "the file lacks what the store had");
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces: make test-all"]
async fn a_full_disk_breaks_no_guarantee() {
    let mut tally = Tally::default();
    LocalSet::new().run_until(fill_and_free(&SmallDisk::mount(64), &mut tally)).await;
    println!("\nThe full disk:\n{tally}");
}
