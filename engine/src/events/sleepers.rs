//! Subscribers who have read everything, filed by what they follow.
//!
//! A write wakes only those whom it may concern, so a thousand subscribers cost it no more than one. The others
//! never look at it: each is told on waking how far it may skip.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use trimtab_schemas::{Change, WatchOptions};

/// Takes the revision through which nothing concerned its subscriber.
pub(super) type Alarm = oneshot::Sender<u64>;

#[derive(Default)]
pub(super) struct Sleepers {
    /// Ordered, so that a simulation's seed replays.
    by_topic: BTreeMap<String, Vec<Alarm>>,
    of_everything: Vec<Alarm>,
}

impl Sleepers {
    pub(super) fn add(&mut self, options: &WatchOptions, alarm: Alarm) {
        match options.topic() {
            Some(topic) => self.by_topic.entry(topic.to_owned()).or_default().push(alarm),
            None => self.of_everything.push(alarm),
        }
    }

    /// Moves those who might admit `change` to `due`.
    pub(super) fn take_concerned(&mut self, change: &Change, due: &mut Vec<Alarm>) {
        due.append(&mut self.of_everything);
        if self.by_topic.is_empty() {
            return;
        }
        match change.topics() {
            Some(topics) => due.extend(topics.filter_map(|topic| self.by_topic.remove(topic)).flatten()),
            None => due.extend(self.take_all()),
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Alarm> {
        let Self { by_topic, of_everything } = std::mem::take(self);
        by_topic.into_values().flatten().chain(of_everything).collect()
    }
}

pub(super) fn ring(alarms: Vec<Alarm>, quiet_through: u64) {
    for alarm in alarms {
        // Its subscriber may have left.
        let _ = alarm.send(quiet_through);
    }
}
