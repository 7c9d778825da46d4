//! What Agones's manifests become, and what `apply` says of them. The one cell exists only as a record.

use serde_json::Value;
use tempfile::TempDir;
use trimtab::*;

use super::{autoscaler, fleet};
use crate::support::daemon::{Daemon, text};
use crate::support::{address, eventually, seconds, until};

pub struct Site {
    pub daemon: Daemon,
    _folder: TempDir,
}

impl Site {
    pub async fn start(flags: &[&str]) -> Self {
        let _folder = TempDir::new().unwrap();
        let daemon = Daemon::start(&[&["--data-dir", text(_folder.path()), "--agones"], flags].concat()).await;
        let cell = CellRegistration::new("ash", "linux").memory_mb(1 << 20).capabilities([Capability::Containers]);
        daemon.client.heartbeat_cell(&cell.ttl(seconds(3_600))).await.unwrap();
        Self { daemon, _folder }
    }

    /// Runs `work` while doing the cell's part.
    pub async fn running<T>(&self, work: impl Future<Output = T>) -> T {
        let client = &self.daemon.client;
        let obey = async {
            loop {
                for record in client.get_all_actual_lrps(&Query::all()).await.unwrap().items {
                    match (record.holder(), record.stopping, record.state) {
                        (Some(_), true, _) => drop(client.remove_actual_lrp(&record).await),
                        (Some(it), _, ActualState::Claimed) => {
                            drop(client.report_actual_lrp_as_running(&it, &address()).await)
                        }
                        _ => {}
                    }
                }
                tokio::time::sleep(seconds(1) / 20).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = obey => never,
        }
    }

    async fn process(&self, guid: &str) -> DesiredLrp {
        eventually("the process is made", async || self.daemon.client.get_desired_lrp(guid).await.ok()).await
    }

    async fn servers(&self, labels: &str) -> Vec<GameServer> {
        let all = self.daemon.client.list_game_servers(&Query::all().labels(labels.parse().unwrap())).await.unwrap();
        all.items.into_iter().filter(|server| !server.is_being_deleted()).collect()
    }

    /// Applies a GameServerAllocation, and gives its status.
    async fn allocate(&self, spec: Value) -> Value {
        let metadata = json!({"generateName": "match-"});
        let asked = json!({"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "metadata": metadata, "spec": spec});
        self.daemon.cli_with("apply -f - -o json", &asked.to_string()).await.json()[0]["status"].take()
    }
}

const WHOLE: &str = r#"
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: arena.v2, namespace: eu, creationTimestamp: null}
spec:
  scheduling: Distributed
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 10%}}
  priorities: [{type: List, key: players, order: Descending}]
  template:
    metadata: {labels: {mode: duel}, annotations: {note: a b}}
    spec:
      container: game
      ports:
        - {name: game, containerPort: 7654, protocol: TCPUDP}
        - {name: voice, portPolicy: Passthrough}
        - {name: admin, portPolicy: Static, containerPort: 80, hostPort: 8080, protocol: TCP}
      health: {initialDelaySeconds: 0, periodSeconds: 20}
      sdkServer: {grpcPort: 9400, logLevel: Debug}
      counters: {rooms: {count: 1}}
      lists: {players: {values: [host]}}
      eviction: {safe: Always}
      template:
        spec:
          nodeSelector: {kubernetes.io/os: linux, pool: games}
          tolerations: [{key: games}]
          imagePullSecrets: [{name: registry}]
          securityContext: {runAsUser: 1000}
          containers:
            - name: game
              image: arena:2
              imagePullPolicy: Always
              command: [/game]
              args: ["-map=$(MAP)", "$(secret:a/b)"]
              env:
                - {name: MAP, value: dunes}
                - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                - {name: KEY, valueFrom: {secretKeyRef: {name: steam, key: key}}}
              resources: {requests: {cpu: 0.25}, limits: {memory: 1G}}
              livenessProbe: {}
"#;

#[tokio::test]
async fn a_fleet_carries_over_and_what_does_not_is_named() {
    let site = Site::start(&[]).await;
    let ran = site.daemon.cli_with("apply -f -", WHOLE).await;
    for word in [
        "sdkServer.logLevel",
        "eviction.safe",
        "spec.tolerations",
        "imagePullPolicy",
        "containers[0].livenessProbe",
        "steam/key is not set",
    ] {
        assert!(ran.code == 0 && ran.err.contains(word), "{word}: {ran:?}");
    }
    let mut process = json!(site.process("eu_arena__v2").await);
    let set = process["game_server"]["labels"].as_object_mut().unwrap().remove("agones.dev/gameserverset").unwrap();
    assert!(set.as_str().unwrap().starts_with("arena.v2-"));
    let expected = json!({
        "instances": 0, "memory_mb": 954, "cpu_millis": 250, "constraints": "pool=games", "stop_grace_ms": 30_000, "strategy": null,
        "priorities": [{"kind": "list", "name": "players", "emptiest_first": true}],
        "update": {"max_surge": 2, "max_unavailable": "10%", "min_ready_ms": 0, "progress_deadline_ms": 600_000, "auto_revert": false},
        "ports": [{"container_port": 7654}, {"container_port": 7000}, {"container_port": 80, "host_port": 8080}],
        "actions": [{"container": {
            "image": "arena:2", "command": ["/game"], "args": ["-map=dunes", "$$(secret:a/b)"], "user": "1000", "pull_secret": "registry",
            "env": {"MAP": "dunes", "POD": "$(TRIMTAB_INSTANCE_GUID)", "KEY": "$(secret:steam/key)", "AGONES_SDK_GRPC_PORT": "9400"},
            "limits": {"memory_mb": 954, "cpu_millis": 0},
        }}],
        "game_server": {
            "namespace": "eu", "labels": {"mode": "duel", "agones.dev/fleet": "arena.v2"}, "annotations": {"note": "a b"}, "keep_open": true,
            "ports": [
                {"name": "game", "protocol": "TCPUDP", "policy": "Dynamic"},
                {"name": "voice", "protocol": "UDP", "policy": "Passthrough"},
                {"name": "admin", "protocol": "TCP", "policy": "Static"},
            ],
            "health": {"disabled": false, "start_delay_ms": 5_000, "period_ms": 20_000, "failure_threshold": 3},
            "counters": {"rooms": {"count": 1, "capacity": 1_000}}, "lists": {"players": {"values": ["host"], "capacity": 1_000}},
        },
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(process[field], *value, "{field}"));
    site.daemon.status_with("fleet/eu/arena.v2", json!({"replicas": 0, "process": "eu_arena__v2"})).await;
    assert_eq!(site.daemon.cli_with("diff -f -", WHOLE).await.ok(), "");
    let mut exported = site.daemon.cli("get objects fleet/eu/arena.v2 -o json").await.json()["document"].take();
    exported["status"] = json!({"replicas": 70});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [exported]});
    assert!(site.daemon.cli_with("apply -f -", &list.to_string()).await.ok().contains("unchanged"));
    for line in ["undo eu_arena__v2", "scale eu_arena__v2 3", "delete eu_arena__v2"] {
        site.daemon.cli(line).await.fails(4, "is kept as Fleet.v1.agones.dev/eu/arena.v2 says");
    }
    site.daemon.cli("scale fleet/eu/arena.v2 1").await.ok();
    let is_shown = async || {
        site.daemon
            .cli("get objects Fleet")
            .await
            .out
            .contains("1 servers, 0 ready, 0 reserved, 0 allocated, waiting: ")
    };
    until("it says why it waits", is_shown).await;
}

#[tokio::test]
async fn what_would_not_work_as_meant_is_refused_by_name() {
    let site = Site::start(&[]).await;
    let set = |pointer: &str, value: Value| {
        let path = pointer
            .replace("CONTAINER", "POD/containers/0")
            .replace("POD", "SERVER/template/spec")
            .replace("SERVER", "/template/spec");
        let (parent, field) = path.rsplit_once('/').unwrap();
        fleet("arena", 1, |spec| spec.pointer_mut(parent).unwrap()[field] = value)
    };
    let port = |port: Value| set("SERVER/ports", json!([port]));
    let policy = |policy: Value| autoscaler("arena", "arena", policy);
    let buffer = |buffer: Value| policy(json!({"type": "Buffer", "buffer": buffer}));
    let inner = json!({"type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 1}});
    let schedule =
        |period: Value| policy(json!({"type": "Schedule", "schedule": {"activePeriod": period, "policy": inner}}));
    let mut by_hand = json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "spec": {}});
    by_hand["metadata"] = json!({"name": "a", "annotations": {"agones.dev/dev-address": "10.0.0.1"}});
    for (document, says) in [
        (set("/replicas", json!(-1)), "spec.replicas: must be a whole number"),
        (set("/template", Value::Null), "template: is required"),
        (set("/scheduling", json!("Tight")), "spec.scheduling"),
        (
            set("/strategy", json!({"rollingUpdate": {"maxSurge": "100%"}})),
            "maxSurge: must be at least 1, or 1% to 99%",
        ),
        (set("/strategy", json!({"rollingUpdate": {"maxUnavailable": 0}})), "maxUnavailable: must be at least 1"),
        (port(json!({})), "ports[0].containerPort: is required"),
        (port(json!({"containerPort": 1, "hostPort": 1})), "hostPort: must be left out unless Static"),
        (port(json!({"portPolicy": "Static", "containerPort": 1})), "hostPort: is required when Static"),
        (port(json!({"portPolicy": "Passthrough", "containerPort": 1})), "must be left out when Passthrough"),
        (port(json!({"portPolicy": "None", "containerPort": 1})), "ports[0].portPolicy"),
        (port(json!({"containerPort": 1, "range": "nowhere"})), "port_range"),
        (
            set("SERVER/ports", json!([{"containerPort": 1, "range": "a"}, {"containerPort": 2}])),
            "must all be from one range",
        ),
        (set("SERVER/container", json!("other")), "has no container named \"other\""),
        (set("SERVER/players", json!({"initialCapacity": 5})), "spec.template.spec.players: cannot carry over"),
        (set("SERVER/lists", json!({"players": {"capacity": 1001}})), "lists.players.capacity: must be 0 to 1000"),
        (set("SERVER/lists", json!({"players": {"values": ["a", "a"]}})), "lists.players.values: must be distinct"),
        (set("POD/containers", json!([{"name": "a", "image": "a"}, {"name": "b", "image": "b"}])), "sidecars"),
        (set("POD/initContainers", json!([{"name": "a"}])), "initContainers: cannot carry over"),
        (set("POD/hostNetwork", json!(true)), "hostNetwork: cannot carry over"),
        (
            set("POD/affinity", json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"a": 1}}})),
            "use nodeSelector",
        ),
        (set("CONTAINER/image", json!("a b")), "image: must be an image's name"),
        (set("CONTAINER/volumeMounts", json!([{"name": "a"}])), "containers[0].volumeMounts: cannot carry over"),
        (set("CONTAINER/env", json!([{"name": "A", "value": 1.10}])), "env[0].value: must be text"),
        (set("CONTAINER/env", json!([{"name": "A", "valueFrom": {"configMapKeyRef": {}}}])), "env[0].valueFrom"),
        (set("CONTAINER/resources", json!({"limits": {"nvidia.com/gpu": 1}})), "nvidia.com/gpu"),
        (
            set("CONTAINER/resources", json!({"limits": {"memory": "lots"}})),
            "resources.limits.memory: must be a quantity",
        ),
        (fleet(&"a".repeat(64), 1, |_| ()), "metadata.name"),
        (by_hand, "agones.dev/dev-address"),
        (buffer(json!({"bufferSize": 1})), "spec.policy.buffer.maxReplicas: is required"),
        (
            buffer(json!({"bufferSize": 5, "maxReplicas": 3})),
            "spec.policy.buffer.bufferSize: must not be above the maximum",
        ),
        (buffer(json!({"bufferSize": "10%", "maxReplicas": 3})), "spec.policy.buffer.minReplicas"),
        (policy(json!({"type": "Counter"})), "spec.policy.counter: is required by the type"),
        (policy(json!({"type": "Wasm", "wasm": {}})), "spec.policy.type"),
        (policy(json!({"type": "Webhook", "webhook": {}})), "spec.policy.webhook.url"),
        (schedule(json!({"startCron": "TZ=UTC 0 0 * * *"})), "activePeriod.startCron"),
        (schedule(json!({"startCron": "0 0 * * *", "timezone": "Mars"})), "activePeriod.timezone"),
        (schedule(json!({"duration": "long"})), "activePeriod.duration"),
        (policy(json!({"type": "Chain", "chain": [{"type": "Chain", "chain": [inner]}]})), "must not be a chain"),
    ] {
        site.daemon.cli_with("apply -f -", &document.to_string()).await.fails(2, says);
    }
    let misspelt = json!({"selectors": [{"matchLabel": {"a": "b"}}]});
    let asked = json!({"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": misspelt});
    site.daemon
        .cli_with("apply -f -", &asked.to_string())
        .await
        .fails(2, "selectors[0].matchLabel: is not a known field");
    let misplaced = r#"{"apiVersion": "agones.dev/v1", "kind": "FleetAutoscaler", "metadata": {"name": "a"}}"#;
    site.daemon
        .cli_with("apply --strict -f -", misplaced)
        .await
        .fails(2, "FleetAutoscaler of autoscaling.agones.dev/v1");
    let direct = site.daemon.client.put_object(&set("POD/hostNetwork", json!(true))).await;
    assert_eq!(crate::support::bad_fields(direct), ["spec.template.spec.template.spec.hostNetwork"]);
    site.daemon.client.desire_lrp(&crate::support::process("taken", 0)).await.unwrap();
    site.daemon
        .cli_with("apply -f -", &fleet("taken", 1, |_| ()).to_string())
        .await
        .fails(4, "which is not this Fleet's");
    assert_eq!(site.daemon.client.list_objects(&Query::all()).await.unwrap().items, []);
}

#[tokio::test]
async fn without_the_flag_a_manifest_is_only_stored_and_says_so() {
    let daemon = Daemon::local().await;
    assert!(
        daemon
            .apply_json(&fleet("arena", 1, |spec| spec["template"] = json!(5)))
            .await
            .contains("no daemon has --agones")
    );
    assert_eq!(daemon.client.get_all_desired_lrps(&Query::all()).await.unwrap().items, []);
}

#[tokio::test]
async fn settings_that_can_never_take_effect_get_warnings_and_are_shown_apart_from_the_facts() {
    let site = Site::start(&["--no-placement"]).await;
    let arena = crate::support::cell::shell("arena", 1, "true")
        .ports([PortMapping::new(7777)])
        .game_server(ServerTemplate::default());
    let ended = Autoscale::Schedule(Box::new(
        ScheduledPolicy::new(Autoscale::Buffer(BufferPolicy::new(1))).end("2020-01-01T00:00:00Z"),
    ));
    for (lrp, says) in [
        (arena.clone().buffer(0), "no server is ever started"),
        (arena.clone().autoscale(Autoscale::Buffer(BufferPolicy::new(5))).max_instances(3), "can never be full"),
        (arena.clone().autoscale(ended), "whose end has passed"),
        (arena.clone().priorities([Priority::new(TallyKind::List, "playrs")]), "the template has no list playrs"),
        (arena.clone().buffer(5).max_instances(3), "buffer: can never be full, since max_instances is 3"),
    ] {
        let mut manifest = json!(lrp);
        manifest["kind"] = json!("DesiredLrp");
        assert!(site.daemon.apply_json(&manifest).await.contains(says), "{says}");
    }
    let claim =
        async || site.daemon.client.report_actual_lrp_as_starting(&Instance::new("arena", 0, "k1", "ash")).await.ok();
    let port = eventually("an index is claimed", claim).await.assigned_ports[0].host_port.unwrap();
    let shown = site.daemon.cli("describe arena").await.ok();
    assert!(
        shown.contains("set to 5, which decides the count; 0 ready now") && shown.contains(&format!(" {port}\n")),
        "{shown}"
    );
    assert!(!shown.contains("->") && !site.daemon.cli("get actual").await.ok().contains("->"), "{shown}");
}

#[tokio::test]
async fn an_autoscaler_owns_the_count_until_it_is_deleted() {
    let site = Site::start(&[]).await;
    let (daemon, arena) = (
        &site.daemon,
        fleet("arena", 1, |spec| spec["template"]["spec"]["counters"] = json!({"rooms": {"capacity": 4}})),
    );
    let buffer = |name, size: u32| {
        autoscaler(name, "arena", json!({"type": "Buffer", "buffer": {"bufferSize": size, "maxReplicas": 3}}))
    };
    site.running(async {
        assert!(daemon.apply_json(&buffer("a", 2)).await.contains("names no Fleet"));
        daemon.status_with("fleetautoscaler/a", json!({"ableToScale": false})).await;
        assert_eq!(daemon.apply_json(&arena).await, "");
        daemon.status_with("fleet/arena", json!({"readyReplicas": 2})).await;
        let action = json!({"counters": {"rooms": {"action": "Increment", "amount": 3}}});
        for _ in 0..2 {
            assert_eq!(site.allocate(action.clone()).await["counters"], json!({"rooms": {"count": 3, "capacity": 4}}));
        }
        let rooms = json!({"rooms": {"count": 6, "capacity": 12, "allocatedCount": 6, "allocatedCapacity": 8}});
        daemon.status_with("fleet/arena", json!({"replicas": 3, "readyReplicas": 1, "allocatedReplicas": 2, "counters": rooms})).await;
        let at_cap = json!({"currentReplicas": 3, "desiredReplicas": 3, "ableToScale": true, "scalingLimited": true, "lastAppliedPolicy": "Buffer"});
        assert!(daemon.status_with("fleetautoscaler/a", at_cap).await["lastScaleTime"].is_string());
        assert!(daemon.cli_with("apply -f -", &arena.to_string()).await.ok().contains("unchanged"));

        daemon.cli("scale fleet/arena 7").await.fails(4, "is scaled by the FleetAutoscaler a");
        assert_eq!(daemon.apply_json(&buffer("a", 2)).await, "");
        assert!(daemon.apply_json(&buffer("b", 1)).await.contains("several autoscalers, and only a scales it"));
        daemon.status_with("fleetautoscaler/b", json!({"error": "spec.fleetName: names a Fleet that a scales already"})).await;
        daemon.cli("delete object fleetautoscaler/b").await.ok();
        let misspelt = json!({"type": "Counter", "counter": {"key": "romos", "bufferSize": 1, "maxCapacity": 9}});
        assert!(daemon.apply_json(&autoscaler("a", "arena", misspelt)).await.contains("is no counter"));
        until("no policy is in place", async || site.process("arena").await.autoscale.is_none()).await;
        assert!(daemon.cli_with("apply -f -", &arena.to_string()).await.ok().contains("unchanged"));
        assert_eq!(site.process("arena").await.instances, 3);
        daemon.cli("delete object fleetautoscaler/a").await.ok();
        daemon.status_with("fleet/arena", json!({"replicas": 3, "observedReplicas": 3})).await;
        assert_eq!((site.process("arena").await.instances, site.process("arena").await.autoscale), (3, None));
        assert!(daemon.cli_with("apply -f -", &arena.to_string()).await.ok().contains("changed"));
        daemon.status_with("fleet/arena", json!({"replicas": 2, "readyReplicas": 0})).await;
    })
    .await;
}

#[tokio::test]
async fn matches_outlast_updates_scaling_and_deletion_and_the_excess_is_marked() {
    let site = Site::start(&[]).await;
    let daemon = &site.daemon;
    let arena = |replicas, version: &str, strategy: &str| {
        fleet("arena", replicas, |spec| {
            spec["template"]["metadata"] = json!({"labels": {"version": version}});
            spec["allocationOverflow"] = json!({"labels": {"overflow": "yes"}, "annotations": {"why": "wind down"}});
            spec["strategy"] = json!({"type": strategy});
        })
    };
    let has = async |labels: &str, count: usize| {
        until(&format!("{count} have {labels}"), async || site.servers(labels).await.len() == count).await
    };
    site.running(async {
        daemon.apply_json(&arena(4, "1", "RollingUpdate")).await;
        daemon.status_with("fleet/arena", json!({"readyReplicas": 4})).await;
        for _ in 0..3 {
            site.allocate(json!({})).await;
        }
        daemon.apply_json(&arena(2, "1", "Recreate")).await;
        has("overflow", 1).await;
        has("version=1", 3).await;
        assert_eq!(site.process("arena").await.version_number(), 1, "only the template makes a new generation");
        assert_eq!(site.servers("overflow").await[0].annotations["why"], "wind down");

        daemon.apply_json(&arena(3, "2", "Recreate")).await;
        has("version=1,overflow", 3).await;
        for (version, strategy) in [("4", "RollingUpdate"), ("3", "Recreate")] {
            daemon.apply_json(&arena(6, version, strategy)).await;
            until("the idle ones are new", async || {
                let all = site.servers("version!=1").await;
                all.len() >= 3 && all.iter().all(|it| it.labels["version"] == version)
            })
            .await;
            has("version=1,overflow", 3).await;
        }
        let old = json!({"selectors": [{"gameServerState": "Allocated", "matchExpressions": [{"key": "version", "operator": "In", "values": ["1"]}]}]});
        assert_eq!(site.allocate(old.clone()).await["metadata"]["labels"]["overflow"], "yes", "they stay selectable");

        daemon.cli("delete object fleet/arena").await.ok();
        has("version=3", 0).await;
        assert_eq!((site.servers("").await.len(), &site.allocate(old).await["state"]), (3, &json!("UnAllocated")));
    })
    .await;
}

#[tokio::test]
async fn a_new_build_that_keeps_crashing_is_named_and_is_no_replica() {
    let site = Site::start(&[]).await;
    let (daemon, client) = (&site.daemon, &site.daemon.client);
    let arena =
        |version: &str| fleet("arena", 2, |spec| spec["template"]["metadata"] = json!({"labels": {"v": version}}));
    daemon.apply_json(&arena("1")).await;
    site.running(daemon.status_with("fleet/arena", json!({"readyReplicas": 2}))).await;
    daemon.apply_json(&arena("2")).await;
    until("the trial backs off", async || {
        let records = client.get_all_actual_lrps(&Query::all()).await.unwrap().items;
        for trial in records.iter().filter(|it| it.state == ActualState::Claimed).filter_map(ActualLrp::holder) {
            client.crash_actual_lrp(&trial, "no map").await.unwrap();
        }
        records.iter().any(|it| it.state == ActualState::Crashed)
    })
    .await;
    let held_up = json!({"replicas": 2, "readyReplicas": 2, "waiting": "its update is held up: no map"});
    daemon.status_with("fleet/arena", held_up).await;
}

#[tokio::test]
async fn an_allocation_is_answered_each_time_that_it_is_applied() {
    let site = Site::start(&[]).await;
    let ports = json!([{"name": "game", "containerPort": 1, "protocol": "TCPUDP"}, {"name": "admin", "portPolicy": "Passthrough"}]);
    site.running(async {
        site.daemon
            .apply_json(&fleet("arena", 3, |spec| {
                (spec["template"]["spec"]["ports"], spec["template"]["spec"]["lists"]) = (ports, json!({"players": {}}))
            }))
            .await;
        site.daemon.status_with("fleet/arena", json!({"readyReplicas": 3})).await;
    })
    .await;
    let expression = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "agones.dev/fleet", "operator": operator, "values": values}]});
    let none =
        site.allocate(json!({"selectors": [expression("DoesNotExist", &[]), expression("NotIn", &["arena"])]})).await;
    assert!(
        none["state"] == "UnAllocated"
            && none["error"].as_str().unwrap().contains("3 not matching agones.dev/fleet!=arena"),
        "{none}"
    );
    let spec = json!({"preferred": [expression("In", &["other"])], "required": expression("Exists", &[]), "lists": {"players": {"addValues": ["kim"]}}});
    let status = site.allocate(spec).await;
    assert_eq!(
        json!([status["state"], status["nodeName"], status["source"], status["lists"]]),
        json!(["Allocated", "ash", "local", {"players": {"capacity": 1000, "values": ["kim"]}}])
    );
    let [tcp, udp, admin] = [0, 1, 2].map(|at| &status["ports"][at]);
    assert_eq!(
        json!([tcp["name"], udp["name"], admin["name"], tcp["port"]]),
        json!(["game-tcp", "game-udp", "admin", udp["port"]])
    );

    let named =
        r#"{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "metadata": {"name": "m"}}"#;
    let apply =
        async |manifest: &str| site.daemon.cli_with("apply -f - -o json", manifest).await.json()[0]["status"].take();
    let (first, second) = tokio::join!(apply(named), apply(named));
    assert!(
        first["state"] == "Allocated"
            && second["state"] == "Allocated"
            && first["gameServerName"] != second["gameServerName"]
    );
    let unnamed = named.replace(r#", "metadata": {"name": "m"}"#, "");
    assert!(site.daemon.cli_with("apply -f -", &unnamed).await.ok().contains("UnAllocated, no game server"));
    site.daemon.cli_with("delete -f -", &unnamed).await.fails(2, "generateName: names nothing to delete");
}

#[tokio::test]
async fn an_answered_allocation_is_deleted_after_a_minute() {
    let clock = ManualClock::new(std::time::SystemTime::now());
    let objects = Store::builder().clock(clock.clone()).agones().open_in_memory().await.unwrap().objects();
    let asked =
        json!({"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "metadata": {"name": "m"}});
    let key = objects.put(&asked).await.unwrap().record.key;
    until("it is answered", async || objects.get(&key).await.unwrap().document["status"]["state"] == "UnAllocated")
        .await;
    // A jump between the controller's reading of the clock and its wait does not count towards that wait.
    let is_gone = async || {
        clock.advance(seconds(60));
        objects.get(&key).await.is_err()
    };
    until("it is gone", is_gone).await;
}
