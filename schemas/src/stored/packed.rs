//! The form in which a cache keeps a record, and what a record weighs in memory.
//!
//! A decoded JSON document takes up to a hundred times its text, and a site may have a million instances. So both are
//! kept as bytes. This form never leaves a process, and so may change in any release.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::trusted;
use super::{Collection, Decoded, Key, Record, Slot, Stored};
use crate::{ActualLrp, ActualState, DesiredLrp, Object, PortMapping, ProcessVersion, Task, Timestamp};

/// A record as bytes. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Packed {
    collection: Collection,
    bytes: Arc<[u8]>,
}

/// A slot with one record that a cell holds, and to which nothing unusual has happened.
#[derive(Serialize, Deserialize)]
struct PlainSlot<'a> {
    process_guid: &'a str,
    index: u32,
    domain: &'a str,
    since: Timestamp,
    presence_since: Timestamp,
    instance_guid: &'a str,
    cell_id: &'a str,
    host: Option<&'a str>,
    ports: Vec<(u16, Option<u16>)>,
    assigned_ports: Vec<(u16, Option<u16>)>,
    size: [u64; 3],
    placed: bool,
    starting: bool,
    version: Option<u32>,
    crash_count: u32,
    crash_reason: Option<&'a str>,
    last_crashed_instance: Option<&'a str>,
    tag: (u64, u64),
}

impl<'a> PlainSlot<'a> {
    /// None if that would lose anything.
    fn of(slot: &'a Slot) -> Option<Self> {
        let [record] = &slot.records[..] else { return None };
        // Every field is named, so that a new one cannot be lost unnoticed.
        let ActualLrp {
            process_guid,
            index,
            domain,
            state,
            since,
            presence: crate::Presence::Ordinary,
            presence_since,
            instance_guid: Some(instance_guid),
            cell_id: Some(cell_id),
            host,
            ports,
            assigned_ports,
            memory_mb,
            disk_mb,
            cpu_millis,
            placed,
            starting,
            waiting: None,
            server_namespace: None,
            template_id: None,
            version,
            trial: false,
            leaving_for: None,
            draining: false,
            crash_count,
            crash_reason,
            last_crashed_instance,
            retry: None,
            placement_error: None,
            stopping: false,
            unrouting: None,
            ending: None,
            tag,
        } = &**record
        else {
            return None;
        };
        let pairs = |ports: &[PortMapping]| ports.iter().map(|port| (port.container_port, port.host_port)).collect();
        let plain = Self {
            process_guid,
            index: *index,
            domain,
            since: *since,
            presence_since: *presence_since,
            instance_guid,
            cell_id,
            host: host.as_deref(),
            ports: pairs(ports),
            assigned_ports: pairs(assigned_ports),
            size: [*memory_mb, *disk_mb, *cpu_millis],
            placed: *placed,
            starting: *starting,
            version: *version,
            crash_count: *crash_count,
            crash_reason: crash_reason.as_deref(),
            last_crashed_instance: last_crashed_instance.as_deref(),
            tag: (tag.epoch.number(), tag.counter),
        };
        (plain.state() == *state).then_some(plain)
    }

    fn state(&self) -> ActualState {
        if self.host.is_some() { ActualState::Running } else { ActualState::Claimed }
    }

    fn into_slot(self) -> Slot {
        let mappings = |pairs: &[(u16, Option<u16>)]| {
            pairs.iter().map(|&(container_port, host_port)| PortMapping { container_port, host_port }).collect()
        };
        let mut record =
            ActualLrp::unclaimed(self.process_guid, self.index, self.domain, self.tag.0.into(), self.since);
        (record.state, record.presence_since, record.tag.counter) = (self.state(), self.presence_since, self.tag.1);
        (record.instance_guid, record.cell_id) = (Some(self.instance_guid.into()), Some(self.cell_id.into()));
        (record.ports, record.assigned_ports) = (mappings(&self.ports), mappings(&self.assigned_ports));
        [record.memory_mb, record.disk_mb, record.cpu_millis] = self.size;
        (record.placed, record.starting) = (self.placed, self.starting);
        (record.version, record.crash_count) = (self.version, self.crash_count);
        [record.host, record.crash_reason, record.last_crashed_instance] =
            [self.host, self.crash_reason, self.last_crashed_instance].map(|text| text.map(str::to_owned));
        Slot { records: vec![Arc::new(record)] }
    }
}

const OUR_OWN: &str = "these bytes were a sound record when they were packed";

impl Packed {
    /// Packs a value that was read from `stored`, if it is of a kind that gains by that.
    pub fn of(value: &Decoded, stored: &[u8]) -> Option<Self> {
        let (collection, bytes) = match &value.record {
            _ if value.has_unknown_fields() => return None,
            Record::Slot(slot) => {
                let bytes = postcard::to_extend(&PlainSlot::of(slot)?, Vec::with_capacity(192)).ok()?;
                (Collection::Slot, bytes.into())
            }
            Record::Desired(_) => (Collection::Desired, stored.into()),
            Record::Version(_) => (Collection::Version, stored.into()),
            Record::Task(_) => (Collection::Task, stored.into()),
            Record::Object(_) => (Collection::Object, stored.into()),
            _ => return None,
        };
        Some(Self { collection, bytes })
    }

    /// The record that was packed.
    pub fn unpack(&self) -> Record {
        match self.collection {
            Collection::Slot => {
                postcard::from_bytes::<PlainSlot<'_>>(&self.bytes).expect(OUR_OWN).into_slot().into_record()
            }
            Collection::Desired => trusted::<DesiredLrp>(&self.bytes).expect(OUR_OWN),
            Collection::Version => trusted::<ProcessVersion>(&self.bytes).expect(OUR_OWN),
            Collection::Task => trusted::<Task>(&self.bytes).expect(OUR_OWN),
            _ => trusted::<Object>(&self.bytes).expect(OUR_OWN),
        }
    }

    /// The key of a record that [`unpack`](Self::unpack) gave.
    pub fn key_of(record: &Record) -> Option<Key> {
        Some(match record {
            Record::Slot(slot) => {
                slot.records.first().map(|it| Key::Slot(it.process_guid.as_str().into(), it.index))?
            }
            Record::Desired(lrp) => Key::Desired(lrp.process_guid.as_str().into()),
            Record::Version(it) => Key::Version(it.process.process_guid.as_str().into(), it.version),
            Record::Task(task) => Key::Task(task.task_guid.as_str().into()),
            Record::Object(object) => object.key.stored(),
            _ => return None,
        })
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        self.bytes.len() + 2 * size_of::<usize>()
    }

    /// Whether unpacking it takes little longer than a copy of the record would.
    pub fn is_quick(&self) -> bool {
        self.collection == Collection::Slot
    }
}

fn count(text: &[u8], mark: u8) -> usize {
    memchr::memchr_iter(mark, text).count()
}

/// About the most memory that JSON text can take as a tree of values, in which even the smallest object has a node
/// with room for eleven fields.
pub fn document_weight(text: &[u8]) -> usize {
    text.len() + 640 * count(text, b'{') + 128 * count(text, b'[') + 80 * count(text, b',')
}

impl Decoded {
    /// About the most memory that it can take, given the bytes that it was read from.
    pub fn weight(&self, stored: &[u8]) -> usize {
        use Record::*;
        let record = match self.record {
            Desired(_) | Version(_) | Task(_) | Object(_) | Route(_) | Rollout(_) => document_weight(stored),
            _ => stored.len() + 128 * count(stored, b'{') + 32 * count(stored, b','),
        };
        record + if self.has_unknown_fields() { document_weight(stored) } else { 0 }
    }
}
