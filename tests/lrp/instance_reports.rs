//! What the store makes of a cell's reports: phases, numbered SDK calls, ends and their history.

use trimtab::InstancePhase::{Ended, Ending as Announced, Running, Starting};
use trimtab::{
    ActualState, AllocationRequest, Availability, CellRegistration, EndCause, Ending, ErrorCode, GameServer, Instance,
    InstanceEnd, InstancePhase, InstanceReport, Presence, Query, RunReport, SdkAction, SdkCall, ServerSelector,
    ServerTemplate, ServerUpdate,
};

use crate::support::world::{On, World};
use crate::support::{bad_fields, code, process, seconds};

on_both_backends!(
    calls_take_effect_once_and_in_order_however_reports_are_repeated,
    a_release_of_many_keys_takes_several_writes_and_no_later_match,
    a_late_report_brings_no_record_back,
    an_unreported_claim_expires_with_a_reason_and_backs_off,
    a_failed_start_is_excused_only_while_another_cell_is_left,
    a_process_keeps_its_last_failures_beside_its_last_stops,
    a_placed_instance_stays_listed_until_its_cell_has_stopped_it,
    a_present_cell_has_one_agent,
);

fn report(instance: &Instance, phase: InstancePhase) -> InstanceReport {
    InstanceReport::new(instance.clone(), phase).address(RunReport::new("10.0.0.7")).server_namespace("eu")
}

fn ended(instance: &Instance, cause: EndCause) -> InstanceReport {
    report(instance, Ended).ending(Ending::new(cause, cause.as_str()))
}

impl World {
    /// Places the one instance of a process.
    async fn placed(&self, guid: &str) -> Instance {
        self.pass().await;
        self.place().await;
        self.copies(guid).await[0].holder().unwrap()
    }

    async fn tell(&self, report: InstanceReport) {
        assert_eq!(self.lrps.report_instance(&report).await.unwrap().refusals, [""; 0]);
    }

    async fn ends(&self) -> Vec<InstanceEnd> {
        self.lrps.list_instance_ends(&Query::all()).await.unwrap().items
    }

    async fn server_of(&self, instance: &Instance) -> GameServer {
        self.store.game_servers().get("eu", &instance.instance_guid).await.unwrap()
    }
}

async fn with_a_server(on: On) -> (World, Instance) {
    let world = World::new(on).await;
    world.offer("ash", 100).await;
    world.lrps.desire_lrp(&process("arena", 1).game_server(ServerTemplate::new("eu"))).await.unwrap();
    let instance = world.placed("arena").await;
    (world, instance)
}

async fn calls_take_effect_once_and_in_order_however_reports_are_repeated(on: On) {
    let ((world, instance), mut random) = (with_a_server(on).await, fastrand::Rng::with_seed(1));
    let (mut calls, mut availability, mut label) = (Vec::new(), Availability::Idle, None);
    let mut sent: Vec<InstanceReport> = Vec::new();
    for number in 1..=60 {
        let update = ServerUpdate::new().label("last", number.to_string().as_str());
        let action;
        (action, availability, label) = match random.u8(..4) {
            0 => (SdkAction::Allocate, Availability::Allocated, label),
            1 => (SdkAction::ReserveMs(0), Availability::Reserved, label),
            2 => (SdkAction::Release, Availability::Idle, label),
            _ => (SdkAction::Update(Box::new(update)), availability, Some(number.to_string())),
        };
        calls.push(SdkCall::new(number, action));
        if random.bool() {
            continue;
        }
        sent.push(report(&instance, Running).calls(calls.clone()));
        calls.drain(..random.usize(..=calls.len()));
        world.tell(sent[sent.len() - 1].clone()).await;
        world.site.writes_nothing(world.tell(random.choice(&sent).unwrap().clone())).await;
        let server = world.server_of(&instance).await;
        assert_eq!((server.status.availability, server.labels.get("last")), (availability, label.as_ref()));
    }
    let disordered = [2, 1].map(|number| SdkCall::new(number, SdkAction::Ready));
    assert_eq!(
        bad_fields(world.lrps.report_instance(&report(&instance, Ended).calls(disordered)).await),
        ["ending", "calls"]
    );
}

async fn a_release_of_many_keys_takes_several_writes_and_no_later_match(on: On) {
    let (world, instance) = with_a_server(on).await;
    world.tell(report(&instance, Running)).await;
    let joinable = ServerSelector::default().availability(Availability::Allocated);
    let (servers, request) = (world.store.game_servers(), AllocationRequest::new("eu").selector(joinable));
    let request = request.selector(ServerSelector::default());
    for _ in 0..150 {
        servers.allocate_server(&request).await.unwrap();
    }
    let (release, mut writes) = (report(&instance, Running).calls([SdkCall::new(1, SdkAction::Release)]), 1);
    while world.lrps.report_instance(&release).await.unwrap().partial {
        writes += 1;
    }
    assert!(writes > 1 && servers.list_allocations(&Query::all()).await.unwrap().items.is_empty());
    let next = servers.allocate_server(&request).await.unwrap();
    world.tell(release).await;
    assert_eq!(world.server_of(&instance).await.status.request_keys, [next.request_key].into());

    let reserve = report(&instance, Running).calls([SdkCall::new(2, SdkAction::ReserveMs(0))]);
    let receipt = world.lrps.report_instance(&reserve).await.unwrap();
    assert!(receipt.refusals[0].contains("is Allocated") && receipt.server.unwrap().status.request_keys.len() == 1);

    // A short life is no failure if it had a match.
    world.tell(ended(&instance, EndCause::Finished)).await;
    assert_eq!((world.ends().await[0].ending.cause, world.copies("arena").await), (EndCause::Finished, vec![]));
}

async fn a_late_report_brings_no_record_back(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 100).await;
    world.lrps.desire_lrp(&process("web", 1)).await.unwrap();
    let instance = world.placed("web").await;
    world.tell(report(&instance, Announced).ending(Ending::new(EndCause::NotReady, "was slow"))).await;
    world.lrps.remove_desired_lrp("web").await.unwrap();
    world.tell(report(&instance, Ended).ending(Ending::new(EndCause::Stopped, "was stopped").signal(9))).await;
    assert_eq!(world.ends().await[0].ending.to_string(), "was slow, and was killed by signal 9");
    assert_eq!((world.copies("web").await, world.stops().await), (vec![], vec![]));

    for late in [report(&instance, Starting), report(&instance, Running), ended(&instance, EndCause::Crashed)] {
        world.site.writes_nothing(world.tell(late)).await;
    }
    let insistent = report(&instance, Running).address(RunReport::new("10.0.0.7").domain("eu"));
    assert_eq!(code(world.lrps.report_instance(&insistent).await), ErrorCode::Refused);
}

async fn an_unreported_claim_expires_with_a_reason_and_backs_off(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 100).await;
    for guid in ["ignored", "slow"] {
        world.lrps.desire_lrp(&process(guid, 1)).await.unwrap();
    }
    let slow = world.placed("slow").await;
    world.tell(report(&slow, Starting)).await;
    for _ in 0..3 {
        world.placed("ignored").await;
        world.clock.advance(seconds(121));
    }
    world.pass().await;
    let ignored = world.copies("ignored").await.remove(0);
    assert_eq!((ignored.state, ignored.crash_count), (ActualState::Crashed, 3));
    assert_eq!(ignored.crash_reason.unwrap(), "its cell ash did not report it within 120s");
    assert_eq!(world.copies("slow").await[0].holder(), Some(slow));
}

async fn a_failed_start_is_excused_only_while_another_cell_is_left(on: On) {
    let world = World::new(on).await;
    for cell in ["ash", "birch", "cedar"] {
        world.offer(cell, 100).await;
    }
    world.lrps.desire_lrp(&process("web", 1)).await.unwrap();
    let mut seen = Vec::new();
    for cause in [EndCause::StartFailed; 4].into_iter().chain([EndCause::CellFault; 2]) {
        let instance = world.placed("web").await;
        world.tell(ended(&instance, cause)).await;
        seen.push(format!("{} {}", instance.cell_id, world.copies("web").await[0].crash_count));
    }
    assert_eq!(seen, ["ash 0", "birch 0", "cedar 1", "ash 2", "birch 2", "ash 2"]);

    // A corrected definition has failed nowhere.
    world.lrps.desire_lrp(&process("web", 3).memory_mb(1)).await.unwrap();
    world.settle().await;
    assert_eq!(
        (world.spread("web").await, world.copies("web").await[0].crash_count),
        ("ash 1, birch 1, cedar 1".into(), 0)
    );
}

async fn a_process_keeps_its_last_failures_beside_its_last_stops(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 100).await;
    world.lrps.desire_lrp(&process("web", 1)).await.unwrap();
    world.tell(ended(&world.placed("web").await, EndCause::Crashed)).await;
    for count in [80, 0] {
        world.clock.advance(seconds(1));
        world.lrps.scale_lrp("web", count).await.unwrap();
        world.settle().await;
    }
    let ends = world.ends().await;
    assert_eq!((ends.len(), ends.iter().filter(|end| end.ending.cause == EndCause::Crashed).count()), (11, 1));
    world.clock.advance(seconds(3_601));
    world.pass().await;
    assert_eq!(world.ends().await, ends);
    world.lrps.remove_desired_lrp("web").await.unwrap();
    world.pass().await;
    assert_eq!(world.ends().await, []);
}

async fn a_placed_instance_stays_listed_until_its_cell_has_stopped_it(on: On) {
    let world = World::new(on).await;
    let offer = async |id: &str| world.offer_as(CellRegistration::new(id, "linux").agent("one")).await;
    let standing =
        async || Vec::from_iter(world.copies("web").await.into_iter().map(|it| (it.cell_id, it.presence, it.stopping)));
    let on = |cell: &str, presence, stopping| (Some(cell.to_owned()), presence, stopping);
    offer("ash").await;
    world.lrps.desire_lrp(&process("web", 1)).await.unwrap();
    world.settle().await;
    offer("birch").await;
    world.disappear("ash").await;
    world.clock.advance(seconds(5));

    // Its suspect returns while it starts.
    let replacement = world.placed("web").await;
    offer("ash").await;
    world.pass().await;
    let both = [on("ash", Presence::Ordinary, false), on("birch", Presence::Evacuating, true)];
    assert_eq!(standing().await, both);

    // The index has no room for a second one that is leaving.
    let first = world.copies("web").await[0].holder().unwrap();
    world.lrps.evacuate_actual_lrp(&first).await.unwrap();
    assert_eq!(standing().await, both);
    world.tell(ended(&replacement, EndCause::Stopped)).await;
    world.lrps.evacuate_actual_lrp(&first).await.unwrap();
    assert_eq!(standing().await, [(None, Presence::Ordinary, false), on("ash", Presence::Evacuating, false)]);

    // Its cell is drained while it starts.
    let starting = world.placed("web").await;
    world.lrps.evacuate_actual_lrp(&starting).await.unwrap();
    assert_eq!(standing().await[0], on(&starting.cell_id, Presence::Ordinary, true));
}

async fn a_present_cell_has_one_agent(on: On) {
    let world = World::new(on).await;
    let (cells, nameless) = (world.store.cells(), CellRegistration::new("ash", "linux").ttl(seconds(3_600)));
    let [first, second] = ["one", "two"].map(|agent| nameless.clone().agent(agent));
    for accepted in [&nameless, &first, &first.clone().withdrawn("its disk is full")] {
        cells.heartbeat(accepted).await.unwrap();
    }
    for refused in [&second, &nameless] {
        assert_eq!(code(world.site.writes_nothing(cells.heartbeat(refused)).await), ErrorCode::Conflict);
    }
    world.disappear("ash").await;
    assert_eq!(cells.heartbeat(&second).await.unwrap().registration, second);
}
