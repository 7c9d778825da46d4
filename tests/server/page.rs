//! The live page, in Chromium.

use serde_json::Value;
use tempfile::TempDir;
use trimtab::{CellRegistration, Client, DesiredLrp, Instance, PortMapping, Taint, UpdatePolicy, WorkloadPhase, json};

use crate::support::browser::Browser;
use crate::support::cell::{Platform, shell};
use crate::support::daemon::{Daemon, text, trimtab};
use crate::support::http::open;
use crate::support::servers::{phase, request, server, spec};
use crate::support::traffic::{cart, front};
use crate::support::units::{crowd, render};
use crate::support::{address, holder, lobby, process, seconds};

const MARKUP: &str = r#"</p><img src=x onerror="document.title='ran'"><script>document.title='ran'</script>&amp;"#;

impl Browser {
    /// Waits for what `selector` picks to have this text in it, give or take white space.
    async fn until_shown(&self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        self.until(&format!("{all}.some(one => one.innerText.replace(/\\s+/g, ' ').includes({}))", json!(text))).await;
    }

    async fn until_count(&self, selector: &str, count: usize) {
        self.until(&format!("document.querySelectorAll({}).length == {count}", json!(selector))).await;
    }

    async fn act_on(&self, selector: &str, action: &str, body: Value) {
        self.until(&format!("!!document.querySelector({})", json!(selector))).await;
        let found = self.send("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().and_then(|found| found.values().next()).and_then(Value::as_str).unwrap();
        self.send(&format!("/element/{id}/{action}"), body).await;
    }

    async fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "value", json!({"text": text})).await;
    }

    async fn reload(&self) {
        self.go(self.evaluate("location.href").await.as_str().unwrap()).await;
    }

    /// Follows a link, and waits for its view.
    async fn open(&self, link: &str) {
        self.act_on(&format!("a[href='#/{link}']"), "click", json!({})).await;
        let name = link.split_once('/').map_or("", |(_, name)| name.split('?').next().unwrap());
        self.until(&format!("(document.querySelector('.heading b')?.innerText ?? '') == {}", json!(name))).await;
    }
}

async fn register(client: &Client, cell: &str, zone: &str) {
    let registration =
        CellRegistration::new(cell, "linux").zone(zone).memory_mb(1_000).cpu_millis(2_000).ttl(seconds(600));
    client.heartbeat_cell(&registration).await.unwrap();
}

#[tokio::test]
async fn the_page_and_its_files_come_from_the_binary_under_a_strict_policy() {
    let daemon = Daemon::local().await;
    let page = open(&daemon, "GET /ui/", &[], String::new()).await;
    assert_eq!((page.status().as_u16(), page.url().path()), (200, "/ui"));
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    for file in std::fs::read_dir("src/server/page").unwrap().map(|file| file.unwrap().path()) {
        let name = text(file.file_name().unwrap().as_ref());
        let served = open(&daemon, &format!("GET /ui/{name}"), &[], String::new()).await;
        match name {
            "mod.rs" | "data.rs" | "index.html" => assert_eq!(served.status(), 404),
            _ => assert_eq!(served.text().await.unwrap(), std::fs::read_to_string(&file).unwrap()),
        }
    }
}

#[tokio::test]
#[ignore = "needs Chromium: make test-all"]
async fn every_family_is_shown_live_and_markup_stays_text() {
    let (daemon, browser) = tokio::join!(Daemon::local(), Browser::start());
    let client = &daemon.client;
    register(client, "ash", MARKUP).await;
    register(client, "birch", "b").await;
    client.end_cell_presence("birch").await.unwrap();
    let web: DesiredLrp = lobby(4).memory_mb(100).cpu_millis(250).ports([PortMapping::new(80)]).annotation(MARKUP);
    client.desire_lrp(&web).await.unwrap();
    client.report_actual_lrp_as_starting(&holder(0, "k0@ash")).await.unwrap();
    client.report_actual_lrp_as_running(&holder(0, "k0@ash"), &address()).await.unwrap();
    client.report_actual_lrp_as_starting(&holder(1, "k1@ash")).await.unwrap();

    browser.go(&format!("{}/ui", daemon.url)).await;
    let squares = "[...document.querySelectorAll('#processes .grid i')].map(one => one.className).join()";
    browser.until(&format!("{squares} == 'running,claimed,unclaimed,unclaimed'")).await;
    browser.until_shown("#cells tr", "2 200 / 1,000 MB 0.5 / 2 cores 0 / 0 MB 2 / 10,001 default").await;
    browser.until_shown("#cells tr", "birch b · linux absent").await;

    for attempt in ["k1@ash", "k2@ash", "k3@ash"] {
        client.report_actual_lrp_as_starting(&holder(1, attempt)).await.unwrap();
        client.crash_actual_lrp(&holder(1, attempt), MARKUP).await.unwrap();
    }
    client.scale_lrp("lobby", 3).await.unwrap();
    client.set_cell_taint("birch", &Taint::new("hot").value(MARKUP)).await.unwrap();
    for name in ["s1", "s2"] {
        client.put_game_server(&server(name, spec("ash")).label("fleet", "arena")).await.unwrap();
        client.report_workload("eu", name, &phase(WorkloadPhase::Running)).await.unwrap();
    }
    client.allocate_server(&request("m1")).await.unwrap();
    client.allocate_ports("ash", "default", "a", "a", 5, false).await.unwrap();
    client.add_group(&render(3)).await.unwrap();
    client.bind_gang(&crowd(&render(3), 3)).await.unwrap();
    client.put_route(&front()).await.unwrap();
    client.put_rollout(&cart()).await.unwrap();
    client.set_rollout_weight("shop", "cart", 15, &[]).await.unwrap();

    browser.until(&format!("{squares} == 'running,crashed,unclaimed'")).await;
    browser.until_shown("#fleets", "eu/arena 1 free 1 allocated 1 idle").await;
    browser.until_shown("#cells tr", "8 / 10,001 default").await;
    browser.until_shown("#warnings", "routes whose processes are absent").await;
    browser.until_shown("#gangs", "lab/render Scheduled 3 bound").await;
    browser.until_shown("#rollouts", "85% cart-old 15% cart-new").await;
    assert_eq!(browser.evaluate("document.querySelector('#rollouts .bar .canary').style.width").await, "15%");
    for place in ["#processes .note", "#processes .trouble", "#cells .note", "#cells .trouble", "#feed li"] {
        browser.until_shown(place, MARKUP).await;
    }
    let colours =
        "new Set([...document.querySelectorAll('#processes .grid i')].map(one => getComputedStyle(one).background))";
    assert_eq!(browser.evaluate(&format!("{colours}.size")).await, 3);
    assert_eq!(
        browser.evaluate("[document.title, document.querySelectorAll('body img, body script').length]").await,
        json!(["Trimtab", 0])
    );

    client.desire_lrp(&web.instances(1).memory_mb(200).update(UpdatePolicy::default())).await.unwrap();
    client.converge_lrps().await.unwrap();
    browser.until_shown("#processes", "1 superseded").await;
    browser.until_shown("#processes", "update proving").await;

    for (link, shows) in [
        ("gang/lab/render", "Members 3 created, 0 assumed, 3 bound"),
        ("rollout/shop/cart", "cart-new, weight 15 of 100"),
        ("fleet/eu/arena", "eu/s2 Running"),
        ("cell/birch", MARKUP),
    ] {
        browser.open(link).await;
        browser.until_shown("#sections", shows).await;
        assert_eq!(browser.evaluate("document.querySelectorAll('body img, body script').length").await, 0);
        browser.open("").await;
    }
    assert_eq!(browser.log().await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Chromium: make test-all"]
async fn it_asks_for_a_token_and_outlives_a_restart() {
    let folder = TempDir::new().unwrap();
    let tokens = folder.path().join("tokens");
    std::fs::write(&tokens, "admin for-admin\nread for-read\nallocator for-allocator").unwrap();
    let flags = ["--data-dir", text(folder.path()), "--token-file", text(&tokens), "--log-level", "error"];
    let address = format!("127.0.0.1:{}", crate::support::etcd::process::free_port());
    let start = async || Daemon::spawn(trimtab(&["serve", "--listen", &address]).args(flags)).await;
    let (mut daemon, browser) = tokio::join!(start(), Browser::start());
    let admin = daemon.client.clone().token("for-admin").unwrap();
    admin.desire_lrp(&lobby(1)).await.unwrap();

    browser.go(&format!("{}/ui", daemon.url)).await;
    for (says, token) in
        [("needs a token", "wrong"), ("does not know", "for-allocator"), ("role is allocator", "for-read")]
    {
        browser.until_shown("#link", says).await;
        browser.until_count(".card", 0).await;
        browser.type_into("#token", &format!("{token}\n")).await;
    }
    browser.until_shown("#processes", "lobby").await;
    assert_eq!(browser.evaluate("location.href").await, format!("{}/ui", daemon.url));
    browser.open("process/lobby").await;
    browser.until_shown("#logs", "Logs need a token with the role deploy or admin").await;
    browser.open("").await;

    daemon.end("KILL").await;
    browser.until_shown("body:not(.live) #link", "Reconnecting").await;
    let daemon = start().await;
    let admin = daemon.client.clone().token("for-admin").unwrap();
    admin.remove_desired_lrp("lobby").await.unwrap();
    browser.until_shown(".live #sections", "Nothing is here yet").await;

    std::fs::write(&tokens, "admin for-admin").unwrap();
    daemon.signal("HUP");
    browser.until_shown("#link", "withdrawn").await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-all"]
async fn of_ten_thousand_instances_a_change_touches_one_square() {
    let (daemon, browser) = tokio::join!(Daemon::local(), Browser::start());
    let client = &daemon.client;
    client.desire_lrp(&process("big", 10_000)).await.unwrap();
    browser.go(&format!("{}/ui", daemon.url)).await;
    browser.until_count(".grid .unclaimed", 10_000).await;
    let observe = "new MutationObserver(all => touched.push(...all.map(one => one.target.title))).observe(\
                   document.querySelector('.grid'), {subtree: true, childList: true, attributeFilter: ['class']})";
    browser.evaluate(&format!("(window.touched = [], {observe})")).await;

    client.report_actual_lrp_as_running(&Instance::new("big", 7_000, "k1", "ash"), &address()).await.unwrap();
    browser.until_shown("#totals", "1 running 9,999 unclaimed").await;
    assert_eq!(browser.evaluate("touched").await, json!(["7000 · running · ash · version 1"]));

    for number in 0..250 {
        client.desire_lrp(&process(&format!("small-{number}"), 0)).await.unwrap();
    }
    browser.until_shown("#processes h2", "(200 OF 251)").await;
    browser.type_into("#filter", "Small-24").await;
    browser.until_count(".card", 11).await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-all"]
async fn a_record_opens_by_its_address_and_shows_why_it_waits_its_versions_ends_events_and_logs() {
    let (platform, browser) = tokio::join!(Platform::start("", ""), Browser::start());
    let (daemon, client) = (&platform.daemon, &platform.daemon.client);
    let talker = |word: &str| {
        let script = format!(
            "cat <<'END'\n{MARKUP}\nEND\nprintf '\\033[31m{word}\\033[0m from %s\\n' $TRIMTAB_INDEX; exec sleep 600"
        );
        shell("talker", 2, &script).update(UpdatePolicy::default().min_ready(seconds(0)))
    };
    browser.go(&format!("{}/ui#/process/talker", daemon.url)).await;
    browser.until_shown("#notes", "the process talker does not exist").await;
    client.desire_lrp(&talker("hello")).await.unwrap();
    for line in [MARKUP, "hello from 0", "hello from 1"] {
        browser.until_shown(".log", line).await;
    }
    client.desire_lrp(&talker("again")).await.unwrap();
    browser.until_shown(".log", "again from 1").await;
    browser.until_shown("#sections", "2 current 2 actions").await;
    browser.until_shown("#sections", "LAST ENDS").await;
    browser.until_shown("#feed", "desired_changed talker · 2 wanted").await;
    daemon.cli("wait talker --for updated").await.ok();
    // A fresh load gets all of one index's lines before the next's.
    browser.reload().await;
    for line in ["again from 0", "again from 1"] {
        browser.until_shown(".log", line).await;
    }
    let in_order = "document.querySelector('.log').innerText.match(/hello|again/g)";
    assert_eq!(browser.evaluate(in_order).await, json!(["hello", "hello", "again", "again"]));

    // It shows whatever the command line does.
    let described = daemon.cli("describe talker").await.ok();
    for line in described.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("Tag")) {
        browser.until_shown(".facts", &Vec::from_iter(line.replacen(':', "", 1).split_whitespace()).join(" ")).await;
    }
    browser.open("process/talker?index=1").await;
    browser.until("/again from 1/.test(logs.innerText) && !/from 0/.test(logs.innerText)").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('body img, body script').length").await, 0);

    client.desire_lrp(&shell("huge", 1, "true").memory_mb(1 << 40)).await.unwrap();
    daemon.cli("run --name greet -- echo done-here").await.ok();
    daemon.cli("apply -f examples/fleet.yaml").await.ok();
    browser.type_into("#filter", "HUG").await;
    browser.until_count(".card", 1).await;
    browser.reload().await;
    assert_eq!(browser.evaluate("[location.hash, filter.value]").await, json!(["#/?search=HUG", "HUG"]));
    for (link, place, shows) in [
        ("process/huge", "#notes", "0: cannot be placed"),
        ("task/greet", ".log", "done-here"),
        ("process/arena", "#sections", "2 ready, 0 allocated"),
    ] {
        browser.open(link).await;
        browser.until_shown(place, shows).await;
        browser.open("").await;
    }
}
