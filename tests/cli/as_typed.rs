//! Commands as people type them, and the warnings of what would do nothing.

use tempfile::TempDir;
use trimtab::json;

use crate::support::daemon::{Daemon, text};
use crate::support::http::send;

const WEB: &str = "{kind: DesiredLrp, process_guid: web, stack: linux, instances: 1, ports: [{container_port: 80}], \
                   actions: [{run: {path: web}}]}";
const ROUTE: &str = "{kind: Route, name: shop, host: shop.example, to: {name: web}}";

async fn with(manifests: &[&str]) -> Daemon {
    let daemon = Daemon::local().await;
    daemon.cli_with("apply -f -", &manifests.join("\n---\n")).await.ok();
    daemon
}

#[tokio::test]
async fn a_folder_or_several_files_stand_for_all_their_documents() {
    let (daemon, folder) = (Daemon::local().await, TempDir::new().unwrap());
    let root = text(folder.path());
    std::fs::create_dir(format!("{root}/old")).unwrap();
    for (name, content) in
        [("a.yaml", WEB), ("b.YML", ROUTE), ("notes.txt", "x"), (".#a.yaml", "x"), ("old/c.json", "x")]
    {
        std::fs::write(format!("{root}/{name}"), content).unwrap();
    }
    let mut results = Vec::new();
    for files in [format!("{root}/a.yaml -f {root}/b.YML"), format!("{root}/a.yaml {root}/b.YML"), root.to_owned()] {
        let mut said = Vec::new();
        for command in ["diff", "apply", "diff", "delete"] {
            let ran = daemon.cli(&format!("{command} -f {files}")).await;
            assert_eq!(ran.err.contains(&format!("name them too: {root}/old")), files == root, "{ran:?}");
            said.push((ran.code, ran.out));
        }
        results.push(said);
    }
    assert_eq!(results[0][3], (0, "DesiredLrp  web           deleted\nRoute       default/shop  deleted\n".to_owned()));
    assert!(results.iter().all(|said| *said == results[0]), "{results:?}");
    daemon.cli(&format!("apply --strict -f {root}")).await.fails(2, "name them too");
    std::fs::write(format!("{root}/old/c.json"), WEB.replace("guid: web", "guid: old")).unwrap();
    assert_eq!(daemon.cli(&format!("apply --strict -f {root} {root}/./old/")).await.err, "");
    std::fs::remove_file(format!("{root}/old/c.json")).unwrap();
    daemon.cli(&format!("apply -f {root}/old")).await.fails(2, "holds no file that ends in .yaml");
}

#[tokio::test]
async fn a_kind_of_ones_own_is_named_like_a_built_in_one() {
    let policy = "{apiVersion: a.example/v1, kind: Policy, metadata: {name: strict}}";
    let daemon =
        with(&[include_str!("../../examples/own-kind.yaml"), include_str!("../../examples/fleet.yaml"), policy]).await;
    for (clean, typed) in [
        ("get objects Crew", ["get crews", "get CREWS", "get crew"]),
        ("get objects Policy", ["get policies", "get policy", "get Policy.v1.a.example"]),
        ("get objects crew/night", ["get crew night", "get crew/night", "get crews default/night"]),
        (
            "describe object crew/night",
            ["describe crew night", "describe crew/night", "describe Crew night -n default"],
        ),
        ("get lrp arena", ["get arena", "get fleet arena", "get process/arena"]),
        ("describe arena", ["describe fleet arena", "describe fleet/arena", "describe process/arena"]),
    ] {
        let wanted = daemon.cli(&format!("{clean} -o json")).await.json();
        for line in typed {
            assert_eq!(daemon.cli(&format!("{line} -o json")).await.json(), wanted, "{line}");
        }
    }
    assert!(daemon.cli("get fleets").await.ok().lines().nth(1).unwrap().starts_with("arena  0"));
    daemon.cli("scale crews/night 3").await.ok();
    daemon.cli("delete web.yaml night").await.fails(2, "is not a kind");
    assert!(daemon.cli("delete crew night").await.ok().ends_with("deleted\n"));
    assert_eq!(daemon.cli("get crews -o json").await.json()["items"], json!([]));
}

#[tokio::test]
async fn a_misspelt_kind_or_name_gets_a_suggestion() {
    let daemon = with(&[WEB, include_str!("../../examples/own-kind.yaml")]).await;
    daemon.cli_with("apply -n eu -f -", ROUTE).await.ok();
    for (line, code, meant) in [
        ("get rotues", 2, "routes"),
        ("get cerw", 2, "Crew"),
        ("describe rolout x", 2, "rollout"),
        ("describe wbe", 3, "web"),
        ("get lrp wbe", 3, "web"),
        ("scale wbe 2", 3, "web"),
        ("logs wbe", 3, "web"),
        ("history Web", 3, "web"),
        ("wait wbe --timeout 1ms", 1, "web"),
        ("delete wbe", 0, "web"),
        ("describe route shop", 3, "eu/shop"),
        ("describe crew nigth", 3, "Crew/default/night"),
    ] {
        daemon.cli(line).await.fails(code, &format!("; did you mean {meant}?"));
    }
    for line in ["describe database", "undo web --to 7"] {
        assert!(!daemon.cli(line).await.err.contains("did you mean"), "{line}");
    }
}

#[tokio::test]
async fn every_command_takes_a_namespace() {
    let daemon = with(&[WEB]).await;
    let others = "{kind: Rollout, name: r, stable_service: web, canary_service: next, routes: [shop]}\n---\n\
                  {kind: GameServer, name: s1, spec: {}}\n---\n{kind: Group, uid: g1, name: g, min_member: 1}\n---\n\
                  {apiVersion: a.example/v1, kind: Kiln, metadata: {name: k}}";
    let manifest = format!("{ROUTE}\n---\n{others}");
    let applied = daemon.cli_with("-n eu apply -f -", &manifest).await.ok();
    assert_eq!(applied.matches("eu/").count(), 5, "{applied}");
    daemon.cli_with("diff -n eu -f -", &manifest).await.ok();
    for line in [
        "get route {}shop",
        "describe route {}shop",
        "describe kiln {}k",
        "describe gs {}s1",
        "describe group {}g",
        "rollout status {}r",
        "gs set {}s1 --label a=b",
        "report kiln/{}k east --failure no",
    ] {
        let clean = daemon.cli(&format!("{} -o json", line.replace("{}", "eu/"))).await.json();
        assert_eq!(daemon.cli(&format!("{} -n eu -o json", line.replace("{}", ""))).await.json(), clean, "{line}");
        daemon.cli(&format!("{} -n us", line.replace("{}", "eu/"))).await.fails(2, "is \"eu\", and --namespace is us");
    }
    for line in ["get", "describe web", "scale web 1", "history web", "status"] {
        assert_eq!(daemon.cli(&format!("{line} -n default")).await.err, "");
        daemon.cli(&format!("{line} -n eu")).await.fails(0, "the namespace eu does nothing here");
    }
    let fleet = include_str!("../../examples/fleet.yaml");
    daemon.cli_with("apply -n eu -f -", fleet).await.ok();
    for line in ["delete fleet arena", "delete arena", "delete -f -", "apply -f -", "restart arena", "get fleet arena"]
    {
        daemon.cli_with(&format!("{line} -n us"), fleet).await.fails(2, "arena: is \"eu\", and --namespace is us");
    }
    for line in ["describe fleet eu/arena", "restart arena -n eu"] {
        assert_eq!(daemon.cli(line).await.err, "");
    }
    daemon.cli("logs web -n 100 --data-dir /nowhere").await.fails(3, "give --tail 100");
    daemon.cli("logs web 7").await.fails(0, "web has no output at index 7");
    let elsewhere = ROUTE.replace("name: shop", "name: shop, namespace: us");
    daemon.cli_with("apply -n eu -f -", &elsewhere).await.fails(2, "<stdin>:1: namespace: is \"us\"");
    assert!(!daemon.cli_with("delete -n eu -f -", &manifest).await.ok().contains("absent"));
}

#[tokio::test]
async fn what_would_do_nothing_gets_a_warning() {
    let daemon = with(&[WEB, ROUTE]).await;
    let route = |more: &str| format!("{{kind: Route, name: other, host: other.example, to: {{name: web}}, {more}}}");
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}";
    for (manifest, says) in [
        (deployment.to_owned(), "this Deployment is only stored, since no interpreter or running controller serves"),
        (route("").replace("web", "wbe"), "cannot reach wbe, since no process has that name; did you mean web?"),
        (route("port: {targetPort: 81}"), "cannot reach web, since it has no container port 81"),
        (
            route("tls: {termination: passthrough}"),
            "tls.termination: is \"passthrough\", so the route is not published",
        ),
        (
            route("tls: {terminaton: edge}"),
            "tls.terminaton: is not a known field, and is ignored; did you mean termination?",
        ),
        (route("tls: {insecureEdgeTerminationPolicy: Redirct}"), "which counts as None"),
        (route("").replace("other.example", "Shop.example"), "default/shop is not published, since default/other has"),
        (
            route("").replace("other.", "shop.").replace("other", "z"),
            "default/z is not published, since default/shop has",
        ),
        (
            WEB.replace("path: web", "path: web, env: {PORT: 80}"),
            "run.env.PORT: is replaced by the port that the instance gets",
        ),
        (
            "{kind: Task, task_guid: t, stack: linux, schedule: '*/90 * * * *', actions: [{run: {path: t}}]}"
                .to_owned(),
            "step is longer",
        ),
        (WEB.replace("path: web", "path: python3 -u app/web.py"), "run.path: is one program, since no shell splits"),
        (WEB.replace("path: web", "path: ./web --port 80"), "run.path: is one program"),
        (WEB.replace("ports", "update: , ports"), "update: is empty, which counts as absent"),
    ] {
        daemon.cli_with("diff -f -", &manifest).await.fails(i32::from(!says.starts_with("update")), says);
        daemon.cli_with("apply --strict -f -", &manifest).await.fails(2, says);
    }
    let later =
        format!("{}\n---\n{}", route("tls: {termination: Edge}").replace("web", "api"), WEB.replace("web", "api"));
    let spaced = WEB.replace("path: web", "path: /opt/My Shop/web");
    for sound in [&later, &spaced, include_str!("../../examples/own-kind.yaml")] {
        daemon.cli_with("apply --strict -f -", sound).await.ok();
    }
    assert!(daemon.client.traefik_configuration().await.unwrap().to_string().contains("other.example"));
}

#[tokio::test]
async fn a_refusal_shows_the_form_that_works_and_blames_nothing_else() {
    let daemon = Daemon::local().await;
    for (manifest, says) in [
        ("services: {web: {image: nginx}}".to_owned(), "this looks like a Compose file"),
        (ROUTE.replace("{name: web}", "web"), "to: must be an object such as {name: web}"),
        (ROUTE.replace("to:", "tls: true, to:"), "such as {termination: edge}"),
        (WEB.replace("[{container_port: 80}]", "['8080:80'], readiness: {}"), "such as {container_port: 8080}"),
    ] {
        let ran = daemon.cli_with("apply -f -", &manifest).await;
        assert!(!ran.err.contains("readiness"), "{ran:?}");
        ran.fails(2, says);
    }
}

#[tokio::test]
async fn an_instance_that_started_before_its_service_moved_gets_a_note() {
    let worker = WEB.replace("guid: web", "guid: worker").replace("path: web", "path: w, env: {WEB: $(service:web)}");
    let daemon = with(&[&WEB.replace("instances: 1", "instances: 2"), &worker]).await;
    for (place, is_noted) in [("web/0", false), ("worker/0", false), ("web/1", true)] {
        let report = json!({"instance_guid": place.replace('/', "-"), "cell_id": "ash", "host": "10.0.0.7"});
        assert_eq!(send(&daemon, &format!("POST /v1/actual-lrps/{place}/run"), report).await.status, 200);
        let said = daemon.cli("describe worker").await.ok();
        assert_eq!(said.contains("1 instance may hold an old address of web"), is_noted, "{place}: {said}");
    }
}

#[tokio::test]
async fn a_route_says_over_what_it_is_served() {
    for (tls, says) in [("null", "HTTP"), ("{}", "HTTPS only"), ("{termination: egde}", "not published")] {
        let daemon = with(&[WEB, &ROUTE.replace("to:", &format!("tls: {tls}, to:"))]).await;
        for line in ["get routes", "describe route shop"] {
            let said = daemon.cli(line).await.ok();
            assert!(said.lines().any(|line| line.ends_with(&format!("  {says}"))), "{said}");
        }
    }
}

#[tokio::test]
async fn a_route_is_described_with_its_endpoints_or_why_it_has_none() {
    let daemon = with(&[WEB, ROUTE]).await;
    assert!(
        daemon
            .cli("describe route shop")
            .await
            .ok()
            .ends_with("Notes:\n  no instance takes its requests, so they get 503\n")
    );
    let report = json!({"instance_guid": "k", "cell_id": "ash", "host": "10.0.0.7", "ports": [{"container_port": 80, "host_port": 10001}]});
    assert_eq!(send(&daemon, "POST /v1/actual-lrps/web/0/run", report).await.status, 200);
    assert!(daemon.cli("describe route shop").await.ok().ends_with("web      web      100     10.0.0.7:10001\n"));
    assert!(!daemon.cli("describe web").await.ok().contains("fresh"));
    daemon.cli("delete web").await.ok();
    assert!(daemon.cli("describe route shop").await.ok().contains("since no process has that name"));
}

#[tokio::test]
async fn an_items_fields_may_be_absent_as_in_karmada() {
    let script =
        "function AggregateStatus(o, items) o.status = {name = items[1].clusterName, count = #items} return o end";
    let rules = trimtab::Interpreter::new("r", "a/v1", "K").with_script(trimtab::Operation::AggregateStatus, script);
    let daemon = Daemon::local().await;
    daemon.client.put_interpreter(&rules).await.unwrap();
    let nulls = json!({"clusterName": null, "status": null, "applied": null, "appliedMessage": null, "health": ""});
    let request =
        json!({"operation": "AggregateStatus", "object": {"apiVersion": "a/v1", "kind": "K"}, "items": [{}, nulls]});
    let answer = send(&daemon, "POST /v1/interpret", request).await.body;
    assert_eq!(answer["object"]["status"], json!({"name": "", "count": 2}), "{answer}");
}
