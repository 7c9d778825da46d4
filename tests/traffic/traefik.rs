//! A real Traefik in front of two versions that cells run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use trimtab::{
    HeaderRule, MirrorMatch, MirrorRule, ObjectKey, Observation, Rollout, RolloutPhase, Route, RouteBackend, RouteRule,
    StringMatch,
};

use crate::support::cell::Platform;
use crate::support::routers::Traefik;
use crate::support::until;

const EXAMPLE: &str = include_str!("../../examples/rollout.yaml");
const REQUESTS_MAX: usize = 50_000;

/// The example with a second route, on which [`under_load`] disturbs nobody's count.
async fn start(manifest: &str) -> (Platform, Traefik) {
    let platform = Platform::start("--retire-delay 5s", "").await;
    let busy = "{kind: Route, name: busy, host: busy.localhost, to: {name: hello}}\n---\n";
    let manifest = busy.to_owned() + &manifest.replace("routes: [hello]", "routes: [hello, busy]");
    platform.daemon.cli_with("apply -f -", &manifest).await.ok();
    platform.running("hello-v1", 2).await;
    let traefik = Traefik::following(&platform.daemon);
    traefik.catch_up(&platform.daemon).await;
    (platform, traefik)
}

async fn reach(platform: &Platform, traefik: &Traefik, phase: RolloutPhase, step: u32) {
    until(&format!("it is {phase} at {step}"), async || {
        let status = platform.daemon.client.get_rollout("default", "hello").await.unwrap().status;
        (status.phase, status.step) == (phase, step)
    })
    .await;
    traefik.catch_up(&platform.daemon).await;
}

async fn answers(traefik: &Traefik, count: usize, line: &str, headers: &[(&str, &str)]) -> BTreeMap<String, usize> {
    let mut answers = BTreeMap::new();
    for _ in 0..count {
        *answers.entry(traefik.ask(line, headers).await).or_default() += 1;
    }
    answers
}

fn counts<const N: usize>(counts: [(&str, usize); N]) -> BTreeMap<String, usize> {
    counts.map(|(answer, count)| (answer.to_owned(), count)).into()
}

/// Sends requests for as long as `work` runs, and fails if one does.
async fn under_load(traefik: &Traefik, work: impl Future<Output = ()>) {
    let is_done = Cell::new(false);
    let load = async |line: &str, headers: &[(&str, &str)]| {
        for sent in 0..REQUESTS_MAX {
            let answer = traefik.ask(line, headers).await;
            assert!(answer == "v1" || answer == "v2", "request {sent} got {answer}");
            if is_done.get() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("the load ended before the work");
    };
    let work = async {
        work.await;
        is_done.set(true);
    };
    tokio::join!(work, load("POST busy.localhost/", &[]), load("POST busy.localhost/", &[("x-team", "qa")]));
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn a_whole_rollout_moves_real_traffic_and_fails_no_request() {
    let (mut platform, traefik) = start(EXAMPLE).await;
    let rollout = async {
        reach(&platform, &traefik, RolloutPhase::Paused, 3).await;
        assert_eq!(answers(&traefik, 1000, "GET hello.localhost/", &[]).await, counts([("v1", 900), ("v2", 100)]));
        assert_eq!(answers(&traefik, 20, "GET hello.localhost/", &[("x-team", "qa")]).await, counts([("v2", 20)]));

        // The canary serves two of these, and gets a copy of each.
        assert_eq!(answers(&traefik, 20, "GET hello.localhost/search", &[]).await, counts([("v1", 18), ("v2", 2)]));
        until("the copies arrive", async || platform.logs("hello-v2").await.matches("GET /search").count() == 22).await;

        platform.daemon.end("KILL").await;
        platform.restart_daemon().await;
        platform.daemon.cli("rollout promote hello").await.ok();
        reach(&platform, &traefik, RolloutPhase::Paused, 5).await;
        assert_eq!(answers(&traefik, 1000, "GET hello.localhost/", &[]).await, counts([("v1", 500), ("v2", 500)]));

        platform.daemon.cli("rollout promote hello").await.ok();
        reach(&platform, &traefik, RolloutPhase::Promoted, 6).await;
        assert_eq!(answers(&traefik, 20, "GET hello.localhost/", &[]).await, counts([("v2", 20)]));
        platform.running("hello-v1", 0).await;
        platform.running("hello-v2", 2).await;
    };
    under_load(&traefik, rollout).await;
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn an_abort_by_hand_or_by_an_unhealthy_object_fails_no_request() {
    let judged =
        EXAMPLE.replace("- pause: {}", "- analysis: {object: Crew.v1.works.example/default/night, duration: 1h}");
    let (platform, traefik) = start(&judged).await;
    let daemon = &platform.daemon;
    daemon.cli("apply -f examples/own-kind.yaml").await.ok();
    let report = async |stuck: u32| {
        let seen = Observation::new("probe", json!({"status": {"stuck": stuck}}));
        daemon
            .client
            .report_object(&ObjectKey::new("works.example/v1", "Crew", "default", "night"), &seen)
            .await
            .unwrap();
    };
    report(0).await;
    let aborts = async {
        for by_hand in [true, false] {
            reach(&platform, &traefik, RolloutPhase::Progressing, 3).await;
            assert_eq!(answers(&traefik, 20, "GET hello.localhost/", &[]).await, counts([("v1", 18), ("v2", 2)]));
            if by_hand {
                drop(daemon.cli("rollout abort hello").await.ok())
            } else {
                report(1).await
            }
            reach(&platform, &traefik, RolloutPhase::Aborted, 3).await;
            assert_eq!(answers(&traefik, 20, "GET hello.localhost/", &[("x-team", "qa")]).await, counts([("v1", 20)]));
            platform.running("hello-v2", 0).await;
            if by_hand {
                daemon.cli("rollout retry hello").await.ok();
            }
        }
    };
    under_load(&traefik, aborts).await;
    assert!(daemon.cli("rollout status hello").await.ok().contains("night is Unhealthy"));
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn traefik_and_resolve_agree_whatever_the_text() {
    let (platform, traefik) = start(EXAMPLE).await;
    let (daemon, client) = (&platform.daemon, &platform.daemon.client);
    reach(&platform, &traefik, RolloutPhase::Paused, 3).await;
    client.put_route(&Route::new("a.b", "c.d", "Odd.localhost", "hello-v1")).await.unwrap();
    let odd = Rollout::new("a.b", "odd", "hello-v1", "hello-v2").routes(["c.d"]).managed_routes(["r.1"]);
    client.put_rollout(&odd).await.unwrap();
    let set = async |rule: RouteRule| {
        client.set_rollout_rule("a.b", "odd", &rule).await.unwrap();
        traefik.catch_up(daemon).await;
        client.get_route("a.b", "c.d").await.unwrap()
    };

    let texts =
        ["a", "A", "ab", "a.", "7", "٣", "é", "`) || Host(`odd.localhost", r#"") || Method("GET"#, r"\", "{{.}}"];
    let regexes =
        [r"a|ab", r"(?i)a", r"\d", r"[^\w]+", r"\p{Greek}|é", r"a\b.?", r"[a&&b]", r"(a{10}){100}", ".*`.*", "a|"];
    let tests = texts.iter().flat_map(|text| [StringMatch::exact(*text), StringMatch::prefix(*text)]);
    let mut matched = 0;
    for test in tests.chain(regexes.map(StringMatch::regex)) {
        let route = set(RouteRule::Header(HeaderRule::new("r.1").header("X-`'|", test.clone()))).await;
        for text in texts {
            let expected = route.resolve("GET", "/", &[("x-`'|", text)]).backends.remove(0).name;
            let answer = traefik.ask("GET odd.localhost/", &[("x-`'|", text)]).await;
            assert_eq!(format!("hello-{answer}"), expected, "{test:?} on {text}");
            matched += usize::from(answer == "v2");
        }
    }
    assert!(matched > 2 * texts.len());

    let posts = MirrorMatch::default().method(StringMatch::prefix("PO")).path(StringMatch::regex(r"/m/\d+"));
    set(RouteRule::Mirror(
        MirrorRule::new("r.1").percentage(25).matching(posts.header("x-a", StringMatch::exact("1"))),
    ))
    .await;
    for (line, value) in
        [("GET odd.localhost/m/1", "1"), ("POST odd.localhost/m/2", "2"), ("POST odd.localhost/m/3", "1")]
    {
        assert_eq!(answers(&traefik, 40, line, &[("x-a", value)]).await, counts([("v1", 40)]));
    }
    until("a quarter is copied", async || platform.logs("hello-v2").await.matches("POST /m/3").count() == 10).await;
    assert_eq!(platform.logs("hello-v2").await.matches(" /m/").count(), 10);

    let below = |name: &str, path: &str| Route::new("a", name, "odd.localhost", "hello-v2").path(path);
    let mut secure = below("secure", "/secure");
    secure.tls = json!({"termination": "edge"}).as_object().cloned();
    let closed = below("closed", "/closed").to(RouteBackend::new("hello-v2", 0));
    for route in [below("cart", "/cart/"), below("quotes", "/\")||Path(\"/`é"), closed, secure] {
        client.put_route(&route).await.unwrap();
    }
    traefik.catch_up(daemon).await;
    for (path, answer) in [
        ("cart", "v2"),
        ("cart/4", "v2"),
        ("carts", "v1"),
        ("%22)%7C%7CPath(%22/%60é", "v2"),
        ("`é", "v1"),
        ("closed", "503"),
        ("secure", "v1"),
    ] {
        assert_eq!(traefik.ask(&format!("GET odd.localhost/{path}"), &[]).await, answer, "{path}");
    }

    for route in client.list_routes(&trimtab::Query::all()).await.unwrap().items {
        client.delete_route(&route.namespace, &route.name).await.unwrap();
    }
    traefik.catch_up(daemon).await;
    assert_eq!(traefik.ask("GET odd.localhost/", &[]).await, "404");
}
