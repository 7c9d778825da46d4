//! Each duty is led by a process that can do it.

use trimtab::*;

use crate::support::daemon::Daemon;
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::world::{On, Site, World};
use crate::support::{lobby, seconds, until};

on_both_backends!(a_process_that_places_does_so_behind_a_leader_that_does_not);

pub async fn leader_of(connection: &impl Connection, duty: &str) -> Option<String> {
    connection.status().await.unwrap().duties.remove(duty).flatten()
}

/// Desires a process on a cell that exists only as a record, and waits until it is placed there.
pub async fn is_placed(connection: &impl Connection, guid: &str) {
    connection.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(seconds(3600))).await.unwrap();
    connection.desire_lrp(&crate::support::process(guid, 1)).await.unwrap();
    let state = async || connection.instance_status(guid).await.unwrap().items.pop().map(|lrp| lrp.state);
    until("it is placed", async || state().await == Some(ActualState::Claimed)).await;
}

async fn lacks_placement(connection: &impl Connection) -> bool {
    let warnings = connection.status().await.unwrap().warnings;
    warnings.iter().any(|warning| warning.contains("no process leads placement"))
}

async fn a_process_that_places_does_so_behind_a_leader_that_does_not(on: On) {
    let world = World::at(Site::new(on), Store::builder().name("embedder").converge(true)).await;
    until("status warns", async || lacks_placement(&world.store).await).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();

    // On a local store a process takes those who stood before it for dead, so the embedder stands again.
    let (placer, _) = world.site.open(Store::builder().name("placer").converge(true).place(true)).await;
    is_placed(&world.store, "web").await;
    assert_eq!(world.record(0).await.state, ActualState::Claimed);
    assert_eq!(leader_of(&world.store, "placement").await.as_deref(), Some("placer"));
    if on == On::Etcd {
        assert_eq!(leader_of(&placer, "convergence").await.as_deref(), Some("embedder"));
    }
    assert!(!lacks_placement(&world.store).await);

    placer.shutdown().await;
    until("status warns again", async || lacks_placement(&world.store).await).await;
}

#[tokio::test]
async fn a_daemon_that_places_does_so_behind_one_that_does_not_and_status_names_both() {
    let place = ["--etcd", &SHARED.urls[0], "--prefix", &fresh_prefix()];
    let first = Daemon::start(&[&place[..], &["--name", "oak", "--no-placement"]].concat()).await;
    until("status warns", async || first.cli("status").await.ok().contains("no process leads placement")).await;

    let _second = Daemon::start(&[&place[..], &["--name", "elm"]].concat()).await;
    is_placed(&first.client, "web").await;
    let duties = &first.cli("status -o json").await.json()["duties"];
    assert_eq!([&duties["convergence"], &duties["placement"]], ["oak", "elm"]);
}
