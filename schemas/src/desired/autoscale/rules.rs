//! The count that a policy asks for: a pure function of a fleet's servers and the time.

use std::cmp::Ordering;

use super::{Autoscale, AutoscaleStatus, BufferPolicy, RoomPolicy, WebhookAnswer, WebhookPolicy};
use crate::{Availability, Counter, DesiredLrp, GameServer, Portion, TallyKind, Timestamp};

/// One of the servers that a fleet's count stands for.
#[derive(Clone, Copy)]
pub struct FleetMember<'s> {
    /// None until it is placed.
    pub server: Option<&'s GameServer>,
    /// It is on its way out, so its room is of no use.
    pub is_closing: bool,
}

impl FleetMember<'_> {
    fn availability(&self) -> Availability {
        self.server.map(|server| server.status.availability).unwrap_or_default()
    }
}

/// All that a policy goes by.
pub struct Demand<'a> {
    pub fleet: &'a DesiredLrp,
    /// In the order in which scaling down picks them.
    pub members: &'a [FleetMember<'a>],
    pub now: Timestamp,
}

/// What follows from a fleet's policy.
pub struct Scaling {
    pub instances: u32,
    /// The count has been raised for every match, so a match that is closed needs no replacement.
    pub covers_matches: bool,
    pub status: AutoscaleStatus,
    /// When a schedule begins or ends.
    pub next_look: Option<Timestamp>,
}

enum Answer {
    Count {
        instances: u64,
        /// How that compares with what the policy would give if it had no bounds.
        bounded: Ordering,
        covers_matches: bool,
    },
    /// The count stays, and no later policy of a chain is asked.
    Stay,
    Inactive,
    Failed(String),
}

/// The whole of which `used` is all but `percent` in a hundred.
fn with_spare(used: u128, percent: u32) -> u128 {
    (100 * used).div_ceil(u128::from(100 - percent.min(99)))
}

impl Demand<'_> {
    fn count(&self, counts: impl Fn(Availability) -> bool) -> u64 {
        self.members.iter().filter(|member| counts(member.availability())).count() as u64
    }

    fn busy(&self) -> u64 {
        self.count(|availability| availability != Availability::Idle)
    }

    fn by_buffer(&self, policy: &BufferPolicy) -> Answer {
        let allocated = self.count(|availability| availability == Availability::Allocated);
        let asked = match policy.size {
            Portion::Count(size) => allocated + u64::from(size),
            Portion::Percent(percent) => with_spare(allocated.into(), percent) as u64,
        };
        // A lower count would close Reserved servers, which cannot be stopped anyway.
        let (asked, most) = (asked.max(self.busy()), policy.max_instances.map_or(u64::MAX, u64::from));
        let instances = asked.max(policy.min_instances.into()).min(most);
        Answer::Count { instances, bounded: instances.cmp(&asked), covers_matches: asked < most }
    }

    fn fresh(&self, kind: TallyKind, policy: &RoomPolicy) -> Option<Counter> {
        let template = self.fleet.game_server.as_ref()?;
        kind.find(&policy.name, &template.counters, &template.lists)
    }

    /// Sums are wide, since each of many capacities may be near the limit of its type.
    fn by_room(&self, kind: TallyKind, policy: &RoomPolicy) -> Answer {
        let Some(fresh) = self.fresh(kind, policy) else {
            return Answer::Failed(format!("the fleet's template has no {kind} {}", policy.name));
        };
        // Until an update has proved itself, more servers would be of the old version, and would bring no room either.
        let brings_none = |server: &GameServer| {
            kind.find(&policy.name, &server.spec.counters, &server.spec.lists).is_none_or(|it| it.available() == 0)
        };
        if self.fleet.updating().is_some_and(|status| !status.is_proved())
            && self.members.iter().filter_map(|member| member.server).any(brings_none)
        {
            return Answer::Failed(format!("the version that runs has no room in a {kind} {}", policy.name));
        }
        let tally = |member: &FleetMember<'_>| {
            let live = member.server.map_or(Some(fresh), |server| server.status.tally(kind, &policy.name));
            let live = live.unwrap_or_default();
            if member.is_closing { Counter::new(live.count, live.count) } else { live }
        };
        let sum =
            |of: &dyn Fn(&FleetMember<'_>) -> u64| self.members.iter().map(|one| u128::from(of(one))).sum::<u128>();
        let (mut capacity, mut free) = (sum(&|one| tally(one).capacity), sum(&|one| tally(one).available()));
        let used = sum(&|one| if one.availability() == Availability::Allocated { tally(one).count } else { 0 });
        let wanted = match policy.size {
            Portion::Count(size) => size.into(),
            Portion::Percent(percent) => with_spare(used, percent) - used,
        };
        let (least, most) = (u128::from(policy.min_capacity), policy.max_capacity.map_or(u128::MAX, u128::from));
        let (mut instances, mut is_raised) = (self.members.len() as u128, false);

        for spare in self.members.iter().filter(|one| one.availability() == Availability::Idle).map(tally) {
            let (smaller, rest) = (capacity - u128::from(spare.capacity), free - u128::from(spare.available()));
            if instances == 1 || !(capacity > most || (rest >= wanted && smaller >= least)) {
                is_raised = instances > 1 && rest >= wanted;
                break;
            }
            (instances, capacity, free) = (instances - 1, smaller, rest);
        }

        let (each, room) = (u128::from(fresh.capacity), u128::from(fresh.available()));
        if room == 0 && (free < wanted || (each == 0 && capacity < least)) {
            return Answer::Failed(format!("a new server would have no room in its {kind} {}", policy.name));
        }
        let for_room = wanted.saturating_sub(free).div_ceil(room.max(1));
        let for_least = least.saturating_sub(capacity).div_ceil(each.max(1));
        let more = for_room.min(most.saturating_sub(capacity) / each.max(1)).max(for_least);
        let instances = u64::try_from((instances + more).max(1)).unwrap_or(u64::MAX);
        let bounded = more.cmp(&for_room).then(if is_raised { Ordering::Greater } else { Ordering::Equal });
        Answer::Count { instances, bounded, covers_matches: more >= for_room }
    }

    fn answer_of(&self, webhook: &WebhookPolicy) -> Option<&WebhookAnswer> {
        self.fleet.autoscale_status.as_ref()?.answers.iter().find(|answer| answer.url == webhook.url)
    }

    fn ask(&self, policy: &Autoscale, next_look: &mut Option<Timestamp>) -> Answer {
        match policy {
            Autoscale::Buffer(buffer) => self.by_buffer(buffer),
            Autoscale::Counter(room) => self.by_room(TallyKind::Counter, room),
            Autoscale::List(room) => self.by_room(TallyKind::List, room),
            Autoscale::Webhook(webhook) => match self.answer_of(webhook) {
                Some(WebhookAnswer { error: Some(error), .. }) => Answer::Failed(error.clone()),
                Some(WebhookAnswer { instances: Some(count), .. }) => {
                    Answer::Count { instances: (*count).into(), bounded: Ordering::Equal, covers_matches: false }
                }
                _ => Answer::Stay,
            },
            Autoscale::Schedule(schedule) => {
                let (is_active, changes_at) = schedule.standing(self.now);
                *next_look = next_look.iter().copied().chain(changes_at).min();
                if is_active { self.ask(&schedule.policy, next_look) } else { Answer::Inactive }
            }
            Autoscale::Chain(_) => Answer::Failed("a chain cannot be within another policy".to_owned()),
        }
    }

    /// The policies to ask in turn, each with its name in a status.
    fn turns(&self) -> Vec<(String, &Autoscale)> {
        match self.fleet.autoscale.as_deref() {
            Some(Autoscale::Chain(entries)) => {
                entries.iter().map(|it| (format!("Chain:{}:{}", it.id, it.policy.name()), &it.policy)).collect()
            }
            only => only.map(|policy| (policy.name().to_owned(), policy)).into_iter().collect(),
        }
    }

    /// The count stays as it is, within the fleet's bounds, unless some policy answers.
    pub fn scaling(&self) -> Scaling {
        let (fleet, mut next_look, mut covers_matches) = (self.fleet, None, false);
        let mut status = fleet.autoscale_status.as_deref().cloned().unwrap_or_default();
        let mut asked = u64::from(fleet.instances);
        let mut bounded = Ordering::Equal;
        (status.policy, status.error) = (None, None);
        for (name, policy) in self.turns() {
            match self.ask(policy, &mut next_look) {
                Answer::Inactive => continue,
                Answer::Failed(error) => {
                    status.error.get_or_insert(error);
                    continue;
                }
                Answer::Count { instances, bounded: by_its_own, covers_matches: covers } => {
                    (asked, bounded, covers_matches) = (instances, by_its_own, covers);
                }
                Answer::Stay => {}
            }
            status.policy = Some(name);
            break;
        }
        let instances = fleet.within_bounds(u32::try_from(asked).unwrap_or(u32::MAX));
        let bounded = u64::from(instances).cmp(&asked).then(bounded);
        (status.limited, status.at_cap) = (bounded.is_ne(), bounded.is_lt());
        status.last_scaled = (instances != fleet.instances).then_some(self.now).or(status.last_scaled);
        let covers_matches = covers_matches && self.busy() < asked && asked < fleet.most_instances().into();
        Scaling { instances, covers_matches, status, next_look }
    }

    /// The webhooks to ask in turn until one answers, and when a schedule may change that.
    pub fn webhooks(&self) -> (Vec<&WebhookPolicy>, Option<Timestamp>) {
        let (mut webhooks, mut next_look) = (Vec::new(), None);
        for (_, policy) in self.turns() {
            match (self.ask(policy, &mut next_look), policy.parts().last()) {
                (Answer::Inactive, _) => {}
                (_, Some(Autoscale::Webhook(webhook))) => webhooks.push(webhook),
                (Answer::Failed(_), _) => {}
                _ => break,
            }
        }
        (webhooks, next_look)
    }
}
