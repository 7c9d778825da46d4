//! Evidence that the checkers can fail: a sound history is spoiled in one way at a time, and the right one must object.

use std::sync::Arc;

use trimtab::{Availability, EndCause, Ending, GameServer};

use super::checks::judge;
use super::faults::Fault;
use super::history::{History, Hit, Life, Note, Sample};
use crate::checks::graceful;

/// A game server that ran after the faults, with them forgotten, so that nothing excuses it.
/// It was open to joins at some time, which one that an update closed while it was starting never is.
fn survivor(history: &mut History) -> (String, &mut Life) {
    let mut names = history.settled.0.iter().filter_map(|record| record.instance_guid.clone());
    let name = names.find(|name| history.lives[name].servers.iter().any(|server| server.is_candidate())).unwrap();
    history.hits.clear();
    history.samples.clear();
    history.store.changes.clear();
    // It may have outlived a signal that a fault sent.
    history.notes.retain(|note| note.instance == name && !note.what.starts_with("signalled-"));
    history.lives.retain(|other, _| *other == name);
    (name.clone(), history.lives.get_mut(&name).unwrap())
}

fn note(history: &mut History, instance: &str, pid: u32, what: &str) {
    history.notes.push(Note { instance: instance.to_owned(), pid, at: 0, what: what.to_owned() });
}

fn see(history: &mut History, processes: &[(&str, u32)]) {
    processes.iter().for_each(|(instance, pid)| note(history, instance, *pid, "started"));
    let processes = processes.iter().map(|(instance, pid)| (instance.to_string(), *pid)).collect();
    history.samples.push(Sample { revision: u64::MAX, processes });
}

fn change_server(life: &mut Life, change: impl FnOnce(&mut GameServer)) {
    change(Arc::make_mut(life.servers.last_mut().unwrap()));
}

/// Adds an instance that has the survivor's record but for `change`, and runs beside it.
fn add_twin(history: &mut History, name: &str, life: &Life, change: fn(&mut trimtab::ActualLrp)) {
    let mut twin = life.clone();
    change(Arc::make_mut(&mut twin.record));
    history.lives.insert("twin".to_owned(), twin);
    history.notes.retain(|note| note.what != "started");
    see(history, &[(name, 1), ("twin", 2)]);
}

type Spoiler = fn(&mut History, &str, &mut Life);

pub fn each_checker_rejects_a_spoiled(sound: &History) {
    let cases: [(&str, &str, Spoiler); 22] = [
        ("contained", "was never listed", |history, _, _| see(history, &[("stranger", 1)])),
        ("contained", "had no leave to start", |history, _, _| note(history, "attempt", 1, "started")),
        ("contained", "outlived its record", |history, name, _| see(history, &[(name, 1)])),
        ("contained", "outlived the delete", |history, _, _| history.leftovers.push("a shim".to_owned())),
        ("truthful", "before the store knew", |history, name, _| note(history, name, 1, "signalled-live")),
        ("truthful", "with no cause", |_, _, life| life.end = None),
        ("truthful", "nothing explains", |_, _, life| life.end = Some((0, Ending::new(EndCause::Unhealthy, "")))),
        ("truthful", "nothing explains", |_, _, life| life.end = Some((0, Ending::new(EndCause::Finished, "")))),
        ("truthful", "lost the acknowledged call-98", |history, name, _| note(history, name, 1, "call-98")),
        ("truthful", "out of order", |history, name, life| {
            ["call-98", "call-99"].into_iter().for_each(|call| note(history, name, 1, call));
            change_server(life, |server| drop(server.annotations.insert("agones.dev/sdk-call-99".into(), "".into())));
        }),
        ("truthful", "offered after it took itself", |history, name, life| {
            note(history, name, 1, "acknowledged-reserve");
            let candidate = life.servers.iter_mut().find(|server| server.is_candidate()).unwrap();
            Arc::make_mut(candidate).status.availability = Availability::Idle;
        }),
        ("exclusive", "ran twice", |history, name, _| see(history, &[(name, 1), (name, 2)])),
        ("exclusive", "ran twice", |history, name, life| {
            history.notes.retain(|note| note.what != "started");
            let cell = life.record.cell_id.clone();
            history.hits.push(Hit { fault: Fault::DeleteFolder, cell, instance: None, during: 0..=0 });
            [1, 2].into_iter().for_each(|pid| see(history, &[(name, pid)]));
        }),
        ("exclusive", "as one index", |history, name, life| {
            (life.set_aside, life.removed) = (None, None);
            add_twin(history, name, life, |record| record.assigned_ports.clear());
        }),
        ("exclusive", "had one port", |history, name, life| {
            (life.set_aside, life.removed) = (None, None);
            add_twin(history, name, life, |record| record.index += 1);
        }),
        ("exclusive", "two matches", |_, _, life| {
            change_server(life, |server| server.status.request_keys.extend(["a".to_owned(), "b".to_owned()]));
        }),
        ("graceful", "routers might still use it", |history, name, _| note(history, name, 1, "signalled-routed")),
        ("convergent", "some do not run", |history, _, _| history.settled.0[0].stopping = true),
        ("convergent", "are wanted", |history, _, _| history.wanted *= 2),
        ("convergent", "differ in", |history, name, _| history.settled.1.processes.retain(|(other, _)| other != name)),
        ("convergent", "did not finish", |history, _, _| history.unfinished_tasks.push("job".to_owned())),
        ("convergent", "wrote at rest", |history, _, _| history.wrote_at_rest = true),
    ];
    // Every round updates a routed process, but it may not lower a count or stop an idle server.
    for spoiler in graceful::SPOILERS.into_iter().filter(|it| it[1] == "actual/" || it[1] == "router/") {
        let mut history = sound.clone();
        graceful::spoil(&mut history.store.changes, spoiler);
        assert!(
            judge(&history).iter().any(|line| line.starts_with("graceful") && line.contains(spoiler[0])),
            "{spoiler:?}"
        );
    }
    let mut sound = sound.clone();
    let (name, life) = survivor(&mut sound);
    let life = life.clone();
    assert_eq!(judge(&sound), [""; 0]);
    for (guarantee, evidence, spoil) in cases {
        let (mut history, mut life) = (sound.clone(), life.clone());
        spoil(&mut history, &name, &mut life);
        history.lives.insert(name.clone(), life);
        let broken = judge(&history);
        assert!(
            broken.iter().any(|line| line.starts_with(guarantee) && line.contains(evidence)),
            "{evidence}: {broken:#?}"
        );
    }
}
