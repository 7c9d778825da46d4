//! What a rollout's steps ask for, and when it moves on. All is derived afresh from the steps so far.

use std::time::Duration;

use trimtab_schemas::words::counted;
use trimtab_schemas::{
    Destination, Health, Rollout, RolloutPhase, RolloutStatus, RouteRule, Split, Step, Timestamp, cut_reason,
};

/// One of a rollout's processes.
#[derive(Default)]
pub(super) struct Observed {
    /// The indices that serve, ascending.
    pub(super) serving: Vec<u32>,
    /// Why the rollout cannot scale it.
    pub(super) obstacle: Option<String>,
    /// Why one of its instances does not run.
    pub(super) trouble: Option<String>,
}

impl Observed {
    /// Those beyond `size` do not count, since they are about to go.
    fn available(&self, size: u32) -> u32 {
        self.serving.partition_point(|index| *index < size) as u32
    }
}

pub(super) struct Seen {
    pub(super) stable: Observed,
    pub(super) canary: Observed,
    /// The newest version, which is the canary unless it waits to replace that.
    pub(super) newest: Observed,
    /// The named routers that have not fetched the rollout's last change.
    pub(super) behind: Vec<String>,
    /// They have had their time.
    pub(super) is_blind: bool,
    /// That of the object which judges the current step, if there is one.
    pub(super) health: Option<Health>,
    pub(super) now: Timestamp,
    pub(super) in_touch_since: Timestamp,
}

/// What the canary is to have, once it has the instances.
#[derive(Default)]
pub(super) struct Aim {
    pub(super) weight: i32,
    pub(super) size: u32,
    /// The weight meanwhile.
    earlier_weight: i32,
    extras: Vec<Destination>,
    rules: Vec<RouteRule>,
}

pub(super) fn count(rollout: &Rollout) -> u32 {
    rollout.status.instances.unwrap_or(1).max(1)
}

pub(super) fn current(rollout: &Rollout) -> Option<&Step> {
    let is_stepping = matches!(rollout.status.phase, RolloutPhase::Progressing | RolloutPhase::Paused);
    rollout.steps.get(rollout.status.step as usize).filter(|_| is_stepping && !is_replacing(rollout))
}

/// A newer version waits for the canary service to be emptied.
pub(super) fn is_replacing(rollout: &Rollout) -> bool {
    rollout.status.split.canary_process != rollout.new_process()
}

pub(super) fn latest_weight(steps: &[Step]) -> i32 {
    steps.iter().rev().find_map(Step::weight).unwrap_or(0)
}

fn instances_for(rollout: &Rollout, weight: i32) -> u32 {
    let share = u64::from(weight.clamp(0, rollout.max_weight).unsigned_abs());
    (u64::from(count(rollout)) * share).div_ceil(rollout.max_weight.unsigned_abs().into()) as u32
}

/// How many instances a newer version needs, to take over the share that the stable service cannot.
pub(super) fn successor_size(rollout: &Rollout) -> u32 {
    let has_use =
        is_replacing(rollout) && !rollout.is_finished() && rollout.new_process() != rollout.status.split.stable_process;
    if has_use { instances_for(rollout, rollout.status.split.weight) } else { 0 }
}

pub(super) fn aim(rollout: &Rollout) -> Aim {
    let RolloutStatus { phase, step, split, .. } = &rollout.status;
    if rollout.is_finished() || is_replacing(rollout) || split.canary_process == split.stable_process {
        return Aim::default();
    }
    let first = |count: u32| &rollout.steps[..rollout.steps.len().min(count as usize)];
    let (earlier_weight, so_far) = (latest_weight(first(*step)), first(step.saturating_add(1)));
    let mut rules = Vec::new();
    so_far.iter().filter_map(Step::rule).for_each(|rule| rule.set_in(&mut rules, &rollout.managed_routes));
    if *phase == RolloutPhase::Promoting {
        return Aim { weight: rollout.max_weight, size: count(rollout), earlier_weight, extras: Vec::new(), rules };
    }
    let weight = latest_weight(so_far);
    let scale =
        so_far.iter().rev().find_map(|step| if let Step::SetCanaryScale(scale) = step { Some(scale) } else { None });
    let by_weight = || instances_for(rollout, scale.and_then(|scale| scale.weight).unwrap_or(weight));
    // Whatever sends requests to the canary needs somebody to answer them.
    let size =
        scale.and_then(|scale| scale.replicas).unwrap_or_else(by_weight).max((weight > 0 || !rules.is_empty()).into());
    let extras =
        current(rollout).and_then(Step::judgement).map(|judged| judged.destinations.clone()).unwrap_or_default();
    Aim { weight, size, earlier_weight, extras, rules }
}

/// What the routers are to do now.
pub(super) fn split(rollout: &Rollout, seen: &Seen) -> Split {
    let Aim { weight, size, earlier_weight, extras, rules } = aim(rollout);
    let available = if seen.canary.obstacle.is_some() { 0 } else { seen.canary.available(size) };
    let (weight, rules) = match available {
        0 => (0, Vec::new()),
        // Each instance carries no more than it would if all were there, or than one of the stable service's.
        _ if available < size => {
            let share = |weight: i32, among: u32| i64::from(weight) * i64::from(available) / i64::from(among);
            let bearable = share(weight, size).max(share(rollout.max_weight, count(rollout))).max(1);
            (i64::from(earlier_weight).min(bearable) as i32, rules)
        }
        _ => (weight, rules),
    };
    let mut split = rollout.status.split.clone();
    let shared = (rollout.max_weight - extras.iter().map(|extra| extra.weight).sum::<i32>()).max(0);
    // Traffic leaves a canary that still serves only as far as the stable service has the instances for it.
    let carried =
        i64::from(seen.stable.available(count(rollout))) * i64::from(rollout.max_weight) / i64::from(count(rollout));
    let is_apart = split.canary_process != split.stable_process && !seen.canary.serving.is_empty();
    let held = if is_apart { split.weight.min(shared - carried as i32) } else { 0 };
    (split.weight, split.extras, split.rules) = (weight.max(held).min(shared), extras, rules);
    split
}

/// Starts a step, or the promotion that follows the last.
pub(super) fn go_to(rollout: &mut Rollout, step: u32) {
    let status = &mut rollout.status;
    status.phase =
        if (step as usize) < rollout.steps.len() { RolloutPhase::Progressing } else { RolloutPhase::Promoting };
    (status.step, status.deadline, status.abort_reason, status.short_since) = (step, None, None, None);
}

pub(super) fn go_on(rollout: &mut Rollout) {
    go_to(rollout, rollout.status.step.saturating_add(1));
}

pub(super) fn abort(rollout: &mut Rollout, reason: &str) {
    let status = &mut rollout.status;
    (status.phase, status.deadline, status.short_since) = (RolloutPhase::Aborted, None, None);
    status.abort_reason = Some(cut_reason(reason).to_owned());
}

fn finish(rollout: &mut Rollout) {
    let status = &mut rollout.status;
    (status.phase, status.step, status.deadline) = (RolloutPhase::Promoted, rollout.steps.len() as u32, None);
    status.short_since = None;
    if status.split.stable_process != status.split.canary_process {
        status.previous_process =
            Some(std::mem::replace(&mut status.split.stable_process, status.split.canary_process.clone()));
    }
}

/// What a rollout waits for, if that is worth saying.
type Wait = Option<String>;

fn wait_unless(holds: bool, why: impl FnOnce() -> String) -> Result<(), Wait> {
    if holds { Ok(()) } else { Err(Some(why())) }
}

fn needs_routers(rollout: &Rollout, seen: &Seen) -> Result<(), Wait> {
    match rollout.status.unverified.iter().next() {
        Some((router, Some(error))) => Err(Some(format!("the router {router}: {}", error.detail()))),
        Some((router, None)) => Err(Some(format!("the router {router} has not confirmed the split"))),
        None => needs_fetch(seen),
    }
}

fn needs_fetch(seen: &Seen) -> Result<(), Wait> {
    wait_unless(seen.behind.is_empty(), || {
        let advice = if seen.is_blind { "; if it is gone for good, delete it" } else { "" };
        format!("the router {} has not fetched the routes{advice}", seen.behind[0])
    })
}

fn needs_instances(process: &Observed, guid: &str, size: u32) -> Result<(), Wait> {
    process.obstacle.clone().map_or(Ok(()), |obstacle| Err(Some(obstacle)))?;
    let available = process.available(size);
    wait_unless(available == size, || {
        let trouble = process.trouble.as_ref().map(|trouble| format!("; {trouble}")).unwrap_or_default();
        let verb = if size == 1 { "is" } else { "are" };
        format!("{available} of {} of {guid} {verb} available{trouble}", counted(size, "instance"))
    })
}

/// Whether the split that was asked for, and confirmed, is all that the steps so far aim at.
fn needs_aim(rollout: &Rollout, seen: &Seen) -> Result<(), Wait> {
    let (aim, split) = (aim(rollout), &rollout.status.split);
    needs_routers(rollout, seen)?;
    if aim.size > 0 {
        needs_instances(&seen.canary, &split.canary_process, aim.size)?;
    }
    wait_unless(split.weight == aim.weight, || {
        let (available, count) = (seen.stable.available(count(rollout)), count(rollout));
        format!(
            "{} cannot take more traffic with {available} of {} available",
            split.stable_process,
            counted(count, "instance")
        )
    })
}

/// Starts or stops the clock of the progress deadline, and says why the rollout has failed if that has run out.
fn missed_deadline(rollout: &mut Rollout, seen: &Seen) -> Option<String> {
    let size = aim(rollout).size.max(successor_size(rollout));
    let shortage = needs_instances(&seen.newest, rollout.new_process(), size).err().flatten();
    let limit = rollout.progress_deadline_ms.filter(|_| size > 0 && shortage.is_some()).map(Duration::from_millis);
    let since = &mut rollout.status.short_since;
    *since = limit.map(|_| since.unwrap_or(seen.now));
    let has_run_out = seen.now.since(seen.in_touch_since.max((*since)?)) >= limit?;
    has_run_out.then_some(format!("it made no progress in {}: {}", humantime::format_duration(limit?), shortage?))
}

/// Makes one move, or says why there is none to make. The status must hold the current [`split`].
pub(super) fn advance(rollout: &mut Rollout, seen: &Seen) -> Result<(), Wait> {
    let step = current(rollout).cloned();
    let judge = step.as_ref().and_then(|step| step.judgement()?.object.as_ref());
    if let Some(judge) = judge.filter(|_| seen.health == Some(Health::Unhealthy)) {
        abort(rollout, &format!("{judge} is Unhealthy"));
        return Ok(());
    }
    if let Some(reason) = missed_deadline(rollout, seen) {
        abort(rollout, &reason);
        return Ok(());
    }
    if is_replacing(rollout) {
        match successor_size(rollout) {
            0 => needs_aim(rollout, seen)?,
            size => needs_instances(&seen.newest, rollout.new_process(), size)?,
        }
        rollout.status.split.canary_process = rollout.new_process().to_owned();
        return Ok(());
    }
    let Split { stable_process, canary_process, .. } = &rollout.status.split;
    match step {
        _ if rollout.is_finished() => return needs_aim(rollout, seen).and(Err(None)),
        _ if stable_process == canary_process => finish(rollout),
        None => {
            needs_aim(rollout, seen)?;
            finish(rollout);
        }
        Some(step) => {
            seen.stable.obstacle.clone().map_or(Ok(()), |obstacle| Err(Some(obstacle)))?;
            do_step(rollout, &step, seen)?;
            go_on(rollout);
        }
    }
    Ok(())
}

fn do_step(rollout: &mut Rollout, step: &Step, seen: &Seen) -> Result<(), Wait> {
    let is_pause = matches!(step, Step::Pause(_));
    let at_aim = needs_aim(rollout, seen);
    let status = &mut rollout.status;
    status.phase = if is_pause || seen.is_blind { RolloutPhase::Paused } else { RolloutPhase::Progressing };
    if !is_pause {
        at_aim.clone()?;
    }
    status.deadline = status.deadline.or(step.duration().map(|duration| seen.now.plus(duration)));
    let is_over = status.deadline.map(|deadline| deadline <= seen.now);
    match step.judgement().map(|judged| &judged.object) {
        None if is_pause && is_over != Some(true) => at_aim.and(Err(None)),
        None => needs_fetch(seen),
        Some(None) => Err(Some("a verdict".to_owned())),
        Some(Some(judge)) => {
            wait_unless(seen.health.is_some(), || format!("{judge} does not exist"))?;
            wait_unless(seen.health == Some(Health::Healthy), || format!("{judge} is not known to be Healthy"))?;
            wait_unless(is_over != Some(false), || format!("{judge} is Healthy, and watched until the deadline"))
        }
    }
}
