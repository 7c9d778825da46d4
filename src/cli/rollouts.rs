//! `trimtab rollout`.

use clap::{ArgGroup, Subcommand};
use trimtab::{Destination, Verdict};

use super::arguments::{namespaced, pair};
use super::failure::Outcome;
use super::{Context, describe};

const NAME: &str = "[NAMESPACE/]NAME";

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

pub(super) async fn run(context: &Context, command: RolloutCommand) -> Outcome {
    use RolloutCommand::{Abort, Judge, Promote, Retry, SetWeight, Status};
    let (Status { rollout }
    | Promote { rollout, .. }
    | Abort { rollout }
    | Retry { rollout }
    | SetWeight { rollout, .. }
    | Judge { rollout, .. }) = &command;
    let (client, (namespace, name)) = (&context.client, namespaced(rollout));
    let rollout = match &command {
        Status { .. } => client.get_rollout(namespace, name).await?,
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
    describe::rollout::show(context, &rollout).await
}
