//! Work that waits is woken by whatever can end its wait. No resync comes to the rescue here.

use std::collections::BTreeMap;

use trimtab::{
    ActualState, Gang, Interpreter, ObjectKey, Operation, PortMapping, PortPolicy, PortRange, Query, Scheduling,
    ServerPort, Store, Timing, json,
};

use crate::support::servers::spec;
use crate::support::world::{On, Site, World};
use crate::support::{process, seconds, until};

async fn leading() -> World {
    let builder = Store::builder().converge(true).place(true).timing(Timing::default().pass_interval(seconds(3_600)));
    let world = World::at(Site::in_memory(), builder).await;
    until("it leads", async || world.store.status().await.unwrap().last_pass.is_some()).await;
    world.clock.advance(seconds(10));
    world
}

/// Whether some unclaimed instance would fit, where each cell has `memory_mb` and a port 80.
async fn has_left_room_unused(world: &World, memory_mb: u64) -> bool {
    let records = world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items;
    let processes = world.lrps.get_all_desired_lrps(&Query::all()).await.unwrap().items;
    let mut waiting = records.iter().filter(|record| record.state == ActualState::Unclaimed);
    waiting.any(|record| {
        let lrp = processes.iter().find(|lrp| lrp.process_guid == record.process_guid).unwrap();
        ["ash", "birch", "cedar"].into_iter().any(|cell| {
            let mut held = records.iter().filter(|other| other.cell_id.as_deref() == Some(cell));
            held.clone().map(|other| other.memory_mb).sum::<u64>() + lrp.memory_mb <= memory_mb
                && (lrp.ports.is_empty() || held.all(|other| other.assigned_ports.is_empty()))
        })
    })
}

#[tokio::test]
async fn no_room_stays_unused_however_it_comes_free() {
    for seed in 0..4 {
        let (world, mut random, mut memory_mb) = (leading().await, fastrand::Rng::with_seed(seed), 0);
        for step in 0..40 {
            let guid = format!("p{}", random.u8(..8));
            match random.u8(..6) {
                _ if step % 20 == 0 => {
                    memory_mb += 500;
                    for cell in ["ash", "birch", "cedar"] {
                        world.offer(cell, memory_mb).await;
                    }
                }
                0 => drop(world.lrps.remove_desired_lrp(&guid).await.unwrap()),
                1 => drop(world.obey().await),
                _ => {
                    let ports = random.bool().then(|| PortMapping::new(80).host_port(80));
                    let lrp = process(&guid, random.u32(1..4)).memory_mb(100 * random.u64(1..7)).ports(ports);
                    world.lrps.desire_lrp(&lrp).await.unwrap();
                }
            }
            until(&format!("seed {seed}, step {step}"), async || !has_left_room_unused(&world, memory_mb).await).await;
        }
    }
}

#[tokio::test]
async fn a_settled_gang_gets_its_lost_member_back_and_a_large_one_goes_in_few_writes() {
    let world = leading().await;
    world.lrps.desire_lrp(&process("big", 600).gang(Gang::new(600, seconds(60)))).await.unwrap();
    let is_placed = async || world.store.status().await.unwrap().actual_lrps.claimed == 600;
    until("it is placed", is_placed).await;
    world.lrps.crash_actual_lrp(&world.copies("big").await[7].holder().unwrap(), "exit 1").await.unwrap();
    until("it is whole again", is_placed).await;

    let before = world.faulty.commits.lock().unwrap().len();
    world.lrps.remove_desired_lrp("big").await.unwrap();
    until("its group is gone", async || world.store.units().get_group("eu", "big").await.is_err()).await;
    assert_eq!(world.store.units().list_members(&Query::all()).await.unwrap().items, []);
    let commits = world.faulty.commits.lock().unwrap().len() - before;
    assert!(commits < 150, "{commits} commits");
}

#[tokio::test]
async fn servers_get_ports_from_a_wider_range_an_instance_or_a_server_that_has_gone() {
    let world = leading().await;
    let resize = async |max| drop(world.store.ports().put_range(&PortRange::new("default", 4000, max)).await.unwrap());
    let waiting = async |count: usize| {
        let servers = async || world.servers().list(&Query::all()).await.unwrap().items;
        until("they have ports", async || {
            servers().await.iter().filter(|it| it.status.waiting.is_some()).count() == count
        })
        .await;
    };
    resize(4000).await;
    world.lrps.desire_lrp(&process("web", 3).ports([PortMapping::new(80)])).await.unwrap();
    until("each cell has one", async || world.spread("web").await == "ash 1, birch 1, cedar 1").await;
    for number in 0..100 {
        world.put(&format!("s{number:03}"), spec("ash")).await;
    }
    waiting(100).await;
    resize(4090).await;
    waiting(10).await;
    world.lrps.remove_desired_lrp("web").await.unwrap();
    world.obey().await;
    waiting(9).await;
    world.servers().delete("eu", "s000").await.unwrap();
    waiting(8).await;

    // The second cannot share the first one's numbers, and is on another cell.
    let wider = [ServerPort::new("game", PortPolicy::Dynamic).container_port_range(1..=2)];
    world.put("first", spec("birch").shared_ports("arena")).await;
    world.put("second", spec("cedar").shared_ports("arena").ports(wider)).await;
    waiting(9).await;
    world.servers().delete("eu", "first").await.unwrap();
    waiting(8).await;
}

#[tokio::test]
async fn servers_go_to_the_emptiest_or_the_fullest_present_cell() {
    let world = World::with_pool(On::Local, 4100).await;
    let put = async |name: &str, scheduling: Scheduling| {
        let mut anywhere = spec("").scheduling(scheduling);
        anywhere.cell_id = None;
        world.put(name, anywhere).await.status.cell_id.unwrap()
    };
    world.put("first", spec("birch")).await;
    assert_eq!(put("a", Scheduling::MostAllocated).await, "birch");
    assert_eq!(
        [put("b", Scheduling::LeastAllocated).await, put("c", Scheduling::LeastAllocated).await],
        ["ash", "cedar"]
    );
    world.disappear("birch").await;
    assert_eq!(
        [put("d", Scheduling::MostAllocated).await, put("e", Scheduling::LeastAllocated).await],
        ["ash", "cedar"]
    );
    world.appear("birch").await;
    world.servers().delete("eu", "a").await.unwrap();
    assert_eq!(put("f", Scheduling::LeastAllocated).await, "birch");
}

#[tokio::test]
async fn a_selector_is_missing_exactly_while_no_object_meets_it() {
    let (world, mut random) = (leading().await, fastrand::Rng::with_seed(7));
    let script = "function GetDependencies(o) return {{apiVersion = 'v1', kind = 'Map', labelSelector = o.spec}} end";
    let rules = Interpreter::new("rules", "v1", "Needy").with_script(Operation::InterpretDependency, script);
    let objects = world.store.objects();
    objects.put_interpreter(&rules).await.unwrap();
    let expression =
        |operator: &str| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": ["0", "1"]}]});
    let selectors = [
        json!({"matchLabels": {"a": "0"}}),
        json!({"matchLabels": {"a": "1", "b": "0"}}),
        json!({"matchLabels": {"a": "2", "b": "1", "c": "1"}}),
        expression("In"),
        expression("NotIn"),
    ];
    for (number, selector) in selectors.iter().enumerate() {
        let document =
            json!({"apiVersion": "v1", "kind": "Needy", "metadata": {"name": format!("n{number}")}, "spec": selector});
        objects.put(&document).await.unwrap();
    }
    let mut maps = BTreeMap::new();
    for step in 0..80 {
        let name = format!("m{}", random.u8(..4));
        if random.u8(..4) == 0 {
            objects.delete(&ObjectKey::new("v1", "Map", "default", &name)).await.unwrap();
            maps.remove(&name);
        } else {
            let labels = json!({"a": random.u8(..3).to_string(), "b": random.u8(..2).to_string(), "c": random.u8(..2).to_string()});
            let document = json!({"apiVersion": "v1", "kind": "Map", "metadata": {"name": name, "labels": labels}});
            maps.insert(name, objects.put(&document).await.unwrap().record.labels());
        }
        until(&format!("step {step}"), async || {
            let needy = objects.list(&Query::all().kind("Needy")).await.unwrap().items;
            needy.iter().all(|it| {
                it.missing_dependencies.is_empty() == maps.values().any(|map| it.dependencies[0].selects(map))
            })
        })
        .await;
    }
}
