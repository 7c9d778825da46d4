//! Users' own kinds through the built binary.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::cell::Platform;
use crate::support::daemon::{Daemon, run, trimtab};
use crate::support::http::{send, send_with};

const EXAMPLE: &str = "examples/own-kind.yaml";

#[tokio::test]
async fn the_example_drives_a_process_and_gathers_two_reporters() {
    let platform = Platform::start("", "").await;
    let daemon = &platform.daemon;
    daemon.cli(&format!("apply -f {EXAMPLE}")).await.ok();
    platform.running("hands", 2).await;
    daemon.cli("scale crew/night 4").await.ok();
    platform.running("hands", 4).await;
    assert_eq!(platform.processes().len(), 4);
    daemon.cli("scale hands 1").await.fails(4, "scaled by the object Crew.v1.works.example/default/night");

    daemon.cli_with("report Crew/night east -f -", "status: {busy: 3, memory: 1Gi}").await.ok();
    daemon.cli_with("report Crew/default/night west -f -", r#"{"status": {"busy": 1, "memory": "512Mi"}}"#).await.ok();
    let crew = daemon.cli("get objects crew/night -o json").await.json();
    assert_eq!(
        (&crew["document"]["status"], &crew["health"]),
        (&json!({"busy": 4, "memory": "1536Mi"}), &json!("Healthy"))
    );
    daemon.cli_with("report Crew/night west -f -", "status: {stuck: 1}").await.ok();
    let described = daemon.cli("describe object crew/night").await.ok();
    assert!(described.contains("Unhealthy") && described.contains(r#"{"busy":3,"memory":"1Gi"}"#), "{described}");

    // What was scaled and reported is kept, and what `get` prints can be applied.
    assert_eq!(daemon.cli(&format!("diff -f {EXAMPLE}")).await.ok(), "");
    assert_eq!(daemon.cli(&format!("apply -f {EXAMPLE}")).await.ok().matches("unchanged").count(), 4);
    for (kind, count) in [("objects", 2), ("interpreters", 1)] {
        let printed = daemon.cli(&format!("get {kind} -o yaml")).await.ok();
        assert_eq!(daemon.cli_with("apply -f -", &printed).await.ok().matches("unchanged").count(), count);
    }

    let changed =
        include_str!("../../examples/own-kind.yaml").replace("crew.spec.shifts * (crew.spec.hands or 1)", "1");
    daemon.cli_with("apply -f -", changed.split("---").next().unwrap()).await.ok();
    platform.running("hands", 1).await;
    daemon.cli("delete object configmap/weekdays").await.ok();
    crate::support::until("it is missed", async || {
        daemon.cli("describe object crew/night").await.ok().contains("missing: ConfigMap weekdays")
    })
    .await;
    daemon.cli(&format!("delete -f {EXAMPLE}")).await.ok();
    assert_eq!(daemon.cli("get objects -o json").await.json()["items"], json!([]));
}

#[tokio::test]
async fn interpret_runs_on_files_with_no_server() {
    let folder = TempDir::new().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let interpret =
        async |line: &str| run(&mut trimtab(&format!("interpret {line}").split(' ').collect::<Vec<_>>()), "").await;
    let example = async |line: &str| interpret(&format!("-f {EXAMPLE} {line}")).await;
    assert!(interpret(&format!("-f {EXAMPLE}")).await.ok().contains("crew-rules"));
    assert_eq!(example("GetReplicas").await.ok(), "replicas: 2\n");
    assert_eq!(example("replicaRevision --replicas 5 -o json").await.json()["object"]["spec"]["hands"], 3);
    let observed = file("observed.json", r#"{"spec": {"hands": 7}}"#);
    assert_eq!(example(&format!("retain --observed {observed} -o json")).await.json()["object"]["spec"]["hands"], 7);
    let items = file("items.yaml", "clusterName: a\nstatus: {busy: 1}\n---\n- {clusterName: b, status: {busy: 2}}");
    assert_eq!(
        example(&format!("AggregateStatus --items {items} -o json")).await.json()["object"]["status"]["busy"],
        3
    );

    example("Retain").await.fails(2, "observed: is required for Retain");
    example("GetComponents").await.fails(1, "no componentResource script is for works.example/v1 Crew");
    let bare = file("bare.yaml", "apiVersion: works.example/v1\nkind: Crew");
    example(&format!("GetReplicas --object {bare}")).await.fails(2, "InterpretReplica: line 3: attempt to index nil");

    let source = include_str!("../../examples/own-kind.yaml");
    let broken = file("broken.yaml", &source.replace("return desired", "goto out"));
    interpret(&format!("-f {broken}"))
        .await
        .fails(2, "broken.yaml:2: spec.customizations.retention.luaScript: line 4: goto");
    let slip = file(
        "slip.yaml",
        &source.replace("retention:", "retentoin:").replace("-- Every", "print('\\27[2J') --").replace('\n', "\r\n"),
    );
    let ran = interpret(&format!("-f {slip} GetReplicas")).await;
    assert!(
        ran.err.contains("retentoin: is not a known field") && ran.err.contains("[2J") && !ran.err.contains('\x1b'),
        "{ran:?}"
    );
    assert_eq!(ran.ok(), "replicas: 2\n");
}

#[tokio::test]
async fn http_takes_karmadas_documents_and_gives_typed_errors() {
    let daemon = Daemon::local().await;
    let document = |customizations: Value| {
        json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization",
            "metadata": {"creationTimestamp": null, "uid": "u", "labels": null},
            "spec": {"target": {"apiVersion": "v1", "kind": "Kiln"}, "customizations": customizations}, "status": {},
        })
    };
    let refused = send(&daemon, "PUT /v1/interpreters/k", document(json!({"retention": {"luaScript": "\n)"}}))).await;
    assert_eq!(
        (refused.problem(), &refused.body["line"]),
        ("400 ScriptSyntax spec.customizations.retention.luaScript".to_owned(), &json!(2))
    );
    let scripts = json!({
        "replicaResource": {"luaScript": "function GetReplicas(o) return o.n, {resourceRequest = {cpu = 0.5}} end"},
        "retention": {"luaScript": "while true do end"},
        "statusReflection": null,
    });
    assert_eq!(send(&daemon, "PUT /v1/interpreters/k", document(scripts.clone())).await.status, 201);
    assert!(
        send(&daemon, "PUT /v1/interpreters/l", document(scripts)).await.problem().starts_with("409 DuplicateScript")
    );

    let ask = async |operation: &str, n: Value| {
        send(
            &daemon,
            "POST /v1/interpret",
            json!({"operation": operation, "object": {"apiVersion": "v1", "kind": "Kiln", "n": n}}),
        )
        .await
    };
    let counted = json!({"configured": true, "replicas": 2, "requirements": {"resourceRequest": {"cpu": "500m"}}});
    assert_eq!(ask("InterpretReplica", json!(2)).await.body, counted);
    assert_eq!(ask("InterpretStatus", json!(2)).await.body, json!({"configured": false}));
    assert_eq!(ask("InterpretReplica", json!("2")).await.problem(), "422 ScriptBadResult result");
    assert_eq!(ask("ReviseReplica", json!(2)).await.problem(), "400 Invalid replicas");

    let path = "/v1/objects/Kiln.v1/eu/a";
    let created = send_with(&daemon, &format!("PUT {path}"), &[("If-None-Match", "*")], json!({"n": 3})).await;
    assert_eq!(
        (created.status, &created.body["replicas"], &created.body["document"]["metadata"]["name"]),
        (201, &json!(3), &json!("a"))
    );
    let looped = send(&daemon, &format!("PUT {path}"), json!({"n": 4})).await;
    assert_eq!((looped.problem(), &looped.body["operation"]), ("422 ScriptTimeout".to_owned(), &json!("Retain")));
    let swap = [("If-Match", created.headers["etag"].to_str().unwrap())];
    assert_eq!(send_with(&daemon, &format!("PUT {path}"), &swap, json!({"n": 5})).await.body["replicas"], 5);
    assert_eq!(send_with(&daemon, &format!("DELETE {path}"), &swap, "").await.problem(), "412 Conflict");
    for (body, problem) in [
        (json!({"kind": "Pot"}), "400 Invalid kind"),
        (json!({"metadata": 1}), "400 Invalid metadata.namespace"),
        (created.body, "400 Invalid body"),
    ] {
        assert_eq!(send(&daemon, &format!("PUT {path}"), body).await.problem(), problem);
    }
    assert_eq!(send(&daemon, "GET /v1/objects/Kiln/eu/a", "").await.problem(), "400 Invalid object");
    assert_eq!(send(&daemon, &format!("PUT {path}/reports/east"), json!({})).await.problem(), "400 Invalid observed");
    assert_eq!(
        send(&daemon, "GET /v1/objects?kind=Kiln&labels=!gone", "").await.body["items"][0]["key"],
        "Kiln.v1/eu/a"
    );
}
