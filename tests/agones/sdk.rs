//! The SDK's rules and shapes, on a real shim. Agones's own client makes the gRPC calls that it can.

use ::agones::Sdk;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async};
use trimtab::*;

use super::wire::{call, framed, survives_nonsense};
use crate::support::cell::Platform;
use crate::support::game::{Game, fleet};
use crate::support::servers::request;
use crate::support::{eventually, seconds, until};

/// A server with 1 of 10 rooms and the players `a` and `b` of 3, which has not yet said that it is ready.
async fn start() -> (Platform, Game) {
    let (platform, mut fleet) =
        (Platform::start("--leader-ttl 2s", "--ttl 10m").await, fleet("arena", 1, "exec sleep 600"));
    let template = fleet.game_server.as_mut().unwrap();
    template.counters.insert("rooms".into(), Counter::new(1, 10));
    template.lists.insert("players".into(), ValueList::new(3).values(["a", "b"]));
    platform.desire(fleet).await;
    let game = platform.games("arena", 1).await.remove(0);
    (platform, game)
}

impl Game {
    async fn ask(&self, line: &str, body: Value) -> (u16, Value) {
        let reply = self.open(line, body).await;
        (reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap())
    }

    async fn view_when(&self, state: &str) -> Value {
        let view =
            async || Some(self.ask("GET /gameserver", json!({})).await.1).filter(|it| it["status"]["state"] == state);
        eventually(&format!("the server is {state}"), view).await
    }

    async fn grpc(&self, path: &str, message: &[u8]) -> u32 {
        let url = format!("http://127.0.0.1:{}/agones.dev.sdk{path}", self.port);
        call(&url, framed(message)).await.err().map_or(0, |(code, _)| code)
    }

    async fn socket(&self, origin: &str) -> tungstenite::Result<WebSocketStream<TcpStream>> {
        let mut request = format!("ws://127.0.0.1:{}/watch/gameserver", self.port).into_client_request()?;
        request.headers_mut().extend(
            [("origin", origin), ("sec-websocket-protocol", "ws")]
                .map(|(name, value)| (name.parse::<hyper::header::HeaderName>().unwrap(), value.parse().unwrap())),
        );
        Ok(client_async(request, TcpStream::connect(("127.0.0.1", self.port)).await?).await?.0)
    }
}

/// A reply in short: a counter as `count/capacity`, a list as `values/capacity`, and a fault as its status, code and phrase.
fn short((status, body): (u16, Value)) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    match (status, body["values"].as_array()) {
        (200, Some(values)) => format!("{}/{}", values.iter().map(text).collect::<String>(), text(&body["capacity"])),
        (200, None) => format!("{}/{}", text(&body["count"]), text(&body["capacity"])),
        _ => {
            assert_eq!(body["details"], json!([]));
            format!("{status} {} {}", body["code"], text(&body["message"]).split(':').next().unwrap())
        }
    }
}

#[tokio::test]
async fn counters_and_lists_follow_agoness_rules_even_with_no_daemon() {
    let (mut platform, game) = start().await;
    game.view_when("Scheduled").await;
    platform.daemon.end("KILL").await;
    let (rooms, players, range) = ("PATCH counters/rooms", "PATCH lists/players", "400 11 out of range");
    let (add, remove) = ("POST lists/players:addValue", "POST lists/players:removeValue");
    for (line, body, expected) in [
        ("GET counters/rooms", json!({}), "1/10"),
        ("GET counters/players", json!({}), "404 5 counter not found"),
        ("PATCH counters/romos", json!({"countDiff": 1}), "404 5 counter not found"),
        ("GET lists/rooms", json!({}), "404 5 list not found"),
        ("POST lists/rooms:addValue", json!({"value": "x"}), "404 5 list not found"),
        (rooms, json!({}), "400 3 invalid argument"),
        (rooms, json!({"countDiff": "0", "count": null}), "400 3 invalid argument"),
        (rooms, json!({"capacity": "20", "count": 15, "countDiff": "2", "other": 1}), "17/20"),
        (rooms, json!({"capacity": 30, "count": 25, "countDiff": 6}), range),
        (rooms, json!({"capacity": -1}), range),
        (rooms, json!({"count": 21}), range),
        (rooms, json!({"count": -1}), range),
        (rooms, json!({"countDiff": 4}), range),
        (rooms, json!({"countDiff": i64::MIN.to_string()}), range),
        ("GET counters/rooms", json!({}), "17/20"),
        (rooms, json!({"count": 0}), "0/20"),
        (rooms, json!({"countDiff": 9.0}), "9/20"),
        (rooms, json!({"capacity": 5}), "5/5"),
        (add, json!({"value": "a"}), "409 6 already exists"),
        (add, json!({"value": "c"}), "abc/3"),
        (add, json!({"value": "a"}), range),
        (remove, json!({"value": "z"}), "404 5 not found"),
        ("POST lists/players%3AremoveValue", json!({"value": "b"}), "ac/3"),
        (players, json!({}), "400 3 invalid argument"),
        ("PATCH lists/players?update_mask=size", json!({"capacity": 1}), "400 3 invalid argument"),
        ("PATCH lists/players?update_mask=values", json!({"capacity": 1001}), range),
        (players, json!({"capacity": -1}), range),
        (players, json!({"capacity": "4", "values": ["x", "c", "x", "y", "a", "z"]}), "acxy/4"),
        (players, json!({"capacity": 3}), "acx/3"),
        ("PATCH lists/players?update_mask=values", json!({"capacity": 9}), "/3"),
        (players, json!({"values": ["k"]}), "k/3"),
        ("PATCH lists/players?update_mask=capacity", json!({"values": ["q"]}), "/0"),
        (players, json!({"capacity": 1000, "values": ["k", "l"]}), "kl/1000"),
        (add, json!({"value": "v".repeat(257)}), "400 3 add"),
    ] {
        assert_eq!(
            short(game.ask(&line.replacen(' ', " /v1beta1/", 1), body.clone()).await),
            expected,
            "{line} {body}"
        );
    }
    assert_eq!(game.grpc(".beta.SDK/UpdateCounter", b"").await, 3, "no inner request");
    assert_eq!(game.grpc(".beta.SDK/UpdateList", b"\x12\x08\x0a\x06values").await, 3, "no list");
    assert_eq!(game.grpc(".beta.SDK/UpdateList", b"\x0a\x09\x0a\x07players").await, 3, "no mask");
    let stored = game.view_when("Scheduled").await["status"]["counters"].take();
    assert_eq!(stored, json!({"rooms": {"count": "1", "capacity": "10"}}), "only the beta calls show what waits");

    platform.restart_daemon().await;
    let landed = async || Some(platform.server(&game).await.status).filter(|it| it.lists["players"].capacity == 1_000);
    let status = eventually("the calls land", landed).await;
    assert_eq!(
        (status.counters["rooms"], &status.lists["players"].values[..]),
        (Counter::new(5, 5), &["k".to_owned(), "l".to_owned()][..])
    );
}

#[tokio::test]
async fn a_difference_that_waits_is_added_to_what_an_allocation_left_and_clamped() {
    let (platform, game) = start().await;
    game.post("/ready").await;
    game.view_when("Ready").await;
    platform.cells.iter().for_each(|cell| cell.signal("STOP"));
    assert_eq!(short(game.ask("PATCH /v1beta1/counters/rooms", json!({"countDiff": 6})).await), "7/10");
    platform.daemon.client.allocate_server(&request("m1").counter("rooms", 5)).await.unwrap();
    platform.cells.iter().for_each(|cell| cell.signal("CONT"));
    until("both have landed", async || platform.server(&game).await.status.counters["rooms"].count == 10).await;
}

#[tokio::test]
async fn a_game_may_call_faster_than_the_store_writes() {
    let (platform, game) = start().await;
    let mut beta = Sdk::new(Some(game.port), None).await.unwrap().beta().clone();
    beta.set_list_capacity("players", 1_000).await.unwrap();
    for player in 2..1_000 {
        beta.append_list_value("players", &player.to_string()).await.unwrap();
    }
    let full = async || {
        Some(platform.server(&game).await.status.lists["players"].values.clone()).filter(|it| it.len() == 1_000)
    };
    assert_eq!(eventually("all have landed", full).await[2..], Vec::from_iter((2..1_000).map(|it| it.to_string())));
}

#[tokio::test]
async fn replies_have_every_field_and_an_address_from_the_start() {
    let (platform, game) = start().await;
    let (view, stored) = (game.view_when("Scheduled").await, platform.server(&game).await);
    let (cell, port) = (stored.status.cell_id.unwrap(), stored.status.ports[0].host_port);
    let host = platform.daemon.client.get_cell(&cell).await.unwrap().registration.host;
    assert_eq!(
        view["status"],
        json!({
            "state": "Scheduled", "address": host, "ports": [{"name": "default", "port": port}], "players": null,
            "addresses": [{"type": "InternalIP", "address": host}, {"type": "Hostname", "address": cell}],
            "counters": {"rooms": {"count": "1", "capacity": "10"}},
            "lists": {"players": {"capacity": "3", "values": ["a", "b"]}},
        })
    );
    let health = json!({"disabled": false, "period_seconds": 600, "failure_threshold": 3, "initial_delay_seconds": 0});
    assert_eq!((&view["spec"], &view["object_meta"]["deletion_timestamp"]), (&json!({"health": health}), &json!("0")));

    let mut sdk = Sdk::new(Some(game.port), None).await.unwrap();
    let same = sdk.get_gameserver().await.unwrap();
    let (meta, status) = (same.object_meta.unwrap(), same.status.unwrap());
    let about = json!({
        "name": meta.name, "namespace": meta.namespace, "uid": meta.uid, "resource_version": meta.resource_version,
        "generation": meta.generation.to_string(), "creation_timestamp": meta.creation_timestamp.to_string(),
        "deletion_timestamp": "0", "annotations": meta.annotations, "labels": meta.labels,
    });
    assert_eq!(about, game.view_when("Scheduled").await["object_meta"]);
    assert_eq!(
        (status.counters["rooms"].count, status.lists["players"].capacity, &*status.addresses[1].address),
        (1, 3, &*cell)
    );
    assert_eq!((status.ports[0].port, same.spec.unwrap().health.unwrap().period_seconds), (port.unwrap().into(), 600));
}

#[tokio::test]
async fn states_change_as_in_agones_and_a_game_can_end_one_session_of_several() {
    let (platform, game) = start().await;
    let (client, mut sdk) = (&platform.daemon.client, Sdk::new(Some(game.port), None).await.unwrap());
    let stamp =
        |view: &Value| view["object_meta"]["annotations"]["agones.dev/last-allocated"].as_str().map(str::to_owned);
    sdk.ready().await.unwrap();
    assert_eq!(stamp(&game.view_when("Ready").await), None);
    sdk.allocate().await.unwrap();
    let first = stamp(&game.view_when("Allocated").await);
    humantime::parse_rfc3339(first.as_ref().unwrap()).unwrap();
    sdk.allocate().await.unwrap();
    until("it is stamped again", async || stamp(&game.view_when("Allocated").await) > first).await;
    sdk.beta().clone().increment_counter("rooms", 1).await.unwrap();
    sdk.set_label("map", "dunes").await.unwrap();
    sdk.ready().await.unwrap();
    let reused = game.view_when("Ready").await;
    assert_eq!(
        json!([reused["status"]["counters"]["rooms"]["count"], reused["object_meta"]["labels"]["agones.dev/sdk-map"]]),
        json!(["2", "dunes"])
    );

    let join = |key: &str| {
        request(key)
            .selector(ServerSelector::default().availability(Availability::Allocated))
            .selector(ServerSelector::default())
    };
    for key in ["m1", "m2"] {
        client.allocate_server(&join(key).counter("rooms", 3)).await.unwrap();
    }
    let shows = async |keys: &str| {
        game.view_when("Allocated").await["object_meta"]["annotations"]["trimtab/request-keys"] == keys
    };
    until("it sees both sessions", async || shows("m1,m2").await).await;
    assert_eq!(game.ask("POST /trimtab/release", json!({"request_key": "m3"})).await.0, 404);
    assert_eq!(game.ask("POST /trimtab/release", json!({"request_key": "m1"})).await.0, 200);
    until("one is left", async || shows("m2").await).await;
    assert_eq!(platform.server(&game).await.status.counters["rooms"].count, 5);

    assert_eq!(game.ask("POST /reserve", json!({"seconds": -1})).await.0, 200);
    game.view_when("Reserved").await;
    let status = platform.server(&game).await.status;
    assert!(
        status.request_keys.is_empty()
            && status.reserved_until.is_none()
            && client.allocate_server(&join("m4")).await.is_err()
    );
    sdk.reserve(seconds(600)).await.unwrap();
    until("a timer runs", async || platform.server(&game).await.status.reserved_until.is_some()).await;
    sdk.allocate().await.unwrap();
    game.view_when("Allocated").await;
    assert_eq!(platform.server(&game).await.status.reserved_until, None);
    sdk.reserve(seconds(1)).await.unwrap();
    game.view_when("Ready").await;
}

#[tokio::test]
async fn a_websocket_client_follows_a_whole_match() {
    let (platform, game) = start().await;
    for page in ["http://example.test", "http://localhost:3000", "null"] {
        assert!(
            matches!(game.socket(page).await, Err(tungstenite::Error::Http(reply)) if reply.status() == 403),
            "{page}"
        );
    }
    let mut socket = game.socket("http://localhost").await.unwrap();
    let mut until_shown = async |pointer: &str, value: Value| {
        socket.send(Message::Ping("are you there".into())).await.unwrap();
        while let Some(message) = socket.next().await {
            if let Message::Text(text) = message.unwrap()
                && serde_json::from_str::<Value>(&text).unwrap()["result"]["status"].pointer(pointer) == Some(&value)
            {
                return;
            }
        }
        panic!("it was never shown {value}");
    };
    until_shown("/state", json!("Scheduled")).await;
    game.post("/ready").await;
    until_shown("/state", json!("Ready")).await;
    platform.daemon.cli("allocate -n eu --append players=kim --contains players=a --counter rooms=2").await.ok();
    until_shown("/lists/players/values", json!(["a", "b", "kim"])).await;
    game.ask("PATCH /v1beta1/counters/rooms", json!({"countDiff": "-1"})).await;
    until_shown("/counters/rooms/count", json!("2")).await;
    game.post("/shutdown").await;
    until_shown("/state", json!("Shutdown")).await;
}

#[tokio::test]
async fn bad_calls_get_a_status_and_leave_the_shim_serving() {
    let (_platform, game) = start().await;
    let url = |path: &str| format!("http://127.0.0.1:{}/agones.dev.sdk{path}", game.port);
    for path in [".SDK/SetAnnotation", ".beta.SDK/AddListValue"] {
        survives_nonsense(&url(path), 320 * 1024).await;
    }
    assert_eq!(game.grpc(".SDK/Health", b"").await, 0, "the reply comes at the half-close");
    assert_eq!(call(&url(".SDK/Health"), vec![0, 0x7f, 0, 0, 0]).await.unwrap_err().0, 11);
    for path in [".alpha.SDK/PlayerConnect", ".SDK/Explode", ".gamma.SDK/Ready"] {
        assert_eq!(game.grpc(path, b"").await, 12, "{path}");
    }
    assert_eq!(
        short(game.ask("GET /alpha/player/count", json!({})).await).split(' ').take(2).collect::<String>(),
        "50112"
    );

    let mut sdk = Sdk::new(Some(game.port), None).await.unwrap();
    let long = "x".repeat(64);
    for (key, value, is_sound) in [
        (&long[5..], &long[1..], true),
        ("k", "", true),
        (&long[4..], "v", false),
        ("k", &long, false),
        ("a/b", "v", false),
        ("k", "-v", false),
        ("", "v", false),
    ] {
        assert_eq!(sdk.set_label(key, value).await.is_ok(), is_sound, "{key}={value}");
    }
    assert!(sdk.set_annotation("note", "any text: é").await.is_ok() && sdk.set_annotation("a b", "").await.is_err());
    assert_eq!(game.label("k", &long).await, 200, "REST keeps its looser rules");
}
