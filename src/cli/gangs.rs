//! `trimtab gang`.

use std::slice;

use clap::Subcommand;
use trimtab::{Binding, GroupPhase, Place, SchedulingStatus};

use super::arguments::{namespaced, pair, unit_key};
use super::change::{self, Done};
use super::failure::{Exit, Failure, Outcome};
use super::{Context, tables};

#[derive(Subcommand)]
pub(super) enum GangCommand {
    /// Bind members to cells, all or none. Absent members are created, and named as their uids
    Bind {
        /// The group
        #[arg(value_name = "[NAMESPACE/]GROUP")]
        group: String,
        /// Each member's uid and its cell, and perhaps its role, as in w1=ash or w2=birch:lead
        #[arg(required = true, value_name = "UID=CELL[:ROLE]", value_parser = place)]
        members: Vec<Place>,
        /// The group's uid, if it must be that one
        #[arg(long)]
        uid: Option<String>,
    },
    /// Hold a place for a member, for 5 minutes. Repeat it to renew that
    Assume {
        /// The member
        uid: String,
        /// The cell
        cell: String,
        /// Who holds the place
        #[arg(long, default_value = "trimtab-cli", value_name = "ID")]
        scheduler_id: String,
    },
    /// Take an assumption back
    Forget {
        /// The member
        uid: String,
    },
    /// Try again to place a process whose gang has timed out
    Retry {
        /// The process
        process_guid: String,
    },
    /// Store a unit's status
    SetStatus {
        /// A unit's key, or a group's [NAMESPACE/]NAME
        unit: String,
        /// Unknown, Pending, Scheduled or Timeout. The last two are final
        #[arg(value_parser = SchedulingStatus::decode)]
        status: SchedulingStatus,
    },
}

fn place(text: &str) -> Result<Place, String> {
    let (uid, rest) = pair::<String>(text)?;
    Ok(match rest.split_once(':') {
        Some((cell, role)) => Place::new(uid, cell).role(role),
        None => Place::new(uid, rest),
    })
}

pub(super) async fn run(context: &Context, command: GangCommand) -> Outcome {
    let client = &context.client;
    let unit = match command {
        GangCommand::Bind { group, members, uid } => {
            let group = context.namespace.qualify(&group)?;
            let (namespace, name) = namespaced(&group);
            let mut binding = Binding::new(&client.get_group(namespace, name).await?, members);
            binding.uid = uid.unwrap_or(binding.uid);
            client.bind_gang(&binding).await?
        }
        GangCommand::SetStatus { unit, status } => {
            client.set_unit_scheduling_status(&unit_key(&context.namespace.qualify(&unit)?)?, status).await?
        }
        GangCommand::Assume { uid, cell, scheduler_id } => {
            let member = client.assume_member(&client.get_member(&uid).await?.assumed_on(cell, scheduler_id)).await?;
            return context.format.show(&member, |member| tables::members(slice::from_ref(member)));
        }
        GangCommand::Retry { process_guid } => {
            let domain = client.get_desired_lrp(&process_guid).await?.domain;
            if client.get_group(&domain, &process_guid).await?.phase != Some(GroupPhase::Timeout) {
                return Err(Failure::new(Exit::Conflict, format_args!("the gang {process_guid} has not timed out")));
            }
            // The planner makes the group again, under a new uid.
            client.delete_group(&domain, &process_guid).await?;
            return change::show(context, vec![Done::new("DesiredLrp", process_guid, "retried")]);
        }
        GangCommand::Forget { uid } => {
            client.forget_member(&uid).await?;
            return change::show(context, vec![Done::new("Member", uid, "not assumed")]);
        }
    };
    context.format.show(&unit, |unit| tables::units(slice::from_ref(unit)))
}
