//! What a run with real cells leaves for its checkers: the store's history, the process table's, and the instances' own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use trimtab::{ActualLrp, ActualState, Ending, Epoch, GameServer, Presence, Task, TaskAttempt};
use trimtab_engine::backend::KeyChange;
use trimtab_schemas::stored::{Key, Record, decode};

use super::faults::Fault;

/// Milliseconds since the Unix epoch.
pub type Time = u64;

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().as_ref().map(Duration::as_millis).unwrap() as Time
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By instance guid.
    pub lives: BTreeMap<String, Life>,
    /// The store's writes, and nothing else.
    pub store: crate::history::History,
    /// The instances that the test asked to be stopped at once.
    pub forced: BTreeSet<String>,
    pub samples: Vec<Sample>,
    pub hits: Vec<Hit>,
    pub notes: Vec<Note>,
    /// After the calm phase: how many instances were wanted, their records, and the process table.
    pub wanted: usize,
    pub settled: (Vec<ActualLrp>, Sample),
    pub unfinished_tasks: Vec<String>,
    pub wrote_at_rest: bool,
    /// Once every process was deleted: each process or folder that was still there.
    pub leftovers: Vec<String>,
}

/// All that the store has said of one instance, or of an attempt at a task from when it had leave to start.
#[derive(Clone, Debug)]
pub struct Life {
    /// Its last record.
    pub record: Arc<ActualLrp>,
    pub claimed: u64,
    /// When the store heard that it had begun.
    pub begun: Option<u64>,
    /// When it became stopping or suspect, or lost its record.
    pub set_aside: Option<u64>,
    pub removed: Option<u64>,
    pub was_cell_absent: bool,
    pub end: Option<(Time, Ending)>,
    pub servers: Vec<Arc<GameServer>>,
}

/// The instances' processes, read when the store had got at least as far as `revision`.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub revision: u64,
    pub processes: Vec<(String, u32)>,
}

/// A fault as it was injected.
#[derive(Clone, Debug)]
pub struct Hit {
    pub fault: Fault,
    pub cell: Option<String>,
    /// None if it was the whole cell's, or a shim's that had started nothing yet.
    pub instance: Option<String>,
    pub during: RangeInclusive<Time>,
}

/// A line that an instance wrote.
#[derive(Clone, Debug)]
pub struct Note {
    pub instance: String,
    pub pid: u32,
    pub at: Time,
    pub what: String,
}

impl Note {
    pub fn parse(line: &str) -> Self {
        let [instance, pid, at, what] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        Self { instance: instance.into(), pid: pid.parse().unwrap(), at: at.parse().unwrap(), what: what.into() }
    }
}

/// An attempt in the form of an instance.
fn as_record(task: &Task, attempt: &TaskAttempt) -> Arc<ActualLrp> {
    let mut record = ActualLrp::unclaimed(&task.task_guid, 0, &task.domain, Epoch::default(), attempt.placed_at);
    (record.instance_guid, record.cell_id) = (Some(attempt.instance_guid.clone()), Some(attempt.cell_id.clone()));
    record.stopping = attempt.stopping;
    Arc::new(record)
}

pub fn lives(changes: &[KeyChange]) -> BTreeMap<String, Life> {
    let (mut lives, mut present, mut slots) = (BTreeMap::<String, Life>::new(), BTreeSet::new(), BTreeMap::new());
    let mut later = Vec::new();
    for KeyChange { key, revision, after, .. } in changes {
        let key = Key::parse(&String::from_utf8_lossy(key));
        let records = match (&key, after.as_ref().map(|value| decode(&key, &value.bytes).record)) {
            (Key::Slot(..), Some(Record::Slot(slot))) => slot.records.clone(),
            (_, Some(Record::Task(task))) => {
                later.push(Record::Task(task.clone()));
                Vec::from_iter(task.attempt().filter(|it| it.started_at.is_some()).map(|it| as_record(&task, it)))
            }
            (Key::Slot(..) | Key::Task(_), _) => Vec::new(),
            (Key::Presence(cell), stored) => {
                present.retain(|other| other != cell);
                present.extend(stored.map(|_| cell.clone()));
                continue;
            }
            (_, stored) => {
                later.extend(stored);
                continue;
            }
        };
        let holders = BTreeMap::from_iter(records.into_iter().filter_map(|it| Some((it.instance_guid.clone()?, it))));
        for (name, record) in &holders {
            let life = lives.entry(name.clone()).or_insert_with(|| Life {
                record: record.clone(),
                claimed: *revision,
                begun: None,
                set_aside: None,
                removed: None,
                was_cell_absent: false,
                end: None,
                servers: Vec::new(),
            });
            let has_begun = record.starting || record.state == ActualState::Running;
            life.begun = life.begun.or(has_begun.then_some(*revision));
            let is_aside = record.stopping || record.presence != Presence::Ordinary;
            life.set_aside = life.set_aside.or(is_aside.then_some(*revision));
            life.record = record.clone();
        }
        let before = slots.insert(key, holders.clone()).unwrap_or_default();
        for name in before.keys().filter(|name| !holders.contains_key(*name)) {
            let life = lives.get_mut(name).unwrap();
            (life.removed, life.set_aside) = (Some(*revision), life.set_aside.or(Some(*revision)));
            life.was_cell_absent = !present.contains(life.record.cell_id.as_deref().unwrap());
        }
    }
    for record in later {
        match record {
            Record::Server(server) => lives.get_mut(&server.name).unwrap().servers.push(server),
            Record::Task(task) => {
                for attempt in &task.attempts {
                    let end = attempt.ended_at.map(|at| at.unix_nanos() / 1_000_000).zip(attempt.ending.clone());
                    lives.get_mut(&attempt.instance_guid).into_iter().for_each(|life| life.end.clone_from(&end));
                }
            }
            Record::End(end) => {
                lives.get_mut(&end.instance.instance_guid).unwrap().end =
                    Some((end.at.unix_nanos() / 1_000_000, end.ending.clone()));
            }
            _ => {}
        }
    }
    lives
}
