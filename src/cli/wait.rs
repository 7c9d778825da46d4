//! `trimtab wait`: follows one process's events until it gets there.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use trimtab::describe::process::{blindness, explain};
use trimtab::describe::versions;
use trimtab::{
    ActualLrp, ActualState, Change, DesiredLrp, Epoch, LeaveCause, Presence, StreamExt, UpdatePhase, UpdateStatus,
    WatchOptions, json,
};
use trimtab_schemas::words::counted;

use super::arguments::{Goal, Wait};
use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::output::complain;
use super::{Context, suggest, tasks};

const REASONS_SHOWN_MAX: usize = 5;
/// However short the time given, a server gets this long to show the process once.
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(5);

/// How long it may take to find out whether a router is to blame.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_secs(1);

/// The process as its events have described it so far.
#[derive(Default)]
struct Seen {
    synced: bool,
    desired: Option<Arc<DesiredLrp>>,
    actual: HashMap<Epoch, Arc<ActualLrp>>,
}

impl Seen {
    fn note(&mut self, change: &Change) {
        match change {
            Change::Reset { .. } => *self = Self::default(),
            Change::Synced { .. } => self.synced = true,
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. } => {
                self.desired = Some(after.clone())
            }
            Change::DesiredRemoved { .. } => self.desired = None,
            Change::ActualCreated { after, .. } | Change::ActualChanged { after, .. } => {
                self.actual.insert(after.tag.epoch, after.clone());
            }
            Change::ActualRemoved { before, .. } => drop(self.actual.remove(&before.tag.epoch)),
            _ => {}
        }
    }

    /// How many wanted indices have got as far as `goal`. An instance on an absent or draining cell has not.
    fn arrived(&self, goal: Goal) -> usize {
        let is_wanted = |index: u32| self.desired.as_ref().is_some_and(|desired| desired.wants(index));
        let far_enough =
            |state| state == ActualState::Running || (goal == Goal::Claimed && state == ActualState::Claimed);
        let there = self.actual.values().filter(|lrp| {
            let is_current =
                goal != Goal::Updated || self.desired.as_ref().is_some_and(|desired| !desired.outdates(lrp));
            is_current
                && is_wanted(lrp.index)
                && lrp.presence == Presence::Ordinary
                && !lrp.stopping
                && far_enough(lrp.state)
        });
        there.map(|lrp| lrp.index).collect::<HashSet<_>>().len()
    }

    /// Every wanted index runs, and nothing else is left but the matches that a fleet has made up for.
    fn is_running(&self, desired: &DesiredLrp) -> bool {
        let is_replaced =
            |lrp: &&Arc<ActualLrp>| lrp.draining && lrp.leaving_for != Some(LeaveCause::Scale) && desired.instances > 0;
        let (all, replaced) = (self.actual.len(), self.actual.values().filter(is_replaced).count());
        let has_open = replaced == 0 || replaced < all || desired.is_autoscaled();
        has_open && all == self.arrived(Goal::Running) && (all - replaced..=all).contains(&(desired.instances as usize))
    }

    /// A match that takes no more players does not hold its fleet's update up.
    fn outdated(&self, desired: &DesiredLrp) -> usize {
        self.actual.values().filter(|lrp| desired.outdates(lrp) && !lrp.draining).count()
    }

    fn has_reached(&self, goal: Goal) -> bool {
        self.synced
            && match (goal, self.desired.as_deref()) {
                (Goal::Gone, desired) => desired.is_none() && self.actual.is_empty(),
                (_, None) | (Goal::Succeeded, _) => false,
                (Goal::Claimed, Some(desired)) => desired.instances as usize == self.arrived(goal),
                (Goal::Running, Some(desired)) => self.is_running(desired),
                (Goal::Updated, Some(desired)) => {
                    let is_settled =
                        |status: &UpdateStatus| status.phase == UpdatePhase::Rolling && desired.game_server.is_some();
                    let is_proved = desired.update_status.as_deref().is_none_or(is_settled);
                    is_proved && self.is_running(desired) && self.outdated(desired) == 0
                }
            }
    }

    /// Why the version that was asked for will not come.
    fn failure(&self) -> Option<String> {
        let desired = self.desired.as_deref().filter(|_| self.synced)?;
        desired.update_status.as_ref()?.failure.as_ref().and(versions::progress(desired))
    }

    /// What somebody who has been told that the process has arrived should know as well.
    fn caveat(&self) -> Option<String> {
        let desired = self.desired.as_deref()?;
        let (guid, outdated) = (&desired.process_guid, self.outdated(desired));
        let updating =
            || Some(format!("{guid} has {}; {}", counted(outdated, "outdated instance"), versions::progress(desired)?));
        versions::left_outdated(desired, self.actual.values().map(|lrp| &**lrp))
            .or_else(|| updating().filter(|_| outdated > 0))
    }

    /// `absent` says that the process does not exist.
    fn shortfall(&self, goal: Goal, absent: &str) -> Vec<String> {
        let summary = match (&self.desired, goal) {
            (Some(_), Goal::Gone) => return vec!["it has not been deleted".to_owned()],
            (None, Goal::Gone) => format!("it still has {}", counted(self.actual.len(), "instance")),
            (None, _) => return vec![absent.to_owned()],
            (Some(desired), _) => {
                format!(
                    "it has {} of {} {}",
                    self.arrived(goal),
                    counted(desired.instances, "instance"),
                    state_of(goal)
                )
            }
        };
        let mut lrps: Vec<_> = self.actual.values().collect();
        lrps.sort_by_key(|lrp| (lrp.index, lrp.presence));
        // An unwanted instance that is not stopping by now is one whose domain is not fresh.
        let reasons = lrps
            .iter()
            .filter_map(|lrp| Some(format!("{}: {}", lrp.index, explain(lrp, self.desired.as_deref(), false)?)));
        [summary].into_iter().chain(self.caveat()).chain(reasons.take(REASONS_SHOWN_MAX)).collect()
    }
}

fn state_of(goal: Goal) -> &'static str {
    match goal {
        Goal::Running => "running",
        Goal::Updated => "updated",
        Goal::Claimed => "claimed",
        Goal::Gone | Goal::Succeeded => "gone",
    }
}

pub(super) async fn run(context: &Context, wait: Wait) -> Outcome {
    let timeout = wait.timeout.max(FIRST_LOOK_TIMEOUT).saturating_add(LAST_LOOK_TIMEOUT + Duration::from_millis(100));
    tokio::time::timeout(timeout, follow(context, wait)).await.unwrap_or_else(|_| {
        Err(Failure::new(Exit::Unavailable, "no server, or no backend behind it, answered in time"))
    })
}

async fn follow(context: &Context, Wait { process_guid, goal, timeout }: Wait) -> Outcome {
    let client = &context.client;
    let is_task =
        async || client.get_task(&process_guid).await.is_ok() && client.get_desired_lrp(&process_guid).await.is_err();
    if goal == Goal::Succeeded || (goal == Goal::Running && is_task().await) {
        return tasks::wait(context, &process_guid, timeout).await;
    }
    let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
    let mut events = context.client.watch(WatchOptions::new().snapshot(true).process_guid(&process_guid)).await?;
    let (mut seen, mut absent) = (Seen::default(), None);
    while !seen.has_reached(goal) {
        if seen.synced && seen.desired.is_none() && goal != Goal::Gone && absent.is_none() {
            let meant = suggest::for_name(context, Kind::PROCESSES, &process_guid).await;
            complain("waiting", absent.insert(format!("there is no process named {process_guid}{meant}")));
        }
        if let Some(failure) = seen.failure().filter(|_| goal == Goal::Updated) {
            return Err(Failure::new(Exit::No, format_args!("the update of {process_guid} is {failure}")));
        }
        let mut next = tokio::select! {
            biased;

            () = &mut deadline, if seen.synced => {
                let mut messages = seen.shortfall(goal, absent.as_deref().unwrap_or("it was deleted"));
                messages.extend(tokio::time::timeout(LAST_LOOK_TIMEOUT, blindness(&context.client)).await.ok().flatten());
                messages[0] = format!("gave up on {process_guid} after {}: {}", humantime::format_duration(timeout), messages[0]);
                return Err(Failure { exit: Exit::No, messages });
            }
            event = events.next() => Some(event),
        };
        while let Some(event) = next {
            seen.note(&event.ok_or_else(|| Failure::new(Exit::Unavailable, "the event stream ended"))??.change);
            next = events.next().now_or_never();
        }
    }
    let state = state_of(goal);
    seen.caveat().into_iter().for_each(|caveat| complain("warning", &caveat));
    let text = match seen.desired.as_deref().filter(|desired| desired.instances == 0) {
        Some(idle) => {
            let owner = idle.count_owner().map(|owner| format!("; it is scaled by {owner}")).unwrap_or_default();
            format!("{process_guid} runs nothing, since none is wanted{owner}")
        }
        None => format!("{process_guid} is {state}"),
    };
    let wanted = seen.desired.as_ref().map(|desired| desired.instances);
    context.format.show(&json!({"process_guid": process_guid, "state": state, "wanted": wanted}), |_| text)
}
