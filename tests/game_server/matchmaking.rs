//! Ports, game servers and allocation through the built binary.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use trimtab::{
    Availability, CellRegistration, Client, ErrorCode, EventKind, Instance, PortMapping, Precondition, Query, Result,
    ServerUpdate, WatchOptions, WorkloadPhase, json,
};

use crate::support::daemon::Daemon;
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::servers::{host_ports, phase, request, server, spec};
use crate::support::{code, kinds, lobby, seconds, take, until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/game-server.yaml");

async fn appear(client: &Client, cell: &str) {
    client.heartbeat_cell(&CellRegistration::new(cell, "linux").host("10.0.0.7").ttl(seconds(3_600))).await.unwrap();
}

#[tokio::test]
async fn a_match_is_served_from_the_command_line() {
    let daemon = Daemon::local().await;
    appear(&daemon.client, "ash").await;
    let example = std::fs::read_to_string(EXAMPLE).unwrap();
    let cli = async |line: &str| daemon.cli_with(line, &example).await;
    assert_eq!(cli("apply -f -").await.ok().matches("created").count(), 2);
    assert!(cli("describe gs arena-1").await.ok().contains("waiting for its runtime"));
    cli("gs report arena-1 running").await.ok();
    cli("gs ping default/arena-1").await.ok();
    assert!(cli("describe gs arena-1").await.ok().contains("not ready until these conditions are True: map"));
    cli("allocate").await.fails(1, "no game server in default fits");
    cli("gs set arena-1 --condition map=true").await.ok();
    assert!(cli("gs reserve arena-1 30s").await.ok().contains("Reserved"));
    cli("gs unreserve arena-1").await.ok();

    let line = "allocate -l fleet=duel -l fleet=arena --key m-41 --label match=m-41 --counter players=4 -o json";
    let held = cli(line).await.json();
    assert_eq!((&held["address"], &held["ports"][0]["host_port"]), (&json!("10.0.0.7"), &json!(7000)));
    assert_eq!(cli(line).await.json(), held);
    assert!(cli("allocate --availability allocated --counter players=4").await.ok().contains("game=7000/UDP"));
    assert!(
        cli("get gs -l match=m-41 --state running --availability allocated").await.ok().contains("default/arena-1")
    );
    assert_eq!(cli("get allocations m-41 -o json").await.json(), held);
    assert!(cli("ports show ash --range game").await.ok().contains("game-server/default/arena-1"));

    assert_eq!(cli("diff -f -").await.ok(), "");
    let exported = cli("get gs -o yaml").await.ok();
    assert!(daemon.cli_with("apply -f -", &exported).await.ok().contains("unchanged"));
    daemon.cli_with("apply -f -", &example.replace("7777", "7778")).await.fails(4, "spec.ports: cannot change");

    cli("release m-41").await.ok();
    cli("release m-41").await.fails(3, "does not exist");
    cli("taint ash ToBeDeletedByClusterAutoscaler").await.ok();
    assert!(cli("converge").await.ok().contains("1 game servers reconciled"));
    assert!(cli("describe gs arena-1").await.ok().contains("its cell is about to be removed"));
    assert!(cli("delete -f -").await.ok().contains("deleting"));
    cli("gs report arena-1 gone").await.ok();
    cli("get gs arena-1").await.fails(3, "default/arena-1 does not exist");
    assert!(cli("watch --after 1 --name arena-1 --kinds allocation_created --count 1").await.ok().contains("m-41"));
    cli("allocate -l a=b=c").await.fails(2, "is not a selector");
}

#[tokio::test]
async fn pools_are_served_from_the_command_line() {
    let daemon = Daemon::local().await;
    appear(&daemon.client, "ash").await;
    daemon.cli("ports set-used ash admin 10001,80").await.ok();
    assert_eq!(daemon.cli("ports allocate ash red --count 2 --contiguous").await.ok(), "10002\n10003\n");
    assert!(daemon.cli("get holdings").await.ok().contains("10002-10003"));
    assert!(daemon.cli("get ranges").await.ok().contains("20000"));
    daemon.cli("ports allocate ash red --holder r9").await.fails(4, "already owns other ports");
    daemon.cli("ports allocate ash blue --count 0").await.fails(2, "count: must be at least 1");
    daemon.cli("ports allocate oak blue").await.fails(2, "no cell has registered as oak");
    daemon.cli("ports release ash red").await.ok();
    assert!(daemon.cli("ports show ash").await.ok().contains("10000 free"));
}

#[tokio::test]
async fn the_client_has_the_stores_conditions_and_filters() {
    let daemon = Daemon::local().await;
    let client = &daemon.client;
    appear(client, "ash").await;
    assert_eq!(client.get_port_range("default").await.unwrap().min, 10_000);
    let options = WatchOptions::new().namespace("eu").name("s1").kinds([EventKind::GameServerChanged]);
    let mut events = client.watch(options).await.unwrap();
    let first = client.put_game_server_if(&server("s1", spec("ash")), Precondition::Absent).await.unwrap().record;
    client.put_game_server(&server("s2", spec("ash"))).await.unwrap();
    assert_eq!(code(client.put_game_server_if(&first, Precondition::Absent).await), ErrorCode::AlreadyExists);
    client.update_game_server("eu", "s2", &ServerUpdate::new().label("a", "2")).await.unwrap();
    let as_it_was = Precondition::Tag(first.tag.unwrap());
    client.put_game_server_if(&first.clone().label("a", "1"), as_it_was).await.unwrap();
    assert_eq!(code(client.put_game_server_if(&first, as_it_was).await), ErrorCode::Conflict);
    assert_eq!(code(client.delete_game_server_if("eu", "s1", as_it_was).await), ErrorCode::Conflict);
    let events = take(&mut events, 1).await;
    assert!(kinds(&events) == ["game_server_changed"] && events[0].json().contains(r#""a":"1""#));

    let query =
        Query::all().namespace("eu").labels("a in (1,2)".parse().unwrap()).availability(Availability::Idle).limit(1);
    let page = client.list_game_servers(&query).await.unwrap();
    assert_eq!(client.list_game_servers(&query.next(page.next.unwrap())).await.unwrap().items[0].name, "s2");
    assert_eq!(code(client.release_server("eu", "s1", "m1").await), ErrorCode::StaleAllocation);
}

/// The ports that callers were told are theirs, and that they have not begun to give back.
type Promised = RefCell<BTreeMap<u16, String>>;

fn promise(promised: &Promised, port: u16, holder: &str) {
    assert_eq!(promised.borrow_mut().insert(port, holder.to_owned()), None, "{port} was given to {holder} too");
}

/// Takes ports in one of the three ways, and gives every other lot back, until the daemon dies.
async fn churn(client: &Client, promised: &Promised, worker: u32, round: u32) -> Result<()> {
    for turn in 0..100 {
        let (name, index) = (format!("r{round}-w{worker}-{turn}"), (round * 4 + worker / 3) * 100 + turn);
        let ports = match worker % 3 {
            0 => client.allocate_ports("ash", "default", &name, "h", 2, true).await?,
            1 => {
                let claimed =
                    client.report_actual_lrp_as_starting(&Instance::new("lobby", index, &name, "ash")).await?;
                claimed.assigned_ports.iter().filter_map(|port| port.host_port).collect()
            }
            _ => {
                client.put_game_server(&server(&name, spec("ash"))).await?;
                host_ports(&client.report_workload("eu", &name, &phase(WorkloadPhase::Running)).await?)
                    .into_iter()
                    .flatten()
                    .collect()
            }
        };
        ports.iter().for_each(|port| promise(promised, *port, &name));
        if turn % 2 == 1 {
            promised.borrow_mut().retain(|port, _| !ports.contains(port));
            give_back(client, worker % 3, &name, index).await?;
        }
    }
    Ok(())
}

async fn give_back(client: &Client, way: u32, name: &str, index: u32) -> Result<()> {
    match way {
        0 => client.release_ports("ash", "default", name, "h").await,
        1 => client.remove_actual_lrp_for_index("lobby", index, name).await,
        _ => {
            client.report_workload("eu", name, &phase(WorkloadPhase::Gone)).await?;
            client.delete_game_server("eu", name).await.map(drop)
        }
    }
}

async fn no_port_is_leaked_or_held_twice(flags: &[&str]) {
    let flags = [flags, &["--no-converge"]].concat();
    let (mut daemon, promised) = (Daemon::start(&flags).await, Promised::default());
    appear(&daemon.client, "ash").await;
    daemon.client.desire_lrp(&lobby(1_200).ports([PortMapping::new(80)])).await.unwrap();
    for round in 0..3 {
        let client = daemon.client.clone();
        let kill = async {
            until("there is work in flight", async || promised.borrow().len() > 40 * (round as usize + 1)).await;
            daemon.end("KILL").await
        };
        let (ends, _) = tokio::join!(join_all((0..12).map(|worker| churn(&client, &promised, worker, round))), kill);
        assert!(ends.into_iter().filter_map(Result::err).all(|error| error.code() == ErrorCode::Unavailable));
        daemon = Daemon::start(&flags).await;
        appear(&daemon.client, "ash").await;
    }

    let (client, all) = (&daemon.client, Query::all());
    let holdings = client.list_port_holdings(&all).await.unwrap().items;
    let claims = client.get_all_actual_lrps(&all.clone().cell_id("ash")).await.unwrap().items;
    let servers = client.list_game_servers(&all).await.unwrap().items;
    let mut held: Vec<(u16, String)> = Vec::new();
    held.extend(holdings.iter().flat_map(|holding| holding.ports.iter().map(|port| (*port, holding.ref_id.clone()))));
    held.extend(
        claims.iter().map(|lrp| (lrp.assigned_ports[0].host_port.unwrap(), lrp.instance_guid.clone().unwrap())),
    );
    held.extend(servers.iter().map(|server| (host_ports(server)[0].unwrap(), server.name.clone())));
    assert_eq!(BTreeSet::from_iter(held.iter().map(|(port, _)| port)).len(), held.len(), "a port is held twice");
    assert!(promised.take().into_iter().all(|promise| held.contains(&promise)), "a promised port was lost");
    let free = async || client.get_port_pool("ash", "default").await.unwrap().free as usize;
    assert_eq!(free().await, 10_001 - held.len());

    let holders = holdings.iter().map(|holding| (0, &holding.ref_id, 0));
    let holders = holders.chain(claims.iter().map(|lrp| (1, lrp.instance_guid.as_ref().unwrap(), lrp.index)));
    for (way, name, index) in holders.chain(servers.iter().map(|server| (2, &server.name, 0))) {
        give_back(client, way, name, index).await.unwrap();
    }
    assert_eq!(free().await, 10_001);
}

#[tokio::test]
async fn kill_9_leaks_no_port_on_a_local_store() {
    let folder = tempfile::TempDir::new().unwrap();
    no_port_is_leaked_or_held_twice(&["--data-dir", folder.path().to_str().unwrap()]).await;
}

#[tokio::test]
async fn kill_9_leaks_no_port_on_etcd() {
    no_port_is_leaked_or_held_twice(&["--etcd", &SHARED.urls[0], "--prefix", &fresh_prefix()]).await;
}

#[tokio::test]
async fn a_repeat_through_another_daemon_gets_the_same_server() {
    let flags = ["--etcd", &SHARED.urls[0], "--prefix", &fresh_prefix()];
    let (mut first, second) = tokio::join!(Daemon::start(&flags), Daemon::start(&flags));
    let client = Client::new([&first.url, &second.url]).unwrap();
    appear(&client, "ash").await;
    for name in ["s1", "s2"] {
        client.put_game_server(&server(name, spec("ash"))).await.unwrap();
        client.report_workload("eu", name, &phase(WorkloadPhase::Running)).await.unwrap();
    }
    let held = client.allocate_server(&request("m-41")).await.unwrap();
    first.end("KILL").await;
    assert_eq!(client.allocate_server(&request("m-41")).await.unwrap(), held);
}
