//! `Api`, on a store and through a client, and indexes.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use trimtab::*;

use super::{Task, names, task};
use crate::support::daemon::Daemon;
use crate::support::world::{On, Site, World};
use crate::support::{PATIENCE, bad_fields, code, process, take};

on_both_backends!(
    the_calls_work_on_a_store,
    an_index_follows_writes_from_any_process,
    an_index_that_panics_is_switched_off_and_the_store_goes_on,
);

#[tokio::test]
async fn a_manifest_stays_applied_after_a_typed_write_of_its_status() {
    #[derive(Serialize, Deserialize)]
    struct Site {
        #[serde(default)]
        mode: String,
        #[serde(default)]
        status: u32,
    }
    impl Kind for Site {
        const API_VERSION: &str = "work.example/v1";
        const KIND: &str = "Site";
    }
    let daemon = Daemon::local().await;
    let manifest = "{apiVersion: work.example/v1, kind: Site, metadata: {name: a, finalizers: [x]}}";
    let applied = daemon.cli_with("apply -f -", manifest).await;
    assert!(applied.code == 0 && applied.err.contains("metadata.finalizers: is stored as text"), "{applied:?}");
    daemon.client.api::<Site>("default").modify("a", |site| site.status = 1).await.unwrap();
    assert_eq!(daemon.cli_with("diff -f -", manifest).await.ok(), "");
}

async fn the_calls_work_on_a_store(on: On) {
    every_call_works(&World::new(on).await.store).await;
}

#[tokio::test]
async fn the_calls_work_through_a_client() {
    every_call_works(&Daemon::local().await.client).await;
}

async fn every_call_works(connection: &impl Connection) {
    writes_are_conditional_on_what_was_read(connection).await;
    no_modification_is_lost(connection).await;
    a_misfit_is_corrupt_alone_and_unknown_fields_are_kept(connection).await;
    a_watch_gives_only_its_kind_namespace_and_labels(connection).await;
    what_could_not_be_read_back_is_refused(connection).await;
    the_built_in_calls_are_there_too(connection).await;
}

async fn writes_are_conditional_on_what_was_read(connection: &impl Connection) {
    let tasks: Api<Task> = connection.api("one");
    assert_eq!(code(tasks.get("a").await), ErrorCode::NotFound);
    let mut first = tasks.create(&task("a", "fast")).await.unwrap();
    assert_eq!((first.metadata.namespace.as_str(), &tasks.get("a").await.unwrap()), ("one", &first));
    assert_eq!(code(tasks.create(&task("a", "slow")).await), ErrorCode::AlreadyExists);

    first.runs = 1;
    let second = tasks.put(&first).await.unwrap();
    assert_eq!(code(tasks.put(&first).await), ErrorCode::Conflict);
    assert_eq!(tasks.put(&second).await.unwrap().metadata.tag, second.metadata.tag);
    assert_eq!(code(tasks.delete_if("a", Precondition::Tag(first.metadata.tag.unwrap())).await), ErrorCode::Conflict);
    assert_eq!(bad_fields(tasks.put(&task("a", "x").in_namespace("two")).await), ["metadata.namespace"]);
    assert_eq!(code(tasks.get("a/b").await), ErrorCode::Invalid);

    assert_eq!([tasks.delete("a").await.unwrap(), tasks.delete("a").await.unwrap()], [true, false]);
    assert!(tasks.put(&second).await.is_err(), "a write that was based on a deleted version brought it back");
}

async fn no_modification_is_lost(connection: &impl Connection) {
    let tasks: Api<Task> = connection.api("two");
    tasks.create(&task("a", "fast")).await.unwrap();
    join_all((0..12).map(|_| async { tasks.modify("a", |task| task.runs += 1).await.unwrap() })).await;
    assert_eq!(tasks.get("a").await.unwrap().runs, 12);
    assert_eq!(code(tasks.modify("b", |_| ()).await), ErrorCode::NotFound);
    assert_eq!(bad_fields(tasks.modify("a", |task| task.metadata.name = "b".to_owned()).await), ["metadata"]);
}

fn document(kind: &str, namespace: &str, name: &str, queue: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"team": "red"}});
    json!({"apiVersion": Task::API_VERSION, "kind": kind, "metadata": metadata, "queue": queue, "newer": [1]})
}

async fn a_misfit_is_corrupt_alone_and_unknown_fields_are_kept(connection: &impl Connection) {
    let tasks: Api<Task> = connection.api("three");
    connection.put_object(&document("Task", "three", "bad", json!(7))).await.unwrap();
    connection.put_object(&document("Task", "three", "good", json!("fast"))).await.unwrap();
    let error = tasks.get("bad").await.unwrap_err();
    assert!(error.code() == ErrorCode::Corrupt && error.to_string().contains("queue"), "{error}");
    let listing = tasks.list(&Query::all()).await.unwrap();
    assert_eq!((names(&listing.items), listing.unreadable.len()), (vec!["good"], 1));

    let key = tasks.modify("good", |task| task.runs = 3).await.unwrap().key();
    let stored = connection.get_object(&key).await.unwrap().document;
    assert_eq!([&stored["newer"], &stored["runs"]], [&json!([1]), &json!(3)]);
    assert_eq!(tasks.put(&task("bad", "mended")).await.unwrap().queue, "mended");
    assert_eq!(names(&tasks.across_namespaces().list(&Query::all()).await.unwrap().items), ["bad", "good", "a"]);
}

async fn a_watch_gives_only_its_kind_namespace_and_labels(connection: &impl Connection) {
    let tasks: Api<Task> = connection.api("four");
    let red = |name: &str| task(name, "fast").with_label("team", "red");
    tasks.create(&red("early")).await.unwrap();
    tasks.create(&task("unlabelled", "fast")).await.unwrap();
    let mut options = WatchOptions::new().snapshot(true);
    options.labels = Some("team=red".parse().unwrap());
    let brief = |event: Result<ResourceEvent<Task>>| match event.unwrap() {
        ResourceEvent::Created(task) => format!("created {}", task.metadata.name),
        ResourceEvent::Changed { after, .. } => format!("changed {}", after.metadata.name),
        ResourceEvent::Removed(task) => format!("removed {}", task.metadata.name),
        ResourceEvent::Corrupt { .. } => "corrupt".to_owned(),
        other => format!("{other:?}"),
    };
    let mut watch = tasks.watch(options).await.unwrap().map(brief);
    let mut next =
        async |count: usize| timeout(PATIENCE, watch.by_ref().take(count).collect::<Vec<_>>()).await.unwrap();
    assert_eq!(next(3).await, ["Reset", "created early", "Synced"]);

    connection.put_object(&document("Other", "four", "x", json!("fast"))).await.unwrap();
    connection.put_object(&document("Task", "five", "x", json!("fast"))).await.unwrap();
    tasks.create(&task("blue", "fast").with_label("team", "blue")).await.unwrap();
    tasks.create(&red("a")).await.unwrap();
    tasks.modify("a", |task| task.metadata.labels.clear()).await.unwrap();
    tasks.modify("a", |task| task.runs = 1).await.unwrap();
    connection.put_object(&document("Task", "four", "bad", json!(7))).await.unwrap();
    tasks.delete("early").await.unwrap();

    assert_eq!(next(4).await, ["created a", "changed a", "corrupt", "removed early"]);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gauge {
    level: f64,
    #[serde(skip)]
    scratch: u8,
}

impl Kind for Gauge {
    const API_VERSION: &str = "work.example/v1";
    const KIND: &str = "Gauge";
}

async fn what_could_not_be_read_back_is_refused(connection: &impl Connection) {
    let gauges: Api<Gauge> = connection.api("six");
    assert_eq!(bad_fields(gauges.put(&Resource::new("a", Gauge { level: f64::NAN, scratch: 0 })).await), ["Gauge"]);
    assert_eq!(gauges.put(&Resource::new("a", Gauge { level: 0.1, scratch: 9 })).await.unwrap().scratch, 0);
}

async fn the_built_in_calls_are_there_too(connection: &impl Connection) {
    let after = WatchOptions::new().after(connection.revision().await.unwrap());
    connection.heartbeat_cell(&CellRegistration::new("oak", "linux")).await.unwrap();
    connection.desire_lrp(&process("web", 1)).await.unwrap();
    assert_eq!(connection.place().await.unwrap(), 1);
    let holder = connection.instance_status("web").await.unwrap().items[0].holder().unwrap();
    connection.report_actual_lrp_as_running(&holder, &RunReport::new("10.0.0.7")).await.unwrap();
    connection.request_stop_lrp_instance(&StopRequest::new("web", 0, &holder.instance_guid)).await.unwrap();

    let mut stops = connection.watch_stop_lrp_instances(after).await.unwrap();
    assert_eq!(take(&mut stops, 1).await[0].kind(), EventKind::StopRequested);
    let running = connection.get_running_actual_lrps(&Query::all()).await.unwrap().items;
    connection.remove_actual_lrp(&running[0]).await.unwrap();
    assert_eq!(connection.get_running_actual_lrps(&Query::all()).await.unwrap().items, []);
    let status = connection.get_unit_scheduling_status(&UnitKey::group("lab", "none")).await;
    assert_eq!(status.unwrap(), SchedulingStatus::Unknown);
}

fn indexed() -> StoreBuilder {
    Store::builder().index("queue", |task: &Resource<Task>| {
        assert_ne!(task.queue, "poison");
        [task.queue.clone()]
    })
}

async fn an_index_follows_writes_from_any_process(on: On) {
    let world = World::new(on).await;
    let written: Api<Task> = world.store.api("default");
    written.create(&task("a", "fast")).await.unwrap();
    let (store, _) = world.site.open(indexed()).await;
    let found = async |queue: &str| store.api::<Task>("default").find("queue", queue).await.unwrap();

    written.create(&task("b", "fast")).await.unwrap();
    world.store.api("other").create(&task("c", "fast")).await.unwrap();
    assert_eq!(names(&found("fast").await), ["a", "b"]);
    written.modify("a", |task| task.queue = "slow".to_owned()).await.unwrap();
    written.delete("b").await.unwrap();
    assert_eq!((found("fast").await.len(), names(&found("slow").await)), (0, vec!["a"]));

    assert_eq!(bad_fields(written.find("queue", "fast").await), ["index"]);
    let twice = indexed().index("queue", |_: &Resource<Task>| [""]);
    assert_eq!(bad_fields(twice.open_in_memory().await), ["index"]);
}

async fn an_index_that_panics_is_switched_off_and_the_store_goes_on(on: On) {
    let world = World::at(Site::new(on), indexed().index("all", |_: &Resource<Task>| ["x"])).await;
    let tasks: Api<Task> = world.store.api("default");
    tasks.create(&task("a", "poison")).await.unwrap();
    tasks.create(&task("b", "fast")).await.unwrap();

    assert_eq!(code(tasks.find("queue", "fast").await), ErrorCode::Internal);
    assert_eq!(names(&tasks.find("all", "x").await.unwrap()), ["a", "b"]);
    let warnings = world.store.status().await.unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("Task.v1.work.example/queue")), "{warnings:?}");

    tasks.delete("a").await.unwrap();
    assert_eq!(names(&tasks.find("queue", "fast").await.unwrap()), ["b"]);
}
