//! The guarantees that concern real processes, each under its name. They read a history, and never a store.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::{ActualState, EndCause, Ending, Presence, ServerState};

use super::faults::Fault::{self, *};
use super::history::{History, Hit, Life, Note, Sample, Time};
use crate::checks::{Verdict, graceful, objections};
use crate::replay::Replay;

/// A shim waits 10 seconds for the store to hear of an end.
const ANNOUNCEMENT_MS: Time = 10_000;
/// How long after a fault its effect may still reach the store, through other faults.
const AFTERMATH_MS: Time = 30_000;
const KILLS_SHIM: [Fault; 3] = [KillShim, KillCellAndShim, KillMachine];

pub fn judge(history: &History) -> Vec<String> {
    objections(
        history,
        &[
            ("contained", "nothing outlives its record or runs unlisted", contained),
            ("truthful", "the store hears first, ends have their causes, and calls take effect", truthful),
            ("exclusive", "nothing runs twice, or has two holders", exclusive),
            ("graceful", graceful::PROMISE, graceful),
            ("convergent", "what runs is what is desired, and then nothing is written", convergent),
        ],
    )
}

/// A record that went while its cell was absent is outlived until the cell is back. `convergent` sees to that.
fn contained(history: &History) -> Verdict {
    for sample in &history.samples {
        for (name, pid) in &sample.processes {
            let life = history.lives.get(name).ok_or(format!("{pid} of {name} ran, and was never listed"))?;
            let removed = life.removed.filter(|removed| *removed <= sample.revision && !life.was_cell_absent);
            require!(removed.is_none(), "{pid} of {name} outlived its record, which went at {removed:?}");
        }
    }
    let unlisted = history.notes.iter().find(|note| !history.lives.contains_key(&note.instance));
    require!(unlisted.is_none(), "this was never listed, or had no leave to start: {unlisted:?}");
    require!(history.leftovers.is_empty(), "this outlived the delete: {:?}", history.leftovers);
    Ok(())
}

/// What the test and the instance itself did to one instance.
struct Facts<'h> {
    life: &'h Life,
    notes: Vec<&'h Note>,
    /// Those that named it, and those on its cell that named none and came shortly before its end.
    hits: Vec<&'h Hit>,
}

impl Facts<'_> {
    fn did(&self, what: &str) -> bool {
        self.notes.iter().any(|note| note.what == what)
    }

    fn suffered(&self, faults: &[Fault]) -> bool {
        self.hits.iter().any(|hit| faults.contains(&hit.fault))
    }

    fn explains(&self, ending: &Ending) -> bool {
        let (record, left_cleanly) = (&self.life.record, self.did("exit-0") || self.suffered(&[TerminateBoth]));
        // A cell that dies while it starts a shim cannot know afterwards how far that had got.
        let was_starting = !self.did("started") && self.suffered(&[KillCell, KillCellAndDeleteFolder, KillSpawner]);
        let left_no_word = self.suffered(&[DeleteFolder, KillCellAndDeleteFolder])
            && self.suffered(&[KillCell, KillCellAndShim, KillCellAndDeleteFolder]);
        match (ending.cause, ending.exit_status, ending.signal) {
            (EndCause::Stopped, ..) => record.stopping,
            (EndCause::Finished | EndCause::FinishedEarly, ..) => left_cleanly || self.did("shutdown"),
            (EndCause::Crashed, Some(0), _) | (EndCause::Crashed, _, Some(15)) => self.suffered(&[TerminateBoth]),
            (EndCause::Crashed, Some(3), _) => self.did("exit-3"),
            (EndCause::Crashed, _, Some(9)) | (EndCause::Crashed, Some(137), _) => {
                self.suffered(&[KillInstance, KillMachine])
            }
            (EndCause::Crashed, _, Some(11)) => self.did("segv"),
            // The witness cannot start under the limit that its shim had at that moment.
            (EndCause::Crashed, ..) => !self.did("started") && self.suffered(&[ExhaustShimsFiles]),
            (EndCause::Unhealthy, ..) => self.did("mute") || self.suffered(&[PauseInstance]),
            (EndCause::StartFailed, ..) => ending.reason.contains("is using port"),
            (EndCause::CellFault, ..) => {
                !self.did("started")
                    && self.suffered(&[
                        FillDisk,
                        DeleteFolder,
                        ExhaustCellsFiles,
                        ExhaustShimsFiles,
                        KillShim,
                        KillSpawner,
                    ])
            }
            (EndCause::Lost, ..) => {
                self.life.was_cell_absent || self.suffered(&KILLS_SHIM) || was_starting || left_no_word
            }
            _ => false,
        }
    }

    fn was_announced(&self) -> Verdict {
        let decided = self.notes.iter().filter(|note| ["shutdown", "mute"].contains(&&*note.what)).map(|note| note.at);
        let forced = self.hits.iter().filter(|hit| KILLS_SHIM.contains(&hit.fault) || hit.fault == PauseInstance);
        let earliest = decided.chain(forced.map(|hit| *hit.during.start())).min();
        for signal in self.notes.iter().filter(|note| note.what == "signalled-live") {
            let has_waited = earliest.is_some_and(|decided| decided + ANNOUNCEMENT_MS <= signal.at);
            require!(
                has_waited || self.suffered(&[TerminateBoth]),
                "was signalled at {} before the store knew",
                signal.at
            );
        }
        Ok(())
    }

    fn had_its_cause(&self) -> Verdict {
        let Some((_, ending)) = &self.life.end else {
            require!(self.life.removed.is_none(), "left its record with no cause");
            return Ok(());
        };
        require!(self.explains(ending), "ended with a cause that nothing explains: {ending:?}");
        let status = self.life.servers.last().map(|server| &server.status);
        let is_clean =
            !ending.cause.is_failure() || ending.cause == EndCause::FinishedEarly || self.life.record.stopping;
        require!(
            is_clean || status.is_none_or(|it| it.state == Some(ServerState::Failed)),
            "failed, and its server did not"
        );
        Ok(())
    }

    fn had_its_calls_carried_out(&self) -> Verdict {
        let calls = Vec::from_iter(self.notes.iter().filter(|note| note.what.starts_with("call-")));
        let mut landed = 0;
        for server in &self.life.servers {
            let has = |call: &Note| server.annotations.contains_key(&format!("agones.dev/sdk-{}", call.what));
            let count = calls.iter().take_while(|call| has(call)).count();
            require!(
                count >= landed && !calls[count..].iter().any(|call| has(call)),
                "had its calls land out of order"
            );
            landed = count;
        }
        // The calls are in the shim and in the folder, and go only with both.
        let lost_both = self.suffered(&[DeleteFolder, KillCellAndDeleteFolder])
            && self.suffered(&[KillShim, KillCell, KillCellAndShim, KillMachine, KillCellAndDeleteFolder]);
        require!(lost_both || landed == calls.len(), "lost the acknowledged {}", calls[landed].what);
        let is_offered =
            |server: &trimtab::GameServer| server.is_candidate() && server.status.availability == Default::default();
        let took_itself = self.did("acknowledged-allocate") || self.did("acknowledged-reserve");
        require!(
            !(took_itself && self.life.servers.iter().any(|server| is_offered(server))),
            "was offered after it took itself"
        );
        Ok(())
    }
}

fn truthful(history: &History) -> Verdict {
    let mut notes: BTreeMap<&str, Vec<&Note>> = BTreeMap::new();
    history.notes.iter().for_each(|note| notes.entry(&note.instance).or_default().push(note));
    for (name, life) in &history.lives {
        let ended = life.end.as_ref().map_or(Time::MAX, |(at, _)| *at);
        let notes = notes.remove(name.as_str()).unwrap_or_default();
        let last_heard = notes.last().map_or(ended, |note| note.at.max(ended));
        let is_near = |hit: &Hit| {
            hit.cell == life.record.cell_id
                && *hit.during.start() <= last_heard.saturating_add(if life.was_cell_absent { AFTERMATH_MS } else { 0 })
                && hit.during.end() + AFTERMATH_MS >= ended
        };
        let concerns = |hit: &&Hit| match &hit.instance {
            Some(other) if other == name => true,
            Some(_) => false,
            None => is_near(hit),
        };
        let cell_deaths = history.hits.iter().filter(|hit| hit.fault == KillCellAndShim && is_near(hit));
        let cell_deaths = Vec::from_iter(cell_deaths.map(|hit| Hit { fault: KillCell, ..hit.clone() }));
        let facts = Facts { life, notes, hits: history.hits.iter().filter(concerns).chain(&cell_deaths).collect() };
        let verdict = facts.was_announced().and(facts.had_its_cause()).and(facts.had_its_calls_carried_out());
        verdict.map_err(|evidence| format!("{name} {evidence}"))?;
    }
    Ok(())
}

/// Whether an instance's first run had gone, and its folder with it, before its second began or the store had heard of it.
/// A task has no such excuse.
fn left_no_trace(history: &History, first: &Note, second: &Note) -> bool {
    let Some(life) = history.lives.get(&first.instance).filter(|life| life.record.placed) else { return false };
    let is_between = |hit: &&Hit| *hit.during.end() >= first.at && *hit.during.start() <= second.at;
    let mut hits = history.hits.iter().filter(|hit| hit.cell == life.record.cell_id).filter(is_between);
    let runs = |sample: &Sample, note: &Note| sample.processes.contains(&(note.instance.clone(), note.pid));
    let was_known = |sample: &Sample| life.begun.is_some_and(|begun| begun <= sample.revision);
    hits.any(|hit| matches!(hit.fault, DeleteFolder | KillCellAndDeleteFolder))
        && !history.samples.iter().any(|sample| runs(sample, first) && (runs(sample, second) || was_known(sample)))
}

fn exclusive(history: &History) -> Verdict {
    let mut started = BTreeMap::new();
    for note in history.notes.iter().filter(|note| note.what == "started") {
        let first = started.insert(&note.instance, note);
        require!(first.is_none_or(|first| left_no_trace(history, first, note)), "{} ran twice", note.instance);
    }
    let firsts = BTreeSet::from_iter(history.notes.iter().map(|note| (note.instance.clone(), note.pid)));
    for sample in &history.samples {
        let running = Vec::from_iter(sample.processes.iter().filter(|process| firsts.contains(process)));
        for ((one, _), (other, _)) in
            running.iter().enumerate().flat_map(|(at, one)| running[..at].iter().map(|other| (*one, *other)))
        {
            let Some((a, b)) = history.lives.get(one).zip(history.lives.get(other)) else { continue };
            let overlap = |until: fn(&Life) -> Option<u64>| {
                [a, b].into_iter().all(|life| until(life).is_none_or(|until| until > a.claimed.max(b.claimed)))
            };
            let same_index = (&a.record.process_guid, a.record.index) == (&b.record.process_guid, b.record.index);
            require!(!(same_index && overlap(|life| life.set_aside)), "{one} and {other} both ran as one index");
            let same_port = !a.record.assigned_ports.is_empty()
                && (&a.record.cell_id, &a.record.assigned_ports) == (&b.record.cell_id, &b.record.assigned_ports);
            require!(!(same_port && overlap(|life| life.removed)), "{one} and {other} both had one port");
        }
    }
    let mut servers = history.lives.values().flat_map(|life| &life.servers);
    servers.try_for_each(|server| {
        require!(server.status.request_keys.len() <= 1, "{server} was handed to two matches");
        Ok(())
    })
}

/// An instance that waits for routers is signalled only if it ends for a cause of its own, or if a fault sends the signal.
fn graceful(history: &History) -> Verdict {
    for signal in history.notes.iter().filter(|note| note.what == "signalled-routed") {
        let (name, life) = (&signal.instance, history.lives.get(&signal.instance));
        let has_own_cause =
            life.and_then(|life| life.end.as_ref()).is_some_and(|(_, end)| end.cause != EndCause::Stopped);
        let sent_it = |hit: &Hit| {
            hit.fault == TerminateBoth && hit.instance.as_ref() == Some(name) && *hit.during.start() <= signal.at
        };
        require!(
            has_own_cause || history.hits.iter().any(sent_it),
            "{name} was signalled while routers might still use it"
        );
    }
    graceful::judge_steps(&Replay::of(&history.store).steps, &history.forced)
}

pub fn convergent(history: &History) -> Verdict {
    let (records, sample) = &history.settled;
    let runs = |it: &&trimtab::ActualLrp| {
        it.state == ActualState::Running && it.presence == Presence::Ordinary && !it.stopping
    };
    let listed = BTreeSet::from_iter(records.iter().filter(runs).filter_map(|record| record.instance_guid.as_ref()));
    require!(
        listed.len() == records.len(),
        "some do not run: {:?}",
        Vec::from_iter(records.iter().filter(|it| !runs(it)))
    );
    // A match that was made up for while its cell was absent is one too many until it ends.
    let counts = records.iter().filter(|record| !record.draining).count()..=records.len();
    require!(counts.contains(&history.wanted), "{counts:?} run, and {} are wanted", history.wanted);
    let alive = BTreeSet::from_iter(sample.processes.iter().map(|(name, _)| name));
    require!(alive == listed, "the process table and the records differ in {:?}", &alive ^ &listed);
    require!(history.unfinished_tasks.is_empty(), "some tasks did not finish: {:?}", history.unfinished_tasks);
    require!(!history.wrote_at_rest, "the store wrote at rest");
    Ok(())
}
