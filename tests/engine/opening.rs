//! Opening and reopening.

use std::time::Duration;

use tempfile::TempDir;
use trimtab::{CellRegistration, ErrorCode, Etcd, Limits, Query, Store, Timing, WatchOptions};

use crate::support::disk::SmallDisk;
use crate::support::etcd::process::free_port;
use crate::support::{bad_fields, lobby, next_item, seconds, take, until};

#[tokio::test]
async fn a_local_store_keeps_records_history_and_leases_across_a_restart() {
    let folder = TempDir::new().unwrap();
    let store = Store::builder().open_local(folder.path().join("a/b")).await.unwrap();
    let mut watch = store.watch(WatchOptions::new()).await.unwrap();
    let start = watch.cursor().clone();
    store.lrps().desire_lrp(&lobby(2)).await.unwrap();
    let ash = CellRegistration::new("ash", "linux").ttl(seconds(600));
    store.cells().heartbeat(&ash).await.unwrap();
    let (events, records) =
        (take(&mut watch, 4).await, store.lrps().get_all_actual_lrps(&Query::all()).await.unwrap().items);
    store.shutdown().await;

    let store = Store::builder().open_local(folder.path().join("a/b")).await.unwrap();
    assert_eq!(store.lrps().get_all_actual_lrps(&Query::all()).await.unwrap().items, records);
    assert_eq!(take(&mut store.watch(WatchOptions::new().after(start)).await.unwrap(), 4).await, events);
    let revision = store.revision().await.unwrap();
    store.cells().heartbeat(&ash).await.unwrap();
    assert_eq!(store.revision().await, Ok(revision));
}

#[tokio::test]
async fn a_local_store_compacts_by_default() {
    let timing = Timing::default().history_retention(Duration::from_millis(100));
    let store = Store::builder().timing(timing).open_in_memory().await.unwrap();
    store.lrps().desire_lrp(&lobby(1)).await.unwrap();
    until("compaction", async || {
        let first = next_item(&mut store.watch(WatchOptions::new().after(2)).await.unwrap()).await.unwrap();
        first.is_err_and(|error| error.code() == ErrorCode::Compacted)
    })
    .await;
}

#[tokio::test]
async fn a_folder_that_is_locked_or_not_a_store_says_so_and_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let _open = Store::builder().open_local(folder.path()).await.unwrap();
    let locked = Store::builder().open_local(folder.path()).await.unwrap_err();
    assert!(locked.to_string().contains(&format!("{}: it is locked", folder.path().display())), "{locked}");

    let other = TempDir::new().unwrap();
    let (file, text) = (other.path().join("trimtab.redb"), "someone's notes\n".repeat(500));
    std::fs::write(&file, &text).unwrap();
    for path in [other.path(), &file] {
        let error = Store::builder().open_local(path).await.unwrap_err();
        assert!(error.to_string().starts_with("cannot open the data folder"), "{error}");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
}

#[tokio::test]
async fn a_first_start_that_was_killed_leaves_nothing_in_the_way() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("trimtab.redb.new"), vec![0; 1 << 20]).unwrap();
    Store::builder().open_local(folder.path()).await.unwrap().lrps().desire_lrp(&lobby(1)).await.unwrap();
    assert_eq!(Vec::from_iter(folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name())), ["trimtab.redb"]);
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces: make test-all"]
async fn a_first_start_on_a_full_disk_works_once_there_is_room() {
    let disk = SmallDisk::mount(8);
    for free_pages in [0, 1, 2, 4, 8] {
        let (folder, spare) = (disk.path().join(format!("store-{free_pages}")), disk.path().join("spare"));
        std::fs::write(&spare, vec![1; 4096 * free_pages]).unwrap();
        disk.fill();
        std::fs::remove_file(spare).unwrap();
        Store::builder().open_local(&folder).await.unwrap_err();
        disk.free();
        let store = Store::builder().open_local(&folder).await.unwrap();
        store.lrps().desire_lrp(&lobby(1)).await.unwrap();
        store.shutdown().await;
    }
}

#[tokio::test]
async fn an_unreachable_etcd_is_named() {
    let url = format!("http://127.0.0.1:{}", free_port());
    let builder = Store::builder().timing(Timing::default().open_timeout(Duration::from_millis(100)));
    let error = builder.open_etcd(Etcd::new([&url])).await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::Unavailable);
    assert!(error.to_string().starts_with(&format!("cannot reach etcd at {url}: Connection refused")), "{error}");
}

#[tokio::test]
async fn bad_settings_are_named() {
    let bad =
        Store::builder().timing(Timing::default().pass_interval(Duration::ZERO)).limits(Limits::default().calls_max(0));
    assert_eq!(bad_fields(bad.open_in_memory().await), ["pass_interval", "calls_max"]);
    let etcd = Etcd::new(["ftp://127.0.0.1:1", "http://127.0.0.1:1", "https://me:secret@127.0.0.1:1"])
        .ca_file("ca.pem")
        .prefix("/");
    let refused = Store::builder().open_etcd(etcd).await;
    assert!(!format!("{refused:?}").contains("secret"));
    assert_eq!(bad_fields(refused), ["prefix", "endpoints", "endpoints", "endpoints"]);
}

#[test]
fn a_store_outlives_the_runtime_that_opened_it() {
    let runtime = || tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let store = runtime().block_on(Store::builder().open_in_memory()).unwrap();
    let second = runtime();
    let applied = second.block_on(second.spawn(async move { store.lrps().desire_lrp(&lobby(1)).await }));
    assert_eq!(applied.unwrap().unwrap().record.instances, 1);
}
