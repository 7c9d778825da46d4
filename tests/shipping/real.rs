//! Every planned change under load, with two daemons on TLS, three cells, and a Traefik set up as in `deploy/`.

use std::cell::Cell as Flag;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::UdpSocket;
use tokio::time::{sleep, timeout};
use trimtab::{AllocationRequest, Client, Query, Selector};

use crate::support::authority::Authority;
use crate::support::cell::{Cell, is_alive};
use crate::support::daemon::{Daemon, Ran, run, text, trimtab};
use crate::support::etcd::process::{free_port, signal};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::routers::Traefik;
use crate::support::{PATIENCE, eventually, until};

const REQUESTS_MAX: usize = 50_000;

struct Site {
    cells: Vec<Cell>,
    daemons: Vec<Daemon>,
    flags: [String; 2],
    client: Client,
    authority: Authority,
    kills_leader: bool,
}

async fn serve(flags: &str) -> Daemon {
    Daemon::spawn(&mut trimtab(&Vec::from_iter(flags.split_whitespace()))).await
}

impl Site {
    async fn start(kills_leader: bool) -> Self {
        let (authority, prefix) = (Authority::new(), fresh_prefix());
        let ((cert, key), tokens) =
            (authority.issue("127.0.0.1"), authority.write("tokens", "admin secret\nrouter for-router"));
        let flags = [0, 1].map(|number| {
            let access = format!("--tls-cert {} --tls-key {} --token-file {}", text(&cert), text(&key), text(&tokens));
            let store = format!("--etcd {} --prefix {prefix} --leader-ttl 3s", SHARED.urls[0]);
            format!("serve --name {number} --listen 127.0.0.1:{} --log-level error {access} {store}", free_port())
        });
        let daemons = join_all(flags.iter().map(|flags| serve(flags))).await;
        let servers = format!("--server {},{} --ca-file {}", daemons[0].url, daemons[1].url, text(&authority.ca_file));
        let cells =
            join_all(["ash", "birch", "cedar"].map(async |id| Cell::start(&format!("cell --id {id} {servers}")).await))
                .await;
        let client = Client::new(daemons.iter().map(|daemon| &daemon.url)).unwrap();
        let client = client.ca_file(&authority.ca_file).unwrap().token("secret").unwrap();
        Self { cells, daemons, flags, client, authority, kills_leader }
    }

    async fn cli(&self, line: &str, input: &str) -> Ran {
        let mut command = trimtab(&Vec::from_iter(line.split(' ')));
        command.env("TRIMTAB_SERVER", format!("{},{}", self.daemons[0].url, self.daemons[1].url));
        run(command.env("TRIMTAB_CA_FILE", &self.authority.ca_file).env("TRIMTAB_TOKEN", "secret"), input).await
    }

    /// Makes a change and waits for its end. The leader may be killed once it has begun, and stays dead until then.
    async fn change(&mut self, (line, input): (&str, &str), wait: &str) -> Ran {
        let leader = eventually("a daemon leads", async || self.client.status().await.ok()?.leader).await;
        let leader: usize = leader.parse().unwrap();
        let has_begun = async || {
            let records = self.client.get_all_actual_lrps(&Query::all()).await.unwrap().items;
            records.iter().any(|record| record.trial || record.stopping || record.leaving_for.is_some())
        };
        let (begun, ()) = tokio::join!(self.cli(line, input), until("the change has begun", has_begun));
        assert!(begun.code == 0 || begun.err.contains("still draining"), "{begun:?}");
        if self.kills_leader {
            self.daemons[leader].end("KILL").await;
        }
        let ended = self.cli(wait, "").await;
        if self.kills_leader {
            self.daemons[leader] = serve(&self.flags[leader]).await;
        }
        ended
    }

    /// An update, a broken version, an undo, a restart, a scale-down and a drain. `scaled` is the manifest for the fifth.
    async fn ship(&mut self, guid: &str, [updated, broken, scaled]: [String; 3], mut serves: impl AsyncFnMut(&str)) {
        let (wait, settle) = (format!("wait {guid} --for updated"), format!("wait {guid}"));
        self.change(("apply -f -", &updated), &wait).await.ok();
        serves("v2").await;
        self.change(("apply -f -", &broken), &wait).await.fails(1, "to version 2, since version 3 made no progress");
        self.cli(&settle, "").await.ok();
        self.change((&format!("undo {guid}"), ""), &wait).await.ok();
        serves("v1").await;
        self.change((&format!("restart {guid}"), ""), &wait).await.ok();
        self.change(("apply -f -", &scaled), &settle).await.ok();
        let records = self.client.get_all_actual_lrps(&Query::all()).await.unwrap().items;
        let cell = records.into_iter().filter(|record| !record.stopping).find_map(|record| record.cell_id).unwrap();
        self.change((&format!("drain {cell} --timeout 0s"), ""), &format!("drain {cell}")).await.ok();
        serves("v1").await;
    }
}

/// Runs `load` again and again, on two lanes, for as long as `work` takes. Says how often that was.
async fn beside(work: impl Future<Output = ()>, load: impl AsyncFn(String)) -> usize {
    let is_done = Flag::new(false);
    let lane = async |lane: u8| {
        for count in 0..REQUESTS_MAX {
            if is_done.get() {
                return count;
            }
            load(format!("{lane}-{count}")).await;
        }
        panic!("the load ended before the work");
    };
    let work = async {
        work.await;
        is_done.set(true);
    };
    let ((), first, second) = tokio::join!(work, lane(0), lane(1));
    first + second
}

async fn no_request_fails(kills_leader: bool) {
    let (mut site, example) = (Site::start(kills_leader).await, include_str!("../../examples/update.yaml"));
    site.cli("apply -f -", example).await.ok();
    let traefik =
        Traefik::as_deployed([&site.daemons[0].url, &site.daemons[1].url], &site.authority.ca_file, "for-router");
    site.cli("wait shop", "").await.ok();
    until("Traefik routes", async || traefik.is_up().await && traefik.ask("GET shop.localhost/", &[]).await == "v1")
        .await;

    let updated = example.replace("v1", "v2");
    let broken = updated.replace("python3", "\"false\"").replace("20000", "3000");
    let serves = async |version: &str| assert_eq!(traefik.ask("GET shop.localhost/", &[]).await, version);
    let work = site.ship("shop", [updated, broken, example.replace("instances: 4", "instances: 2")], serves);
    let sent = beside(work, async |request| {
        let answer = traefik.ask("POST shop.localhost/", &[]).await;
        assert!(answer == "v1" || answer == "v2", "request {request} got {answer}");
        sleep(Duration::from_millis(20)).await;
    });
    let sent = sent.await;
    assert_eq!(traefik.retries().await, 0.0, "no request met an instance that had stopped");
    println!("{sent} requests, and none failed");
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn no_planned_change_fails_a_request() {
    no_request_fails(false).await;
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn nor_does_one_whose_leader_is_killed() {
    no_request_fails(true).await;
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn traefik_retries_what_a_crashed_instance_refuses() {
    let site = Site::start(false).await;
    site.cli("apply -f examples/update.yaml", "").await.ok();
    site.cli("wait shop", "").await.ok();
    let traefik =
        Traefik::as_deployed([&site.daemons[0].url, &site.daemons[1].url], &site.authority.ca_file, "for-router");
    until("Traefik routes", async || traefik.is_up().await && traefik.ask("GET shop.localhost/", &[]).await == "v1")
        .await;
    // With no daemon left, Traefik never hears of the crashes.
    site.daemons.iter().for_each(|daemon| daemon.signal("KILL"));
    for (_, pid) in site.cells.iter().flat_map(Cell::processes).skip(1) {
        signal(pid, "KILL");
        until("it has gone", async || !is_alive(pid)).await;
    }
    for _ in 0..20 {
        assert_eq!(traefik.ask("GET shop.localhost/", &[]).await, "v1");
    }
    assert!(traefik.retries().await > 0.0);
}

/// Takes a server, plays on it for a second, and gives it back. Returns the version that answered.
async fn play(client: &Client, key: &str) -> String {
    let request =
        AllocationRequest::new("default").selector("fleet=arena".parse::<Selector>().unwrap()).request_key(key);
    // A call through the daemon that is killed is sent again, as any matchmaker must.
    let is_cut_off = |error: &trimtab::Error| error.code() == trimtab::ErrorCode::Unavailable;
    let allocate =
        async || Some(client.allocate_server(&request).await).filter(|it| !it.as_ref().is_err_and(is_cut_off));
    let held = eventually("a daemon answers", allocate).await.unwrap_or_else(|error| panic!("{key}: {error}"));
    let (player, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 256]);
    player.connect((held.address.as_str(), held.ports[0].host_port.unwrap())).await.unwrap();
    for _ in 0..10 {
        sleep(Duration::from_millis(100)).await;
        player.send(b"move").await.unwrap();
        timeout(PATIENCE, player.recv(&mut answer))
            .await
            .unwrap()
            .unwrap_or_else(|error| panic!("{key} was ended: {error}"));
    }
    until("it is released", async || {
        !client.release_server("default", &held.name, key).await.as_ref().is_err_and(is_cut_off)
    })
    .await;
    String::from_utf8_lossy(&answer).split([' ', ':']).nth(1).unwrap().to_owned()
}

async fn no_match_ends(kills_leader: bool) {
    let mut site = Site::start(kills_leader).await;
    let example = include_str!("../../examples/fleet.yaml")
        .replace("buffer: 2", "buffer: 6")
        .replace("max_instances: 10", "max_instances: 20");
    let example = example + "update: {max_surge: 50%, min_ready_ms: 500, progress_deadline_ms: 20000}\n";
    site.cli("apply -f -", &example).await.ok();
    until("the buffer is full", async || site.cli("describe arena", "").await.ok().contains("6 ready")).await;

    let updated = example.replace("\"1\"", "\"2\"");
    let broken = updated.replace("python3", "\"false\"").replace("20000", "3000");
    let (client, mut count) = (site.client.clone(), 0);
    let serves = async |version: &str| {
        count += 1;
        assert_eq!(play(&client, &format!("check-{count}")).await, version);
    };
    let work = site.ship("arena", [updated, broken, example.replace("buffer: 6", "buffer: 5")], serves);
    println!(
        "{} matches, and none was refused or ended",
        beside(work, async |key| drop(play(&client, &key).await)).await
    );
}

#[tokio::test]
#[ignore = "takes a while: make test-all"]
async fn no_planned_change_ends_a_match_or_refuses_one() {
    no_match_ends(false).await;
}

#[tokio::test]
#[ignore = "takes a while: make test-all"]
async fn nor_does_one_to_a_fleet_whose_leader_is_killed() {
    no_match_ends(true).await;
}
