//! Agones's allocator, over servers that exist only as records.

use hyper_rustls::HttpsConnectorBuilder;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tempfile::TempDir;
use trimtab::{CellRegistration, Client, Counter, ValueList, WorkloadPhase, json};

use super::wire::*;
use crate::support::authority::Authority;
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::process::free_port;
use crate::support::servers::{phase, server, spec};
use crate::support::{seconds, until};

struct Allocator {
    daemon: Daemon,
    url: String,
    _folder: TempDir,
}

/// The servers `s0` to `s3`. Each has as many of its 10 rooms in use as its number, and the player `p` and that number.
async fn fill(client: &Client) {
    client.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(seconds(3_600))).await.unwrap();
    for n in 0..4 {
        let spec = spec("ash")
            .counter("rooms", Counter::new(n, 10))
            .list("players", ValueList::new(3).values([format!("p{n}")]));
        let name = format!("s{n}");
        client.put_game_server(&server(&name, spec).label("fleet", "arena").label("n", n.to_string())).await.unwrap();
        client.report_workload("eu", &name, &phase(WorkloadPhase::Running)).await.unwrap();
    }
}

impl Allocator {
    async fn start(flags: &[&str]) -> Self {
        let (_folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let daemon =
            Daemon::start(&[&["--data-dir", text(_folder.path()), "--agones-allocator", &address], flags].concat())
                .await;
        Self { url: format!("{}://{address}", daemon.url.split(':').next().unwrap()), daemon, _folder }
    }

    async fn filled() -> Self {
        let allocator = Self::start(&[]).await;
        fill(&allocator.daemon.client).await;
        allocator
    }

    async fn post(&self, headers: &[(&str, &str)], body: Value) -> (u16, Value) {
        let request =
            reqwest::Client::builder().no_proxy().build().unwrap().post(format!("{}/gameserverallocation", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = request.body(body.to_string()).send().await.unwrap();
        (reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap())
    }

    /// The name of the server that is taken, or the status and the message.
    async fn take(&self, mut body: Value) -> String {
        body["namespace"] = json!("eu");
        match self.post(&[], body).await {
            (200, reply) => reply["gameServerName"].as_str().unwrap().to_owned(),
            (status, error) => format!("{status} {} {}", error["code"], error["message"].as_str().unwrap()),
        }
    }
}

#[tokio::test]
async fn grpc_has_every_field_at_agoness_number() {
    let allocator = Allocator::filled().await;
    let mut request = AllocationRequest::of("eu", "fleet", "arena");
    let bounds = CounterSelector { min_count: 1, max_count: 3, min_available: 8, max_available: 9 };
    request.selectors[0].counters.insert("rooms".into(), bounds);
    (request.scheduling, request.priorities) = (1, vec![Priority { kind: 0, key: "rooms".into(), order: 0 }]);
    let patch = |value: &str| {
        Some(Metadata {
            labels: [("mode".into(), value.into())].into(),
            annotations: [("map".into(), "a b".into())].into(),
        })
    };
    (request.meta_patch, request.metadata) = (patch("old"), patch("new"));
    request
        .counters
        .insert("rooms".into(), CounterAction { action: Some("Increment".into()), amount: Some(3), capacity: Some(7) });
    request
        .lists
        .insert("players".into(), ListAction { add: vec!["kim".into()], capacity: Some(5), delete: vec!["p2".into()] });
    let mut reply = allocate(&allocator.url, &request).await.unwrap();
    let Metadata { labels, mut annotations } = reply.metadata.take().unwrap();
    humantime::parse_rfc3339(&annotations.remove("agones.dev/last-allocated").unwrap()).unwrap();
    assert_eq!(json!([labels, annotations]), json!([{"fleet": "arena", "n": "2", "mode": "new"}, {"map": "a b"}]));
    let addresses = [("InternalIP", "10.0.0.7"), ("Hostname", "ash")]
        .map(|(kind, it)| Address { kind: kind.into(), address: it.into() });
    let expected = AllocationResponse {
        name: "s2".into(),
        ports: vec![Port { name: "game".into(), port: 10_002 }],
        address: "10.0.0.7".into(),
        node: "ash".into(),
        source: "local".into(),
        metadata: None,
        addresses: addresses.into(),
        counters: [("rooms".into(), CounterStatus { count: Some(5), capacity: Some(7) })].into(),
        lists: [("players".into(), ListStatus { values: vec!["kim".into()], capacity: Some(5) })].into(),
    };
    assert_eq!(reply, expected);

    let seated = ListSelector { contains: "kim".into(), min_available: 4, max_available: 4 };
    let rejoin = Selector { state: 1, lists: [("players".into(), seated)].into(), ..Default::default() };
    let of = |n: &str| AllocationRequest::of("eu", "n", n).selectors.remove(0);
    let older = |preferred: Vec<Selector>| AllocationRequest {
        namespace: "eu".into(),
        preferred,
        required: Some(of("0")),
        meta_patch: patch("old"),
        ..Default::default()
    };
    for (request, name) in
        [(older(vec![of("9"), rejoin]), "s2"), (older(vec![of("3")]), "s3"), (older(vec![of("3")]), "s0")]
    {
        let reply = allocate(&allocator.url, &request).await.unwrap();
        assert_eq!((&*reply.name, &*reply.metadata.unwrap().labels["mode"]), (name, "old"));
    }
    let (code, words) = allocate(&allocator.url, &older(Vec::new())).await.unwrap_err();
    assert!(code == 8 && words.ends_with("of 4, 3 not matching n=0, 1 Allocated"), "{words}");
    assert_eq!(allocate(&allocator.url, &AllocationRequest { scheduling: 5, ..request }).await.unwrap_err().0, 3);
    assert_eq!(
        allocate(&allocator.url, &AllocationRequest::default()).await.unwrap_err().0,
        8,
        "no namespace is assumed"
    );
}

#[tokio::test]
async fn rest_has_agoness_shapes_rules_and_statuses() {
    let allocator = Allocator::filled().await;
    let asked = json!({
        "namespace": "eu", "unknown": 1, "metadata": null, "scheduling": "Distributed",
        "priorities": [{"type": "Counter", "key": "rooms", "order": "Descending"}],
        "gameServerSelectors": [{"gameServerState": "READY", "players": {"minAvailable": "5"}, "counters": {"rooms": {"minCount": "1", "maxCount": 0}}}],
        "counters": {"rooms": {"action": "Decrement", "amount": "9"}, "romos": {"action": "Increment", "amount": 1}},
        "lists": {"players": {"addValues": ["p1", "a", "b", "c"], "deleteValues": ["a", "z"], "capacity": "1001"}},
    });
    let (status, mut reply) = allocator.post(&[], asked).await;
    assert!(
        status == 200 && reply["metadata"].take()["annotations"]["agones.dev/last-allocated"].is_string(),
        "{reply}"
    );
    let expected = json!({
        "gameServerName": "s1", "ports": [{"name": "game", "port": 10_001}], "address": "10.0.0.7", "nodeName": "ash",
        "source": "local", "metadata": null,
        "addresses": [{"type": "InternalIP", "address": "10.0.0.7"}, {"type": "Hostname", "address": "ash"}],
        "counters": {"rooms": {"count": "0", "capacity": "10"}}, "lists": {"players": {"values": ["p1", "b"], "capacity": "3"}},
    });
    assert_eq!(reply, expected);

    let selector = |selector: Value| json!({"gameServerSelectors": [selector]});
    for (body, start) in [
        (
            selector(json!({"counters": {"rooms": {"minCount": -1}}})),
            r#"400 3 gameServerSelectors[0].counters["rooms"].minCount"#,
        ),
        (
            selector(json!({"lists": {"players": {"minAvailable": 2, "maxAvailable": 1}}})),
            r#"400 3 gameServerSelectors[0].lists["players"].maxAvailable"#,
        ),
        (selector(json!({"matchLabels": {"n": "0,fleet"}})), "400 3 gameServerSelectors[0].matchLabels"),
        (
            selector(json!({"gameServerState": "RESERVED"})),
            "400 3 gameServerSelectors[0].gameServerState: must be READY or ALLOCATED",
        ),
        (json!({"priorities": [{"type": "List"}]}), "400 3 priorities[0].key: is required"),
        (json!({"counters": {"rooms": {"action": "Increment"}}}), r#"400 3 counters["rooms"]: needs both"#),
        (json!({"counters": {"rooms": {"action": "Increment", "amount": -1}}}), r#"400 3 counters["rooms"].amount"#),
        (json!({"multiClusterSetting": {"enabled": true}}), "400 3 multiClusterSetting.enabled"),
        (
            selector(json!({"matchLabels": {"fleet": "arnea"}})),
            "429 8 no game server in eu fits the request: of 4, 4 not matching fleet=arnea",
        ),
        (json!({"counters": {"rooms": {"action": "Double", "amount": 1}}}), "s0"),
    ] {
        let answer = allocator.take(body).await;
        assert!(answer.starts_with(start), "{answer}");
    }
    allocator.daemon.cli("gs reserve eu/s2 0").await.ok();
    assert_eq!(allocator.take(json!({})).await, "s3");
    assert!(allocator.take(json!({})).await.ends_with("of 4, 1 Reserved, 3 Allocated"));
    for header in [("origin", "http://example.test"), ("host", "example.test")] {
        assert_eq!(allocator.post(&[header], json!({})).await.0, 403);
    }
    let metrics =
        crate::support::http::open(&allocator.daemon, "GET /metrics", &[], String::new()).await.bytes().await.unwrap();
    assert!(String::from_utf8_lossy(&metrics).contains(r#"route="agones_allocate",status="200"} 3"#));
}

#[tokio::test]
async fn nonsense_gets_a_status_and_leaves_the_allocator_serving() {
    let mut allocator = Allocator::filled().await;
    survives_nonsense(&format!("{}{ALLOCATE}", allocator.url), 320 * 1024).await;
    assert_eq!(
        call(&format!("{}/allocation.AllocationService/Release", allocator.url), framed(b"")).await.unwrap_err().0,
        12
    );
    assert_eq!(allocator.post(&[], json!([1])).await.0, 400);
    assert_eq!(allocator.take(json!({})).await, "s0");
    assert!(allocator.daemon.end("TERM").await.success());
}

#[tokio::test]
async fn a_token_or_a_client_certificate_lets_a_caller_in() {
    let (authority, theirs, stranger) = (Authority::new(), Authority::new(), Authority::new());
    let ((cert, key), tokens) =
        (authority.issue("127.0.0.1"), authority.write("tokens", "admin k1\nallocator k2\nread k3\ncell:ash k4"));
    let own = ["own.pem", "own.key"].map(|name| theirs.write(name, ""));
    let make = r#"openssl req -x509 -nodes -days 1 -newkey rsa:2048 -subj /CN=matchmaker -out "$1" -keyout "$2""#;
    crate::support::docker::sh(make, &[text(&own[0]), text(&own[1])]);
    let clients =
        authority.write("clients.pem", [&theirs.ca_file, &own[0]].map(|it| std::fs::read(it).unwrap()).concat());
    let flags = [
        "--tls-cert",
        text(&cert),
        "--tls-key",
        text(&key),
        "--token-file",
        text(&tokens),
        "--agones-client-ca",
        text(&clients),
    ];
    let allocator = Allocator::start(&flags).await;

    #[allow(deprecated, reason = "only one provider is built in")]
    let code = async |url: &str, identity: Option<&(std::path::PathBuf, std::path::PathBuf)>, token: &str| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&authority.ca_file).unwrap()).unwrap();
        let tls = ClientConfig::builder().with_root_certificates(roots);
        let tls = match identity {
            Some((cert, key)) => tls
                .with_client_auth_cert(
                    vec![CertificateDer::from_pem_file(cert).unwrap()],
                    PrivateKeyDer::from_pem_file(key).unwrap(),
                )
                .unwrap(),
            None => tls.with_no_client_auth(),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2().build();
        let (bearer, body) =
            (format!("Bearer {token}"), framed(&AllocationRequest::of("eu", "a", "b").encode_to_vec()));
        let headers = Vec::from_iter((!token.is_empty()).then_some(("authorization", &*bearer)));
        call_through(connector, &format!("{url}{ALLOCATE}"), &headers, body).await.unwrap_err().0
    };
    // A caller who is let in finds no server.
    for (token, expected) in [("", 16), ("k9", 16), ("k1", 8), ("k2", 8), ("k3", 7), ("k4", 7)] {
        assert_eq!(code(&allocator.url, None, token).await, expected, "{token}");
    }
    let (signed, own) = (theirs.issue("matchmaker"), own.into());
    for (identity, expected) in
        [(&signed, 8), (&own, 8), (&stranger.issue("matchmaker"), 99), (&(cert.clone(), key.clone()), 99)]
    {
        assert_eq!(code(&allocator.url, Some(identity), "").await, expected, "{identity:?}");
    }
    std::fs::copy(&theirs.ca_file, &clients).unwrap();
    allocator.daemon.signal("HUP");
    until("the certificate is shut out", async || code(&allocator.url, Some(&own), "").await == 99).await;
    assert_eq!(code(&allocator.url, Some(&signed), "").await, 8);

    let with_no_tokens = Allocator::start(&[&flags[..4], &flags[6..]].concat()).await;
    assert_eq!(
        (code(&with_no_tokens.url, None, "").await, code(&with_no_tokens.url, Some(&signed), "").await),
        (16, 8)
    );
    let open = run(&mut trimtab(&["serve", "--listen", "127.0.0.1:0", "--agones-allocator", "0.0.0.0:0"]), "").await;
    open.fails(2, "agones-allocator: 0.0.0.0 is beyond loopback");
}
