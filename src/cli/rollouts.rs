//! `trimtab rollout`.

use std::time::{Duration, Instant};

use clap::{ArgGroup, Subcommand, ValueEnum};
use trimtab::{Applied, Client, Destination, Effect, ErrorCode, Rollout, RolloutPhase, Verdict};

use self::RolloutCommand::{Abort, Judge, Promote, Retry, SetWeight, Status, Undo, Wait};
use super::arguments::{namespaced, pair, parse_duration};
use super::failure::{Exit, Failure, Outcome};
use super::output::complain;
use super::{Context, describe};

const NAME: &str = "[NAMESPACE/]NAME";
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Goal {
    /// The new version has all the traffic
    Promoted,
    /// It is at a pause, or promoted
    Paused,
}

#[derive(Subcommand)]
pub(super) enum RolloutCommand {
    /// Show the steps, the split, and what the rollout waits for
    Status {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
    },
    /// End the current pause or judged step. A rollout with no steps gives the canary all the traffic
    Promote {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
        /// Skip all the steps that are left
        #[arg(long)]
        full: bool,
        /// Only if the rollout is at this step, so that a repeat passes nothing
        #[arg(long)]
        step: Option<u32>,
    },
    /// Wait until the rollout is promoted. Exits with 1 if it is aborted, or the time runs out
    Wait {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
        /// What to wait for
        #[arg(long = "for", value_enum, default_value = "promoted", value_name = "PHASE")]
        goal: Goal,
        /// How long to wait, such as 90s or 1h
        #[arg(long, default_value = "30m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Go back to the version before, with no steps between. A rollout that is under way is aborted
    Undo {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
    },
    /// Send the traffic back to the stable service
    Abort {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
    },
    /// Start an aborted rollout again from its first step
    Retry {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
    },
    /// Set the canary's weight in a rollout with no steps
    SetWeight {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
        /// From 0 to its max_weight, which is 100 by default
        #[arg(allow_negative_numbers = true)]
        weight: i32,
        /// A further service, with its weight. Repeat it for more
        #[arg(long, value_name = "SERVICE=WEIGHT", value_parser = pair::<i32>)]
        extra: Vec<(String, i32)>,
    },
    /// Pass or fail the current experiment, analysis or plugin step
    #[command(group = ArgGroup::new("verdict").required(true))]
    Judge {
        /// The rollout
        #[arg(value_name = NAME)]
        rollout: String,
        /// Go on to the next step
        #[arg(long, group = "verdict")]
        pass: bool,
        /// Abort, for this reason
        #[arg(long, group = "verdict", value_name = "REASON")]
        fail: Option<String>,
        /// Only if the rollout is at this step
        #[arg(long)]
        step: Option<u32>,
    },
}

impl RolloutCommand {
    pub(super) fn rollout(&self) -> &String {
        let (Status { rollout }
        | Promote { rollout, .. }
        | Wait { rollout, .. }
        | Undo { rollout }
        | Abort { rollout }
        | Retry { rollout }
        | SetWeight { rollout, .. }
        | Judge { rollout, .. }) = self;
        rollout
    }
}

pub(super) async fn run(context: &Context, command: RolloutCommand) -> Outcome {
    let rollout = context.namespace.qualify(command.rollout())?;
    let (client, (namespace, name)) = (&context.client, namespaced(&rollout));
    let rollout = match &command {
        Status { .. } => client.get_rollout(namespace, name).await?,
        Wait { goal, timeout, .. } => wait(client, namespace, name, *goal, *timeout).await?,
        Undo { .. } => {
            let Applied { record, effect, .. } = client.undo_rollout(namespace, name).await?;
            if effect == Effect::Unchanged {
                complain(
                    "warning",
                    "the stable service has the traffic already; to go further back, name that version as canary_process",
                );
            }
            record
        }
        Promote { full, step: Some(step), .. } => {
            client.promote_rollout_step(namespace, name, *step, *full).await?.record
        }
        Promote { full, .. } => client.promote_rollout(namespace, name, *full).await?.record,
        Abort { .. } => client.abort_rollout(namespace, name).await?.record,
        Retry { .. } => client.retry_rollout(namespace, name).await?.record,
        SetWeight { weight, extra, .. } => {
            let extras: Vec<_> = extra.iter().map(|(service, weight)| Destination::new(service, *weight)).collect();
            client.set_rollout_weight(namespace, name, *weight, &extras).await?.record
        }
        Judge { pass, fail, step, .. } => {
            let mut verdict = Verdict::new(*pass);
            (verdict.reason, verdict.step) = (fail.clone(), *step);
            client.judge_rollout(namespace, name, &verdict).await?.record
        }
    };
    describe::show_rollout(context, &rollout).await
}

async fn wait(client: &Client, namespace: &str, name: &str, goal: Goal, timeout: Duration) -> Outcome<Rollout> {
    let started = Instant::now();
    loop {
        let is_late = started.elapsed() >= timeout;
        match client.get_rollout(namespace, name).await {
            // A long rollout may well outlast a daemon.
            Err(error) if error.code() == ErrorCode::Unavailable && !is_late => {}
            rollout => {
                let rollout = rollout?;
                let (status, no) = (&rollout.status, |why: String| Err(Failure::new(Exit::No, why)));
                let is_at_pause = goal == Goal::Paused && status.phase == RolloutPhase::Paused;
                match status.phase {
                    RolloutPhase::Manual => {
                        return Err(Failure::new(Exit::Conflict, format!("the rollout {rollout} has no steps")));
                    }
                    RolloutPhase::Aborted => {
                        return no(format!(
                            "the rollout {rollout} was aborted: {}",
                            status.abort_reason.as_deref().unwrap_or_default()
                        ));
                    }
                    phase if (phase == RolloutPhase::Promoted || is_at_pause) && status.unfetched.is_none() => {
                        return Ok(rollout);
                    }
                    phase if is_late => {
                        let waiting =
                            status.waiting.as_ref().map(|what| format!(", and waits for: {what}")).unwrap_or_default();
                        let time = humantime::format_duration(timeout);
                        return no(format!(
                            "gave up on {rollout} after {time}: it is {phase} at step {}{waiting}",
                            status.step
                        ));
                    }
                    _ => {}
                }
            }
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
