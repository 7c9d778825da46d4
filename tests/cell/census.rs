//! Confirming all that a cell runs in one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use trimtab::Census;

use crate::support::cell::{Cell, Platform, shell};
use crate::support::http::send;
use crate::support::world::{On, World};
use crate::support::{holder, lobby, until};

#[tokio::test]
async fn a_census_is_confirmed_only_if_it_is_of_what_runs() {
    let world = World::new(On::Local).await;
    let confirms = async |cell: &str, running: &[(u32, &str)]| {
        let census = Census::from_iter(running.iter().map(|(index, who)| holder(*index, who)));
        world.site.writes_nothing(world.store.cells().confirm(cell, &census)).await.unwrap()
    };
    world.lrps.desire_lrp(&lobby(4)).await.unwrap();
    for (index, who) in [(0, "k0@ash"), (1, "k1@ash"), (2, "k2@birch")] {
        world.run(index, who).await.unwrap();
    }
    world.claim(3, "k3@ash").await.unwrap();
    assert!(confirms("ash", &[(1, "k1@ash"), (0, "k0@ash")]).await && confirms("cedar", &[]).await);
    for wrong in [&[(0, "k0@ash")][..], &[(0, "k1@ash"), (1, "k0@ash")], &[(0, "k0@ash"), (1, "k1@ash"), (3, "k3@ash")]]
    {
        assert!(!confirms("ash", wrong).await, "{wrong:?}");
    }
    world.crash(0, "k0@ash").await.unwrap();
    world.crash(2, "k2@birch").await.unwrap();
    assert!(confirms("ash", &[(1, "k1@ash")]).await && confirms("birch", &[]).await);
    // From `printf lobby/1/k1 | sha256sum`.
    assert_eq!(json!(Census::from_iter([holder(1, "k1@ash")])), json!({"instances": 1, "digest": "47026df3d40859e9"}));
}

/// What a proxy has seen, and whether it turns each confirmation into a denial.
#[derive(Default)]
struct Seen {
    confirmations: AtomicUsize,
    watches: AtomicUsize,
    denies: AtomicBool,
}

async fn relay(mut from: impl AsyncReadExt + Unpin, mut to: impl AsyncWriteExt + Unpin, seen: &Seen) -> Option<()> {
    let mut buffer = vec![0; 65_536];
    loop {
        let count = from.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
        let mut text = String::from_utf8_lossy(&buffer[..count]).into_owned();
        seen.watches.fetch_add(text.matches("GET /v1/events").count(), Ordering::SeqCst);
        seen.confirmations.fetch_add(text.matches(r#"{"confirmed":true}"#).count(), Ordering::SeqCst);
        if seen.denies.load(Ordering::SeqCst) && text.contains("confirmed") {
            text = text.replace("content-length: 18", "content-length: 19").replace("true", "false");
        }
        to.write_all(text.as_bytes()).await.ok()?;
    }
}

#[tokio::test]
async fn a_real_cell_confirms_what_it_runs_and_reads_the_store_again_if_that_is_denied() {
    let (platform, seen) = (Platform::start("", "--stack none").await, Arc::<Seen>::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, daemon, shared) = (listener.local_addr().unwrap(), platform.daemon.url[7..].to_owned(), seen.clone());
    tokio::spawn(async move {
        while let Ok((cell, _)) = listener.accept().await {
            let (daemon, seen) = (TcpStream::connect(&daemon).await.unwrap(), shared.clone());
            let ((from_cell, to_cell), (from_daemon, to_daemon)) = (cell.into_split(), daemon.into_split());
            tokio::spawn(async move {
                tokio::join!(relay(from_cell, to_daemon, &seen), relay(from_daemon, to_cell, &seen))
            });
        }
    });
    let cell = Cell::start(&format!("cell --id cedar --ttl 2s --server {address}")).await;
    platform.desire(shell("web", 2, "exec sleep 600")).await;
    platform.running("web", 2).await;
    let (processes, confirmed) = (cell.processes(), seen.confirmations.load(Ordering::SeqCst));
    until("it is confirmed", async || seen.confirmations.load(Ordering::SeqCst) > confirmed).await;
    let empty = json!({"instances": 0, "digest": "0000000000000000"});
    assert_eq!(send(&platform.daemon, "POST /v1/cells/cedar/confirm", empty).await.body, json!({"confirmed": false}));

    let watches = seen.watches.load(Ordering::SeqCst);
    seen.denies.store(true, Ordering::SeqCst);
    until("it reads again", async || seen.watches.load(Ordering::SeqCst) > watches).await;
    assert_eq!(cell.processes(), processes);

    // A value that cannot be read is no sign that its instance is unwanted.
    seen.denies.store(false, Ordering::SeqCst);
    let sound = String::from_utf8(platform.site.get("actual/web/0000000001").await.unwrap().bytes).unwrap();
    platform.site.set("actual/web/0000000001", Some("damaged")).await;
    for _ in 0..2 {
        let watches = seen.watches.load(Ordering::SeqCst);
        until("it has read the store again", async || seen.watches.load(Ordering::SeqCst) > watches).await;
    }
    assert_eq!(cell.processes(), processes);

    // Once it is mended to name another cell, which no event says here, the instance is unwanted.
    platform.site.set("actual/web/0000000001", Some(&sound.replace("cedar", "elsewhere"))).await;
    until("one has ended", async || processes.iter().any(|process| !cell.processes().contains(process))).await;
}
