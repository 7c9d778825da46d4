//! The HTTP API as any client sees it, and our own client on top of it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use trimtab::{CellRegistration, Client, Effect, ErrorCode, Evacuation, Query, StopRequest, Taint, WatchOptions};

use crate::support::daemon::Daemon;
use crate::support::etcd::process::free_port;
use crate::support::http::{open, send, send_with};
use crate::support::world::summary;
use crate::support::{PATIENCE, address, bad_fields, code, holder, kinds, lobby, next_item, seconds, take};

fn web(instances: u32) -> Value {
    json!({"stack": "linux", "actions": [{"run": {"path": "/bin/true"}}], "instances": instances})
}

/// Reads an event stream until it has this many messages, each as its lines.
async fn messages(mut response: reqwest::Response, count: usize) -> Vec<Vec<String>> {
    let mut text = Vec::new();
    while text.windows(2).filter(|pair| pair == b"\n\n").count() < count {
        text.extend(tokio::time::timeout(PATIENCE, response.chunk()).await.unwrap().unwrap().unwrap());
    }
    String::from_utf8_lossy(&text)
        .split("\n\n")
        .take(count)
        .map(|message| message.lines().map(str::to_owned).collect())
        .collect()
}

#[tokio::test]
async fn every_form_of_if_match_tells_a_stale_version_from_a_forbidden_change() {
    let daemon = Daemon::local().await;
    let (put, scale) = ("PUT /v1/desired-lrps/web", "POST /v1/desired-lrps/web/scale");
    let mut etag = send(&daemon, put, web(0)).await.headers["etag"].to_str().unwrap().to_owned();
    let mut moved = web(0);
    moved["domain"] = json!("elsewhere");
    for (count, form) in (1..).step_by(2).zip(["TAG", "*", "\"other\", TAG"]) {
        let refused = send_with(&daemon, put, &[("if-match", &form.replace("TAG", &etag))], moved.clone()).await;
        assert_eq!(refused.problem(), "409 Conflict", "{form}");
        for (line, body) in [(put, web(count)), (scale, json!({"instances": count + 1}))] {
            let written = send_with(&daemon, line, &[("if-match", &form.replace("TAG", &etag))], body.clone()).await;
            assert_eq!((written.status, &written.body["instances"]), (200, &body["instances"]), "{form}");
            etag = written.headers["etag"].to_str().unwrap().to_owned();
        }
    }
    for lookalike in [etag.replace('"', ""), etag.replace('-', "-0"), format!("W/{etag}")] {
        assert_eq!(send_with(&daemon, put, &[("if-match", &lookalike)], web(9)).await.problem(), "412 Conflict");
    }
}

#[tokio::test]
async fn desired_lrps_have_etags_and_conditional_writes() {
    let daemon = Daemon::local().await;
    let (put, delete) = ("PUT /v1/desired-lrps/web", "DELETE /v1/desired-lrps/web");
    assert_eq!(send_with(&daemon, put, &[("if-match", "*")], web(1)).await.problem(), "412 NotFound");
    let created = send_with(&daemon, put, &[("if-none-match", "*")], web(1)).await;
    assert_eq!(
        (created.status, &created.body["domain"], &created.body["process_guid"]),
        (201, &json!("default"), &json!("web"))
    );
    assert_eq!(send_with(&daemon, put, &[("if-none-match", "*")], web(1)).await.problem(), "412 AlreadyExists");

    let first = created.headers["etag"].to_str().unwrap();
    let read = send(&daemon, "GET /v1/desired-lrps/web", "").await;
    assert_eq!((&read.body, &read.headers["etag"]), (&created.body, &created.headers["etag"]));
    assert_eq!(send_with(&daemon, "GET /v1/desired-lrps/web", &[("if-none-match", first)], "").await.status, 304);
    assert_eq!(send(&daemon, put, read.body).await.headers["trimtab-effect"], "unchanged");

    let changed = send_with(&daemon, put, &[("if-match", first)], web(2)).await;
    assert_eq!((changed.status, &changed.body["tag"]["counter"]), (200, &json!(1)));
    for (line, body) in
        [(put, web(3)), (delete, json!({})), ("POST /v1/desired-lrps/web/scale", json!({"instances": 3}))]
    {
        assert_eq!(send_with(&daemon, line, &[("if-match", first)], body).await.problem(), "412 Conflict");
    }
    assert_eq!(
        send_with(&daemon, delete, &[("if-match", changed.headers["etag"].to_str().unwrap())], "").await.status,
        204
    );
    assert_eq!(send(&daemon, "GET /v1/desired-lrps/web", "").await.problem(), "404 NotFound");
    assert_eq!(send(&daemon, delete, "").await.status, 204);
}

#[tokio::test]
async fn bad_requests_name_their_fields_and_write_nothing() {
    let daemon = Daemon::local().await;
    send(&daemon, "PUT /v1/desired-lrps/web", web(1)).await;
    let revision = daemon.client.status().await.unwrap().revision;
    let deep = format!(r#"{{"actions": {}{}}}"#, "[".repeat(40), "]".repeat(40));
    let one_bad_stop =
        r#"[{"process_guid": "web", "index": 0, "instance_guid": "k"}, {"process_guid": "web", "index": -1}]"#;
    for (line, body, expected) in [
        (
            "PUT /v1/desired-lrps/a%2Fb",
            r#"{"stack": "", "actions": [1], "instances": 1}"#,
            "400 Invalid process_guid stack",
        ),
        (
            "PUT /v1/desired-lrps/web",
            r#"{"stack": "s", "instances": -1, "colour": 1}"#,
            "400 Invalid instances actions colour",
        ),
        ("PUT /v1/desired-lrps/web", r#"{"process_guid": "other"}"#, "400 Invalid process_guid"),
        (
            "PUT /v1/desired-lrps/web",
            r#"{"stack": "s", "actions": [1], "instances": 1, "domain": "us"}"#,
            "409 Conflict",
        ),
        ("PUT /v1/desired-lrps/web", "[]", "400 Invalid body"),
        ("PUT /v1/desired-lrps/web", "{", "400 Invalid body"),
        ("PUT /v1/desired-lrps/web", &deep, "400 Invalid body"),
        ("DELETE /v1/desired-lrps/web?dry_run=true", "", "400 Invalid dry_run"),
        ("POST /v1/desired-lrps/web/scale", r#"{"instances": 10001}"#, "400 Invalid instances"),
        ("POST /v1/actual-lrps/web/x/claim", r#"{"instance_guid": "k", "cell_id": "ash"}"#, "400 Invalid index"),
        ("POST /v1/actual-lrps/web/0/run", r#"{"instance_guid": "k", "ports": 1}"#, "400 Invalid cell_id host ports"),
        ("POST /v1/actual-lrps/web/0/crash", r#"{"instance_guid": "k", "cell_id": "ash"}"#, "409 Refused"),
        ("POST /v1/actual-lrps/web/7/retire", "", "404 NotFound"),
        ("POST /v1/stop-requests", one_bad_stop, "400 Invalid [1].index [1].instance_guid"),
        ("PUT /v1/cells/ash", r#"{"stack": "linux", "memory_mb": 1, "ttl_ms": 0}"#, "400 Invalid disk_mb ttl_ms"),
        ("PUT /v1/domains/eu", "", "400 Invalid ttl_ms"),
        ("POST /v1/converge?dry_run=maybe", "", "400 Invalid dry_run"),
        ("POST /v1/converge", r#"{"dry_run": true}"#, "400 Invalid dry_run"),
        ("GET /v1/actual-lrps?limit=x&state=lost&colour=red", "", "400 Invalid limit colour state"),
        ("GET /v1/actual-lrps?next=x", "", "400 Invalid next"),
        ("GET /v1/desired-lrps?domain=a&domain=b", "", "400 Invalid domain"),
        ("GET /v1/events?after=x", "", "400 Invalid after"),
        ("GET /v1/events?kinds=nope", "", "400 Invalid kinds"),
        ("GET /v1/events?after=0000000000000001.1", "", "410 Compacted"),
        ("PATCH /v1/desired-lrps/web", "", "405 Invalid method"),
        ("GET /v2", "", "404 Invalid path"),
    ] {
        assert_eq!(send(&daemon, line, body).await.problem(), expected, "{line} {body}");
    }
    assert_eq!(daemon.client.status().await.unwrap().revision, revision);
}

#[tokio::test]
async fn an_oversized_body_is_refused_without_being_read() {
    let daemon = Daemon::local().await;
    let head = "PUT /v1/desired-lrps/web HTTP/1.1\r\nhost: localhost\r\n";
    let chunked = format!("{head}transfer-encoding: chunked\r\n\r\n200001\r\n{}\r\n", " ".repeat(0x200001));
    for request in [format!("{head}content-length: 9999999999\r\n\r\n"), chunked] {
        let mut socket = TcpStream::connect(&daemon.url["http://".len()..]).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        tokio::time::timeout(PATIENCE, socket.read_exact(&mut status)).await.unwrap().unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_forbidden_on_every_route() {
    let daemon = Daemon::local().await;
    let document = send_with(&daemon, "GET /openapi.json", &[("origin", &daemon.url)], "").await.body;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace("{index}", "0").replace(['{', '}'], ""));
            for header in [("origin", "http://other.example"), ("host", "other.example")] {
                assert_eq!(send_with(&daemon, &line, &[header], "").await.problem(), "403 Forbidden", "{line}");
            }
        }
    }
    assert_eq!(send(&daemon, "GET /readyz", "").await.body, json!({"status": "ok"}));
    assert_eq!(send_with(&daemon, "GET /healthz", &[("host", "localhost:1")], "").await.status, 200);
}

#[tokio::test]
async fn events_are_server_sent_and_resume_by_last_event_id() {
    let daemon = Daemon::local().await;
    let listing = send(&daemon, "GET /v1/desired-lrps?limit=&next=", "").await.body;
    assert_eq!(listing, json!({"revision": listing["revision"], "items": [], "unreadable": [], "next": null}));
    let mut hostile = web(1);
    hostile["annotation"] = json!("\n\nevent: forged\r\ndata: {}\n\n");
    send(&daemon, "PUT /v1/desired-lrps/web", &hostile).await;

    let line = format!("GET /v1/events?after={}", listing["revision"]);
    let response = open(&daemon, &line, &[], String::new()).await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let [opening, desired, actual] = &messages(response, 3).await[..] else { unreachable!() };
    assert_eq!(
        (&*opening[0], &*desired[1], &*actual[1]),
        (": heartbeat", "event: desired_created", "event: actual_created")
    );
    let data: Value = serde_json::from_str(&desired[2]["data: ".len()..]).unwrap();
    assert_eq!(
        (&data["after"]["annotation"], format!("id: {}", data["cursor"].as_str().unwrap())),
        (&hostile["annotation"], desired[0].clone())
    );

    let resumed = open(&daemon, &line, &[("last-event-id", &desired[0]["id: ".len()..])], String::new()).await;
    assert_eq!(&messages(resumed, 2).await[1], actual);

    // With everything filtered out, the next heartbeat still moves the cursor on.
    let quiet = messages(open(&daemon, &format!("{line}&kinds=cell_appeared"), &[], String::new()).await, 2).await;
    assert_eq!(quiet[1][0], ": heartbeat");
    assert!(quiet[1][1].ends_with(&format!(".{}", daemon.client.status().await.unwrap().revision)), "{quiet:?}");
}

#[tokio::test]
async fn ports_and_allocations_have_their_documented_routes() {
    let daemon = Daemon::local().await;
    daemon
        .client
        .heartbeat_cell(&CellRegistration::new("ash", "linux").host("10.0.0.7").ttl(seconds(3_600)))
        .await
        .unwrap();
    let post = async |line: &str, body: Value| send(&daemon, line, body).await;
    let (pool, server) = ("POST /v1/port-pools/ash/game", "/v1/game-servers/eu/s1");
    assert_eq!(post("PUT /v1/port-ranges/game", json!({"min": 4000, "max": 4009})).await.status, 201);
    let red = json!({"ref_id": "red", "id": "r1", "count": 2, "contiguous": true, "ports": [80]});
    assert_eq!(post(&format!("{pool}/allocate"), red.clone()).await.body, json!({"ports": [4000, 4001]}));
    let port = json!({"name": "game", "policy": "Passthrough", "range": "game"});
    assert_eq!(
        post(&format!("PUT {server}"), json!({"labels": {"fleet": "arena"}, "spec": {"ports": [port]}})).await.status,
        201
    );
    post(&format!("POST {server}/workload"), json!({"phase": "running"})).await;
    let wish = json!({"namespace": "eu", "selectors": [{"labels": {"fleet": "arena"}}], "request_key": "m-41"});
    let held = post("POST /v1/allocations", wish).await.body;
    assert_eq!(
        json!([held["name"], held["cell_id"], held["address"], held["ports"][0]["host_port"]]),
        json!(["s1", "ash", "10.0.0.7", 4002])
    );

    let blue = |count: u32| json!({"ref_id": "blue", "id": "b1", "count": count});
    for (line, body, problem) in [
        ("PUT /v1/port-ranges/voice", json!({"min": 9, "max": 8}), "400 InvalidRange min"),
        ("PUT /v1/port-ranges/voice", json!({"min": 9, "max": 70_000}), "400 InvalidRange max"),
        ("PUT /v1/port-ranges/voice", json!({"min": 4009, "max": 4010}), "400 InvalidRange min"),
        ("POST /v1/port-pools/ash/voice/allocate", blue(1), "400 UnknownRange range"),
        ("POST /v1/port-pools/oak/game/allocate", blue(1), "400 UnknownCell cell_id"),
        (&format!("{pool}/allocate"), blue(0), "400 InvalidRequest count"),
        (&format!("{pool}/allocate"), blue(8), "409 RangeFull"),
        (&format!("{pool}/set-used"), blue(1), "400 InvalidRequest ports"),
        (&format!("{pool}/set-used"), red.clone(), "409 ShapeMismatch"),
        (&format!("{pool}/set-used"), json!({"ref_id": "blue", "id": "b1", "ports": [4002]}), "409 PortInUse"),
        (&format!("PUT {server}"), json!({"name": "s2"}), "400 Invalid name"),
        (&format!("PUT {server}"), json!({"spec": {"port": []}}), "400 Invalid spec.port"),
        (&format!("POST {server}/release"), json!({"request_key": "m-42"}), "409 StaleAllocation"),
        ("POST /v1/allocations", json!({"selectors": [{"labels": "a in b"}]}), "400 Invalid selectors[0].labels"),
        ("POST /v1/allocations", json!({"namespace": "eu"}), "409 NoServerAvailable"),
        ("GET /v1/game-servers?labels=a%3Db%3Dc", json!({}), "400 Invalid labels"),
    ] {
        assert_eq!(post(line, body).await.problem(), problem, "{line}");
    }
    assert_eq!(post(&format!("{pool}/release"), red).await.body, json!({"ports": []}));
    assert_eq!(
        post("GET /v1/port-pools/ash/game", json!({})).await.body["held"],
        json!([{"port": 4002, "key": "game-server/eu/s1"}])
    );
}

#[tokio::test]
async fn gangs_have_their_documented_routes() {
    let daemon = Daemon::local().await;
    let (group, unit) = ("PUT /v1/groups/lab/render", "/v1/units/PodGroupUnit/lab/render");
    let bind = "POST /v1/groups/lab/render/bind";
    let places = |uid: &str, count: usize| json!({"uid": uid, "members": Vec::from_iter((0..count).map(|n| json!({"uid": format!("u{n}"), "name": format!("w{n}"), "cell": "ash"})))});
    assert_eq!(send(&daemon, group, json!({"uid": "g1", "min_member": 2, "timeout_ms": 0})).await.status, 201);
    for (line, body, problem) in [
        (group, json!({"uid": "g1", "min_member": 0}), "400 InvalidGroup min_member"),
        (group, json!({"uid": "g1", "min_member": -1}), "400 InvalidGroup min_member"),
        (bind, places("g1", 1), "409 BelowMinimum"),
        (bind, places("g0", 2), "404 GroupNotFound"),
        (bind, places("g1", 10_001), "400 InvalidGroup members"),
        (
            bind,
            json!({"uid": "g1", "members": [{"uid": "u1", "name": "a/b", "cell": "ash"}]}),
            "400 InvalidMember members[0].name",
        ),
        (&format!("PUT {unit}/status"), json!({"status": 4}), "400 InvalidStatus status"),
        ("GET /v1/units/Pod/lab/render", json!({}), "400 Invalid key"),
    ] {
        assert_eq!(send(&daemon, line, body).await.problem(), problem, "{line}");
    }
    let create_only = send_with(&daemon, group, &[("If-None-Match", "*")], json!({"uid": "g2", "min_member": 1})).await;
    assert_eq!(create_only.problem(), "400 Invalid If-None-Match");
    assert_eq!(send(&daemon, bind, places("g1", 2)).await.status, 200);
    let status = send(&daemon, &format!("GET {unit}"), "").await.body;
    assert_eq!(
        json!([status["status"], status["members"][1]["name"], status["members"][1]["placement"]]),
        json!(["Scheduled", "w1", "bound"])
    );
    assert_eq!(send(&daemon, "GET /v1/units/PodGroupUnit%2Flab%2Frender", "").await.body, status);
    assert_eq!(
        send(&daemon, &format!("PUT {unit}/status"), json!({"status": "TimeoutStatus"})).await.problem(),
        "409 AlreadyFinal"
    );
    assert_eq!(send(&daemon, "POST /v1/members/u0/forget", "").await.problem(), "409 NotAssumed");
}

#[tokio::test]
async fn the_client_does_what_the_library_does() {
    let daemon = Daemon::local().await;
    let client = &daemon.client;
    let mut events = client.watch(WatchOptions::new().cell_id("ash")).await.unwrap();
    client.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(seconds(600))).await.unwrap();
    assert_eq!(
        client.set_cell_taint("ash", &Taint::new("repair")).await.unwrap(),
        client.get_cell("ash").await.unwrap()
    );
    assert_eq!(send(&daemon, "GET /v1/cells/ash/taints", "").await.body, json!([{"key": "repair"}]));
    assert_eq!(client.remove_cell_taint("ash", "repair").await.unwrap().taints, []);
    let domain = client.upsert_domain("eu", Duration::ZERO).await.unwrap();
    assert_eq!(client.list_domains(&Query::all()).await.unwrap().items, [domain]);

    assert_eq!(client.change_desired_lrp(None, Some(&lobby(2))).await.unwrap().unwrap().effect, Effect::Created);
    assert_eq!(code(client.change_desired_lrp(Some(&lobby(1)), Some(&lobby(3))).await), ErrorCode::Conflict);
    client.change_desired_lrp(Some(&lobby(2)), Some(&lobby(3))).await.unwrap();
    assert_eq!(
        client.fail_placement("lobby", 2, "no room").await.unwrap().unwrap().placement_error.unwrap(),
        "no room"
    );
    assert_eq!(client.fail_placement("lobby", 9, "no room").await, Ok(None));

    let (k0, k1) = (holder(0, "k0@ash"), holder(1, "k1@ash"));
    client.report_actual_lrp_as_starting(&k0).await.unwrap();
    assert_eq!(client.crash_actual_lrp(&k0, "boom").await.unwrap().unwrap().crash_count, 1);
    client.report_actual_lrp_as_running(&k1, &address()).await.unwrap();
    assert_eq!(client.evacuate_actual_lrp(&k1).await, Ok(Evacuation::Keep));
    let page = client.get_all_actual_lrps(&Query::all().limit(2)).await.unwrap();
    let rest = client.get_all_actual_lrps(&Query::all().next(page.next.unwrap())).await.unwrap();
    assert_eq!(rest.items.iter().map(summary).collect::<Vec<_>>(), ["1 running k1@ash evacuating", "2 unclaimed"]);

    let stop = StopRequest::new("lobby", 1, "k1");
    client.request_stop_lrp_instances(std::slice::from_ref(&stop)).await.unwrap();
    assert_eq!(client.get_all_stop_lrp_instances(&Query::all().cell_id("ash")).await.unwrap().items.len(), 1);
    client.remove_actual_lrp_for_index("lobby", 1, "k1").await.unwrap();
    client.resolve_stop_lrp_instance(&stop).await.unwrap();
    assert_eq!(client.get_all_stop_lrp_instances(&Query::all()).await.unwrap().items, []);
    client.retire_actual_lrp("lobby", 2).await.unwrap();
    assert_eq!(client.converge_dry_run().await.unwrap().rules.created, 1);
    assert_eq!(client.converge().await.unwrap().rules.created, 1);
    assert_eq!(client.change_desired_lrp(Some(&lobby(3)), None).await, Ok(None));
    client.end_cell_presence("ash").await.unwrap();

    let expected = "cell_appeared cell_tainted cell_tainted actual_changed actual_crashed actual_changed actual_changed actual_changed actual_changed \
                    stop_requested actual_removed cell_disappeared";
    assert_eq!(kinds(&take(&mut events, 12).await).join(" "), expected);
    assert_eq!(bad_fields(client.remove_desired_lrp("../cells/ash").await), ["process_guid"]);
    let mut lost = client
        .watch(WatchOptions::new().after("0000000000000001.1".parse::<trimtab::Cursor>().unwrap()))
        .await
        .unwrap();
    assert_eq!(code(next_item(&mut lost).await.unwrap()), ErrorCode::Compacted);
}

/// A server that reads each request and hangs up.
async fn hangs_up() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read(&mut [0; 4096]).await;
        }
    });
    url
}

#[tokio::test]
async fn the_client_fails_over_but_never_repeats_a_write_that_could_land_twice() {
    let (daemon, rude, nobody) = (Daemon::local().await, hangs_up().await, format!("127.0.0.1:{}", free_port()));
    let through = |first: &str| Client::new([first, &daemon.url]).unwrap();
    through(&nobody).desire_lrp(&lobby(1)).await.unwrap();
    let instance = holder(0, "k@ash");
    assert!(through(&rude).report_actual_lrp_as_running(&instance, &address()).await.unwrap_err().outcome_unknown());
    assert_eq!(through(&rude).evacuate_actual_lrp(&instance).await, Ok(Evacuation::Destroy));

    let client = through(&rude);
    let doubt = client.scale_lrp("lobby", 5).await.unwrap_err();
    assert_eq!((doubt.code(), doubt.outcome_unknown()), (ErrorCode::Unavailable, true));
    assert_eq!(through(&rude).get_desired_lrp("lobby").await.unwrap().instances, 1);
    assert_eq!(client.scale_lrp("lobby", 5).await.unwrap().record.instances, 5);

    let certain = Client::new([&nobody]).unwrap().scale_lrp("lobby", 5).await.unwrap_err();
    assert!(!certain.outcome_unknown() && certain.to_string().contains(&nobody), "{certain}");
}
