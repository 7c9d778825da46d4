//! Interpreters and users' objects, in the library.

use futures_util::future::join_all;
use serde_json::{Value, json};
use trimtab::{
    Effect, ErrorCode, Gang, Health, InterpretRequest, Interpreter, LuaPool, LuaSettings, Object, ObjectKey, Objects,
    Observation, Operation, Precondition, Query, ScaledBy, Store, StoreBuilder, Timing, WatchOptions,
};

use crate::support::world::{On, Site, World};
use crate::support::{PATIENCE, bad_fields, code, eventually, kinds, lobby, process, take, until};

on_both_backends!(
    interpreters_are_checked_swapped_listed_and_streamed,
    objects_are_swapped_selected_paged_and_streamed,
    applying_again_retains_and_scaling_revises,
    reports_are_reflected_judged_and_folded,
    a_process_follows_once_its_dependencies_exist,
    a_count_has_one_owner,
    a_failing_script_fails_its_call_or_marks_its_object,
    the_daemon_runs_changed_scripts_and_then_rests,
    a_looping_kind_holds_up_no_other,
    an_unreadable_interpreter_is_not_taken_for_a_deleted_one,
);

const API: &str = "pottery.example/v1";
const REPLICAS: (Operation, &str) = (Operation::InterpretReplica, "function GetReplicas(o) return o.spec.n end");
const NEEDS: (Operation, &str) =
    (Operation::InterpretDependency, "function GetDependencies(o) return o.spec.needs or {} end");
const HEALTH: (Operation, &str) =
    (Operation::InterpretHealth, "function InterpretHealth(o) return o.status.hot > 0 end");
const SUM: (Operation, &str) = (
    Operation::AggregateStatus,
    "function AggregateStatus(o, items) o.spec = nil o.status = {hot = 0}
     for _, item in ipairs(items) do o.status.hot = o.status.hot + (item.applied and item.status.hot or 0) end return o end",
);

fn rules(scripts: &[(Operation, &str)]) -> Interpreter {
    scripts.iter().fold(Interpreter::new("rules", API, "Kiln"), |rules, (operation, script)| {
        rules.with_script(*operation, *script)
    })
}

fn kiln(name: &str, spec: Value) -> Value {
    json!({"apiVersion": API, "kind": "Kiln", "metadata": {"namespace": "eu", "name": name}, "spec": spec})
}

fn driving(name: &str, guid: &str, spec: Value) -> Value {
    let mut document = kiln(name, spec);
    document["metadata"]["annotations"] = json!({Object::PROCESS_ANNOTATION: guid});
    document
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new(API, "Kiln", "eu", name)
}

fn seen(reporter: &str, hot: u32) -> Observation {
    Observation::new(reporter, json!({"status": {"hot": hot, "noise": 1}}))
}

/// No script that ends can run out of time, however busy the machine.
fn patient() -> StoreBuilder {
    let pool = LuaPool::new(LuaSettings::default().deadline(PATIENCE * 10)).unwrap();
    Store::builder().lua(pool).timing(Timing::default().call_timeout(PATIENCE * 10))
}

async fn world_with(on: On, builder: StoreBuilder, scripts: &[(Operation, &str)]) -> (World, Objects) {
    let mut world = World::at(Site::new(on), builder).await;
    let objects = world.store.objects();
    objects.put_interpreter(&rules(scripts)).await.unwrap();
    world.events().await;
    (world, objects)
}

async fn count(world: &World, guid: &str) -> (u32, Option<ScaledBy>) {
    let process = world.lrps.get_desired_lrp(guid).await.unwrap();
    (process.instances, process.scaled_by)
}

async fn interpreters_are_checked_swapped_listed_and_streamed(on: On) {
    let (mut world, objects) = world_with(on, patient(), &[REPLICAS]).await;
    let first = objects.get_interpreter("rules").await.unwrap();
    let second = Interpreter::new("second", API, "Kiln").with_label("team", "red").with_script(NEEDS.0, NEEDS.1);
    world
        .site
        .writes_nothing(async {
            let error = objects.put_interpreter(&rules(&[HEALTH, (Operation::Retain, "\nx = = 1")])).await.unwrap_err();
            assert_eq!((error.code(), error.line()), (ErrorCode::ScriptSyntax, Some(2)));
            assert_eq!(error.fields()[0].field, "spec.customizations.retention.luaScript");
            let rival = second.clone().with_script(REPLICAS.0, REPLICAS.1);
            assert_eq!(code(objects.put_interpreter(&rival).await), ErrorCode::DuplicateScript);
            let malformed = Interpreter::new("a/b", "a/b/c", "");
            assert_eq!(
                bad_fields(objects.put_interpreter(&malformed).await),
                ["metadata.name", "spec.target.apiVersion", "spec.target.kind"]
            );
            assert_eq!(code(objects.put_interpreter_if(&first, Precondition::Absent).await), ErrorCode::AlreadyExists);
            assert_eq!(objects.put_interpreter(&rules(&[REPLICAS])).await.unwrap().effect, Effect::Unchanged);
        })
        .await;

    let swap = Precondition::Tag(first.tag.unwrap());
    objects.put_interpreter_if(&rules(&[REPLICAS, NEEDS]), swap).await.unwrap();
    assert_eq!(code(objects.delete_interpreter_if("rules", swap).await), ErrorCode::Conflict);
    objects.put_interpreter(&second).await.unwrap();
    let red = objects.list_interpreters(&Query::all().kind("Kiln").labels("team=red".parse().unwrap())).await.unwrap();
    assert_eq!(red.items.iter().map(Interpreter::name).collect::<Vec<_>>(), ["second"]);
    assert!(
        objects.delete_interpreter("second").await.unwrap() && !objects.delete_interpreter("second").await.unwrap()
    );
    assert_eq!(world.kinds().await, ["interpreter_changed", "interpreter_created", "interpreter_removed"]);
}

async fn objects_are_swapped_selected_paged_and_streamed(on: On) {
    let (world, objects) = world_with(on, patient(), &[]).await;
    let mut events = objects.watch(WatchOptions::new().namespace("eu").name("a")).await.unwrap();
    let mut document = kiln("a", json!({"nothing": null, "empty": {}, "big": u64::MAX}));
    let first = objects.put_if(&document, Precondition::Absent).await.unwrap().record;
    assert_eq!(objects.get(&key("a")).await.unwrap().document, document);

    document["metadata"]["labels"] = json!({"site": "docks"});
    let swap = Precondition::Tag(first.tag.unwrap());
    objects.put_if(&document, swap).await.unwrap();
    world
        .site
        .writes_nothing(async {
            assert_eq!(code(objects.put_if(&document, swap).await), ErrorCode::Conflict);
            assert_eq!(code(objects.delete_if(&key("a"), swap).await), ErrorCode::Conflict);
            assert_eq!(code(objects.put_if(&kiln("none", json!(1)), swap).await), ErrorCode::NotFound);
            assert_eq!(objects.put(&document).await.unwrap().effect, Effect::Unchanged);
            assert_eq!(
                bad_fields(objects.put(&json!({"kind": "A.b", "metadata": {"name": "../x"}})).await),
                ["apiVersion", "kind", "metadata.name"]
            );
            assert_eq!(bad_fields(objects.put(&kiln("a", json!("x".repeat(600_000)))).await), ["document"]);
            assert_eq!(
                bad_fields(objects.put(&driving("a", "no/guid", json!(1))).await),
                ["metadata.annotations.trimtab/process"]
            );
            assert_eq!(code(objects.scale(&key("a"), 1).await), ErrorCode::NotConfigured);
        })
        .await;

    objects.put(&kiln("b", json!(1))).await.unwrap();
    objects.put(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})).await.unwrap();
    let names = async |query: Query| {
        objects.list(&query).await.unwrap().items.iter().map(|one| one.key.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(
        names(Query::all().labels("site in (docks,pier)".parse().unwrap())).await,
        ["Kiln.v1.pottery.example/eu/a"]
    );
    assert_eq!(names(Query::all().namespace("default").api_version("v1")).await, ["ConfigMap.v1/default/a"]);
    let page = objects.list(&Query::all().kind("Kiln").limit(1)).await.unwrap();
    assert_eq!(names(Query::all().kind("Kiln").next(page.next.unwrap())).await, ["Kiln.v1.pottery.example/eu/b"]);

    assert!(objects.delete(&key("a")).await.unwrap());
    assert_eq!(kinds(&take(&mut events, 3).await), ["object_created", "object_changed", "object_removed"]);
}

async fn applying_again_retains_and_scaling_revises(on: On) {
    let retain = (Operation::Retain, "function Retain(d, o) d.spec.n = o.spec.n return d end");
    let revise = (Operation::ReviseReplica, "function ReviseReplica(o, n) o.spec.n = n return o end");
    let (world, objects) = world_with(on, patient(), &[REPLICAS, retain, revise]).await;
    let mut given = kiln("a", json!({"n": 1, "glaze": null, "heat": 2.0}));
    given["status"] = json!({"hot": 1});
    objects.put(&given).await.unwrap();
    assert_eq!(world.site.writes_nothing(objects.put(&given)).await.unwrap().effect, Effect::Unchanged);

    assert_eq!(objects.scale(&key("a"), 5).await.unwrap().record.replicas, Some(5));
    let again = objects.put(&kiln("a", json!({"n": 1, "glaze": "blue"}))).await.unwrap().record;
    assert_eq!(
        (&again.document["spec"], &again.document["status"]),
        (&json!({"n": 5, "glaze": "blue"}), &json!({"hot": 1}))
    );
    let exact =
        objects.put_if(&kiln("a", json!({"n": 1})), Precondition::Tag(again.tag.unwrap())).await.unwrap().record;
    assert_eq!((exact.document, exact.replicas), (kiln("a", json!({"n": 1})), Some(1)));
}

async fn reports_are_reflected_judged_and_folded(on: On) {
    let reflect = (Operation::InterpretStatus, "function ReflectStatus(o) return {hot = o.status.hot} end");
    let (world, objects) = world_with(on, patient(), &[reflect, HEALTH, SUM]).await;
    assert_eq!(objects.put(&kiln("a", json!({"kept": []}))).await.unwrap().record.health, Health::Unknown);
    let report = async |observation| {
        let object = objects.report(&key("a"), &observation).await.unwrap().record;
        assert_eq!(object.document["spec"], json!({"kept": []}));
        (object.document["status"]["hot"].as_u64().unwrap(), object.health)
    };
    assert_eq!(report(seen("west", 2)).await, (2, Health::Healthy));
    assert_eq!(report(Observation::failed("north", "no clay")).await, (2, Health::Unknown));
    assert_eq!(report(seen("east", 0)).await, (2, Health::Unhealthy));
    assert_eq!(world.site.writes_nothing(report(seen("east", 0))).await, (2, Health::Unhealthy));
    assert_eq!(report(seen("east", 3)).await, (5, Health::Unknown));
    assert_eq!(
        json!(objects.withdraw_report(&key("a"), "west").await.unwrap().record.reports),
        json!([
            {"clusterName": "east", "status": {"hot": 3}, "applied": true, "health": "Healthy"},
            {"clusterName": "north", "appliedMessage": "no clay", "health": "Unknown"},
        ])
    );
    objects.withdraw_report(&key("a"), "north").await.unwrap();
    assert_eq!(objects.withdraw_report(&key("a"), "east").await.unwrap().record.document["status"], json!({"hot": 0}));
    assert_eq!(code(objects.report(&key("none"), &seen("east", 1)).await), ErrorCode::NotFound);
}

async fn a_process_follows_once_its_dependencies_exist(on: On) {
    let (world, objects) = world_with(on, patient().converge(true), &[REPLICAS, NEEDS]).await;
    let needs = json!([
        {"apiVersion": "v1", "kind": "Secret", "name": "s"},
        {"apiVersion": API, "kind": "Kiln", "namespace": "eu", "labelSelector": {"matchExpressions": [{"key": "lit", "operator": "In", "values": ["yes"]}]}},
    ]);
    let stored = objects.put(&driving("a", "lobby", json!({"n": 3, "needs": needs}))).await.unwrap().record;
    assert_eq!(stored.missing_dependencies.len(), 2);
    let waits_for = async |why: Option<&str>| {
        until(&format!("it waits for {why:?}"), async || {
            objects.get(&key("a")).await.unwrap().waiting.as_deref() == why
        })
        .await;
    };
    let mut lit = kiln("b", json!({"n": 0}));
    objects.put(&lit).await.unwrap();
    objects.put(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})).await.unwrap();
    waits_for(Some("a dependency is missing")).await;
    lit["metadata"]["labels"] = json!({"lit": "yes"});
    objects.put(&lit).await.unwrap();
    waits_for(Some("the process lobby does not exist")).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    waits_for(None).await;
    until("three copies are wanted", async || world.actuals().await.len() == 3).await;

    objects.delete(&key("b")).await.unwrap();
    waits_for(Some("a dependency is missing")).await;
    objects.put(&driving("a", "lobby", json!({"n": 1, "needs": needs}))).await.unwrap();
    assert_eq!(count(&world, "lobby").await, (3, Some(ScaledBy::Object)));
}

async fn a_count_has_one_owner(on: On) {
    let (mut world, objects) = world_with(on, patient(), &[REPLICAS]).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    world.events().await;
    objects.put(&driving("a", "lobby", json!({"n": 2}))).await.unwrap();
    assert_eq!(world.kinds().await, ["desired_changed", "object_created", "actual_created"]);
    assert_eq!(world.lrps.desire_lrp(&lobby(9)).await.unwrap().effect, Effect::Unchanged);
    let refusal = world.lrps.scale_lrp("lobby", 9).await.unwrap_err();
    assert!(refusal.detail().contains("the object Kiln.v1.pottery.example/eu/a"), "{refusal}");

    let waiting = async |document| objects.put(&document).await.unwrap().record.waiting.unwrap();
    assert!(waiting(driving("b", "lobby", json!({"n": 4}))).await.contains("is scaled by the object"));
    assert_eq!(waiting(driving("a", "lobby", json!({"n": -1}))).await, "lobby can have 0 to 10000 instances, not -1");
    world.lrps.desire_lrp(&process("crew", 3).gang(Gang::new(3, std::time::Duration::ZERO))).await.unwrap();
    assert_eq!(waiting(driving("a", "crew", json!({"n": 2}))).await, "crew can have 3 to 10000 instances, not 2");
    assert_eq!(count(&world, "lobby").await, (2, None));

    assert_eq!(world.pass().await.rules.objects, 1);
    assert_eq!((count(&world, "lobby").await, world.actuals().await.len()), ((4, Some(ScaledBy::Object)), 4));
    objects.delete(&key("b")).await.unwrap();
    assert_eq!(count(&world, "lobby").await, (4, None));

    // As when a process dies between deleting an object and freeing its count.
    objects.put(&driving("c", "lobby", json!({"n": 1}))).await.unwrap();
    world.site.set(&format!("object/{}", key("c")), None).await;
    world.pass().await;
    assert_eq!(count(&world, "lobby").await, (1, None));
}

async fn a_failing_script_fails_its_call_or_marks_its_object(on: On) {
    let (world, objects) = world_with(on, patient(), &[REPLICAS]).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    objects.put(&driving("a", "lobby", json!({"n": 2}))).await.unwrap();
    let (hasty, _) = world
        .site
        .open(Store::builder().lua(LuaPool::default().with_deadline(std::time::Duration::from_millis(50))))
        .await;
    for (through, body, wanted, path) in [
        (&hasty, "while true do end", ErrorCode::ScriptTimeout, None),
        (&world.store, "local s = 'x' while true do s = s .. s end", ErrorCode::ScriptOutOfMemory, None),
        (&world.store, "o.spec.f = {print} return o", ErrorCode::ScriptBadResult, Some("result.spec.f[1]")),
        (&world.store, "o.metadata.name = 'b' return o", ErrorCode::ScriptBadResult, Some("result.metadata")),
        (
            &world.store,
            "o.metadata.labels = {a = 1} return o",
            ErrorCode::ScriptBadResult,
            Some("result.metadata.labels"),
        ),
    ] {
        objects
            .put_interpreter(&rules(&[REPLICAS, (Operation::Retain, &format!("function Retain(o) {body} end"))]))
            .await
            .unwrap();
        let error = world.site.writes_nothing(through.objects().put(&kiln("a", json!({"n": 5})))).await.unwrap_err();
        assert_eq!(
            (error.code(), error.operation(), error.fields().first().map(|bad| &*bad.field)),
            (wanted, Some("Retain"), path)
        );
    }

    objects.put_interpreter(&rules(&[REPLICAS, HEALTH])).await.unwrap();
    let refused = world.site.writes_nothing(objects.report(&key("a"), &Observation::new("east", json!({})))).await;
    assert_eq!(code(refused), ErrorCode::ScriptFailed);
    let marked = objects.put(&driving("a", "lobby", json!({"n": "many"}))).await.unwrap().record;
    assert_eq!(marked.errors[0].to_string(), "InterpretReplica: result: must be a number, not a string");
    assert_eq!((marked.replicas, count(&world, "lobby").await), (Some(2), (2, Some(ScaledBy::Object))));
    assert_eq!(objects.get(&key("a")).await.unwrap(), marked);
    assert_eq!(objects.put(&kiln("b", json!({"n": 1}))).await.unwrap().record.errors, []);
    assert_eq!(objects.put(&driving("a", "lobby", json!({"n": 3}))).await.unwrap().record.errors, []);
}

async fn the_daemon_runs_changed_scripts_and_then_rests(on: On) {
    let (world, objects) = world_with(on, patient(), &[REPLICAS]).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    objects.put(&driving("a", "lobby", json!({"n": 2}))).await.unwrap();
    objects.report(&key("a"), &seen("east", 1)).await.unwrap();
    let doubling = (REPLICAS.0, "function GetReplicas(o) return 2 * o.spec.n end");
    let restless =
        (SUM.0, "function AggregateStatus(o) o.status = {runs = (o.status and o.status.runs or 0) + 1} return o end");
    objects.put_interpreter(&rules(&[doubling, restless])).await.unwrap();
    assert_eq!(world.site.writes_nothing(world.store.converge_dry_run()).await.unwrap().rules.objects, 1);

    let (daemon, _) = world.site.open(patient().converge(true)).await;
    until("the count doubles", async || count(&world, "lobby").await.0 == 4).await;
    objects.put_interpreter(&rules(&[restless])).await.unwrap();
    until("the count is the user's", async || count(&world, "lobby").await == (4, None)).await;
    daemon.shutdown().await;
    world.pass().await;
    world.site.writes_nothing(world.pass()).await;
    assert_eq!(objects.get(&key("a")).await.unwrap().document["status"], json!({"runs": 2}));
}

async fn a_looping_kind_holds_up_no_other(on: On) {
    let (world, objects) = world_with(on, patient().converge(true), &[]).await;
    objects.put(&json!({"apiVersion": "v1", "kind": "Bad", "metadata": {"name": "a"}})).await.unwrap();
    objects.put(&kiln("a", json!({"n": 2}))).await.unwrap();
    let looping = Interpreter::new("bad", "v1", "Bad").with_script(REPLICAS.0, "while true do end");
    objects.put_interpreter(&looping).await.unwrap();
    objects.put_interpreter(&rules(&[REPLICAS])).await.unwrap();
    assert_eq!(eventually("the kiln is counted", async || objects.get(&key("a")).await.unwrap().replicas).await, 2);
    world.store.shutdown().await;
}

async fn an_unreadable_interpreter_is_not_taken_for_a_deleted_one(on: On) {
    let (world, objects) = world_with(on, patient(), &[REPLICAS]).await;
    objects.put(&kiln("a", json!({"n": 2}))).await.unwrap();
    world.site.set("interpreter/rules", Some("{")).await;
    assert_eq!(code(objects.put(&kiln("a", json!({"n": 3}))).await), ErrorCode::Corrupt);
    assert_eq!(world.site.writes_nothing(world.pass()).await.skipped, 1);
    objects.put_interpreter(&rules(&[REPLICAS])).await.unwrap();
    assert_eq!(objects.put(&kiln("a", json!({"n": 3}))).await.unwrap().record.replicas, Some(3));
}

#[tokio::test]
async fn two_processes_share_scripts_and_lose_no_report() {
    let (world, ours) = world_with(On::Etcd, patient(), &[SUM]).await;
    let theirs = world.site.open(patient()).await.0.objects();
    ours.put(&kiln("a", json!(1))).await.unwrap();
    let report = async |number: u32| {
        [&ours, &theirs][number as usize % 2].report(&key("a"), &seen(&format!("r{number}"), number)).await.unwrap()
    };
    join_all((1..=40).map(report)).await;
    assert_eq!(theirs.get(&key("a")).await.unwrap().document["status"], json!({"hot": 820}));

    for verdict in [true, false, true] {
        ours.put_interpreter(&rules(&[(HEALTH.0, &format!("function InterpretHealth() return {verdict} end"))]))
            .await
            .unwrap();
        let answer = theirs.interpret(&InterpretRequest::new(HEALTH.0, kiln("x", json!(1)))).await.unwrap();
        assert_eq!(answer.healthy, Some(verdict));
    }
}

#[tokio::test]
async fn a_write_whose_scripts_changed_under_it_runs_the_new_ones() {
    let (world, ours) = world_with(On::Etcd, patient(), &[]).await;
    let theirs = world.site.open(patient()).await.0.objects();
    let mut held = world.faulty.hold_next_commit();
    let document = kiln("a", json!({"n": 7}));
    let meanwhile = async {
        held.arrived().await;
        theirs
            .put_interpreter(&Interpreter::new("more", API, "Kiln").with_script(REPLICAS.0, REPLICAS.1))
            .await
            .unwrap();
        drop(held);
    };
    assert_eq!(tokio::join!(ours.put(&document), meanwhile).0.unwrap().record.replicas, Some(7));
}
