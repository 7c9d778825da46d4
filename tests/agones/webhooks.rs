//! Autoscaling webhooks, against a server on loopback whose replies the test sets.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use trimtab::{AllocationRequest, json};

use super::manifests::Site;
use super::{autoscaler, fleet};
use crate::support::until;

#[derive(Default)]
struct Exchanges {
    /// What follows `HTTP/1.1 `. With none, it never answers.
    reply: Option<String>,
    requests: Vec<Value>,
}

struct Webhook {
    address: String,
    exchanges: Arc<Mutex<Exchanges>>,
}

impl Webhook {
    async fn start() -> Self {
        let (listener, exchanges) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Exchanges>>::default());
        let webhook = Self { address: listener.local_addr().unwrap().to_string(), exchanges: exchanges.clone() };
        tokio::spawn(async move {
            let mut unanswered = Vec::new();
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut bytes = Vec::new();
                let body =
                    |bytes: &[u8]| serde_json::from_str(String::from_utf8_lossy(bytes).split_once("\r\n\r\n")?.1).ok();
                while body(&bytes).is_none() && stream.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {}
                exchanges.lock().unwrap().requests.extend::<Option<Value>>(body(&bytes));
                let reply = exchanges.lock().unwrap().reply.clone();
                match reply {
                    Some(reply) => drop(stream.write_all(format!("HTTP/1.1 {reply}").as_bytes()).await),
                    None => unanswered.push(stream),
                }
            }
        });
        webhook
    }

    fn reply(&self, head: &str, body: impl ToString) {
        self.exchanges.lock().unwrap().reply = Some(format!("{head}\r\nconnection: close\r\n\r\n{}", body.to_string()));
    }

    fn answer(&self, scale: bool, replicas: i64) {
        self.reply("200 OK", json!({"response": {"uid": "any", "scale": scale, "replicas": replicas}}));
    }

    fn requests(&self) -> Vec<Value> {
        self.exchanges.lock().unwrap().requests.clone()
    }

    fn policy(&self) -> Value {
        json!({"id": "ours", "type": "Webhook", "webhook": {"url": format!("http://{}/scale", self.address)}})
    }
}

#[tokio::test]
async fn a_webhook_is_asked_at_each_allocation_and_its_answer_is_clamped() {
    let webhook = Webhook::start().await;
    let site = Site::start(&["--allow-webhook-host", &webhook.address]).await;
    let (daemon, mut arena, mut scaler) =
        (&site.daemon, fleet("arena.1", 1, |_| ()), autoscaler("a", "arena.1", webhook.policy()));
    arena["metadata"]["labels"] = json!({"team": "red"});
    scaler["metadata"]["annotations"] = json!({"trimtab/max-replicas": "4"});
    scaler["spec"]["sync"] = json!({"type": "FixedInterval", "fixedInterval": {"seconds": 3_600}});
    site.running(async {
        webhook.answer(true, 3);
        assert_eq!(daemon.apply_json(&json!([arena, scaler])).await, "");
        daemon.status_with("fleet/arena.1", json!({"readyReplicas": 3})).await;
        for (allocated, (scale, replicas), count) in [(1, (false, 9), 3), (2, (true, 1 << 40), 4), (3, (true, 0), 0)] {
            webhook.answer(scale, replicas);
            daemon.client.allocate_server(&AllocationRequest::new("default")).await.unwrap();
            until("it is asked", async || {
                webhook.requests().pop().unwrap()["request"]["status"]["allocatedReplicas"] == allocated
            })
            .await;
            let expected =
                json!({"desiredReplicas": count, "scalingLimited": count == 4, "lastAppliedPolicy": "Webhook"});
            daemon.status_with("fleetautoscaler/a", expected).await;
        }
    })
    .await;
    let mut asked =
        webhook.requests().into_iter().find(|it| it["request"]["status"]["allocatedReplicas"] == 1).unwrap();
    assert!(asked["request"]["uid"].take().is_string());
    let status = json!({"replicas": 3, "readyReplicas": 2, "reservedReplicas": 0, "allocatedReplicas": 1});
    let request =
        json!({"uid": null, "name": "arena.1", "namespace": "default", "labels": {"team": "red"}, "status": status});
    assert_eq!(asked, json!({"request": request, "response": null}));
}

#[tokio::test]
async fn a_webhook_that_fails_falls_through_and_nothing_that_it_says_is_shown() {
    let (webhook, elsewhere) = (Webhook::start().await, Webhook::start().await);
    let site = Site::start(&["--allow-webhook-host", "127.0.0.1"]).await;
    let fallback = json!({"id": "usual", "type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 9}});
    let mut scaler = autoscaler("a", "arena", json!({"type": "Chain", "chain": [webhook.policy(), fallback]}));
    scaler["spec"]["sync"] = json!({"fixedInterval": {"seconds": 1}});
    webhook.answer(true, 5);
    site.daemon.apply_json(&json!([fleet("arena", 1, |_| ()), scaler])).await;
    let is_back = json!({"desiredReplicas": 5, "lastAppliedPolicy": "Chain:ours:Webhook", "error": null});
    site.daemon.status_with("fleetautoscaler/a", is_back.clone()).await;
    let redirect = format!("307 secret\r\nlocation: http://{}/secret", elsewhere.address);
    for (head, body, error) in [
        ("500 secret", "secret".to_owned(), "the webhook answered with the status 500"),
        (&redirect, String::new(), "the webhook answered with the status 307"),
        (
            "200 OK",
            r#"{"response": "secret"}"#.to_owned(),
            r#"the webhook's reply is not like {"response": {"scale": true, "replicas": 5}}"#,
        ),
        ("200 OK", "secret".repeat(200_000), "the webhook's reply was cut short, or is over 1 MiB"),
    ] {
        webhook.reply(head, body);
        let fallen = json!({"desiredReplicas": 2, "lastAppliedPolicy": "Chain:usual:Buffer", "ableToScale": true, "error": error});
        site.daemon.status_with("fleetautoscaler/a", fallen).await;
        assert!(!site.daemon.cli("describe arena -o json").await.ok().contains("secret"));
    }
    webhook.exchanges.lock().unwrap().reply = None;
    site.daemon.status_with("fleetautoscaler/a", json!({"error": "the webhook did not answer within 15s"})).await;
    webhook.answer(true, 5);
    site.daemon.status_with("fleetautoscaler/a", is_back).await;
    assert_eq!(elsewhere.requests(), [Value::Null; 0]);
}

#[tokio::test]
async fn no_webhook_is_asked_unless_its_host_is_allowed() {
    let webhook = Webhook::start().await;
    for flags in [&[][..], &["--allow-webhook-host", "127.0.0.1:1,localhost"]] {
        let site = Site::start(flags).await;
        let warnings = site
            .daemon
            .apply_json(&json!([fleet("arena", 1, |_| ()), autoscaler("a", "arena", webhook.policy())]))
            .await;
        let error = format!("this daemon allows no webhook at \"{}\"; see --allow-webhook-host", webhook.address);
        assert!(warnings.contains(&error), "{warnings}");
        site.daemon
            .status_with("fleetautoscaler/a", json!({"ableToScale": false, "desiredReplicas": 1, "error": error}))
            .await;
        let service = json!({"type": "Webhook", "webhook": {"service": {"name": "scaler", "path": "scale"}}});
        assert!(
            site.daemon.apply_json(&autoscaler("a", "arena", service)).await.contains("\"scaler.default.svc:8000\"")
        );
    }
    assert_eq!(webhook.requests(), [Value::Null; 0]);
}
