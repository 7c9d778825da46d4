//! `trimtab allocate`, `release` and `game-server`.

use std::slice;
use std::time::Duration;

use clap::{Args, Subcommand};
use trimtab::describe::game_server::why_out_of_service;
use trimtab::{
    AllocationOrder, AllocationRequest, Availability, Condition, ConditionStatus, Selector, ServerSelector,
    ServerUpdate, WorkloadPhase, WorkloadReport,
};
use trimtab_schemas::DEFAULT_NAMESPACE;

use super::arguments::{any_case, namespaced, pair, parse_duration};
use super::change::{self, Done};
use super::failure::{Exit, Failure, Outcome};
use super::output::complain;
use super::{Context, tables};

#[derive(Args)]
pub(super) struct Allocate {
    /// Labels to match, as in fleet=arena. Repeat it to fall back on others
    #[arg(short = 'l', long = "selector", value_name = "SELECTOR")]
    selectors: Vec<Selector>,
    /// What to look for, in this order: Idle, Allocated (to join a match), or Reserved (with --name)
    #[arg(long, value_delimiter = ',', default_value = "Idle", value_parser = any_case::<Availability>(Availability::NAMES))]
    availability: Vec<Availability>,
    /// Only the server of this name
    #[arg(long)]
    name: Option<String>,
    /// The request key, such as a match's id. Repeating it gives the same server
    #[arg(long)]
    key: Option<String>,
    /// Packed fills busy cells first, and Distributed quiet ones
    #[arg(long, default_value = "Packed", value_parser = any_case::<AllocationOrder>(AllocationOrder::NAMES))]
    order: AllocationOrder,
    /// A label to set on the server
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair::<String>)]
    labels: Vec<(String, String)>,
    /// An annotation to set on the server
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = pair::<String>)]
    annotations: Vec<(String, String)>,
    /// What to add to a counter, as in players=4
    #[arg(long = "counter", value_name = "NAME=CHANGE", value_parser = pair::<i64>)]
    counters: Vec<(String, i64)>,
    /// A value to append to a list, as in players=kim. Only servers whose list has room are taken
    #[arg(long = "append", value_name = "LIST=VALUE", value_parser = pair::<String>)]
    appended: Vec<(String, String)>,
    /// Only a server whose list holds this value, as in players=kim
    #[arg(long, value_name = "LIST=VALUE", value_parser = pair::<String>)]
    contains: Vec<(String, String)>,
}

pub(super) async fn allocate(context: &Context, mut asked: Allocate) -> Outcome {
    // Made here, so that it can be shown if the outcome is unknown.
    let key = asked.key.unwrap_or_else(trimtab_engine::random_key);
    let mut request = AllocationRequest::new(context.namespace.get().unwrap_or(DEFAULT_NAMESPACE))
        .order(asked.order)
        .request_key(&key);
    asked.selectors.extend(asked.selectors.is_empty().then(Selector::default));
    for labels in asked.selectors {
        for availability in &asked.availability {
            let mut selector = ServerSelector::new(labels.clone()).availability(*availability);
            selector.name.clone_from(&asked.name);
            for (list, _) in &asked.appended {
                selector.lists.entry(list.clone()).or_default().min_available += 1;
            }
            for (list, value) in &asked.contains {
                selector.lists.entry(list.clone()).or_default().contains = Some(value.clone());
            }
            request.selectors.push(selector);
        }
    }
    request.labels.extend(asked.labels);
    request.annotations.extend(asked.annotations);
    request.counters.extend(asked.counters);
    asked.appended.into_iter().for_each(|(list, value)| request.actions.lists.entry(list).or_default().add.push(value));
    let allocation = context.client.allocate_server(&request).await.map_err(|error| {
        let mut failure = Failure::from(error);
        failure
            .messages
            .extend((failure.exit == Exit::Unknown).then(|| format!("to find out, ask again with --key {key}")));
        failure
    })?;
    allocation.warnings.iter().for_each(|warning| complain("warning", warning));
    context.format.show(&allocation, |allocation| tables::allocations(slice::from_ref(allocation)))
}

pub(super) async fn release(context: &Context, key: &str) -> Outcome {
    let key = context.namespace.qualify(key)?;
    let (namespace, key) = namespaced(&key);
    let allocation = context.client.get_allocation(namespace, key).await?;
    context.client.release_server(namespace, &allocation.name, key).await?;
    change::show(context, vec![Done::new("GameServer", format_args!("{namespace}/{}", allocation.name), "released")])
}

#[derive(Args)]
pub(super) struct Target {
    /// The server
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: String,
}

#[derive(Subcommand)]
pub(super) enum ServerCommand {
    /// Say how its workload is doing
    Report {
        #[command(flatten)]
        target: Target,
        /// pending, running, succeeded, failed, unknown or gone
        #[arg(value_parser = any_case::<WorkloadPhase>(WorkloadPhase::NAMES))]
        phase: WorkloadPhase,
        /// Where it runs, if the server has no cell yet
        #[arg(long, value_name = "ID")]
        cell: Option<String>,
        /// Its address. The default is its cell's host
        #[arg(long)]
        address: Option<String>,
        /// The image that it runs
        #[arg(long)]
        image: Option<String>,
        /// The server container has ended, though others run
        #[arg(long)]
        server_ended: bool,
    },
    /// Say that it is healthy
    Ping(Target),
    /// Change its labels, annotations, conditions, counters or lists, or drain it
    Set(Set),
    /// Set it aside, so that it is not allocated
    Reserve {
        #[command(flatten)]
        target: Target,
        /// How long, such as 30s. 0 means until further notice
        #[arg(value_parser = parse_duration)]
        time: Duration,
    },
    /// End its reservation
    Unreserve(Target),
}

#[derive(Args)]
pub(super) struct Set {
    #[command(flatten)]
    target: Target,
    /// A label to set
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair::<String>)]
    labels: Vec<(String, String)>,
    /// A label to remove
    #[arg(long, value_name = "KEY")]
    remove_label: Vec<String>,
    /// An annotation to set
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = pair::<String>)]
    annotations: Vec<(String, String)>,
    /// An annotation to remove
    #[arg(long, value_name = "KEY")]
    remove_annotation: Vec<String>,
    /// A condition to set, as in map=True
    #[arg(long = "condition", value_name = "NAME=STATUS", value_parser = condition)]
    conditions: Vec<Condition>,
    /// A counter's new count
    #[arg(long = "count", value_name = "NAME=COUNT", value_parser = pair::<u64>)]
    counts: Vec<(String, u64)>,
    /// A counter's new capacity
    #[arg(long = "capacity", value_name = "NAME=COUNT", value_parser = pair::<u64>)]
    capacities: Vec<(String, u64)>,
    /// A value to append to a list
    #[arg(long = "append", value_name = "LIST=VALUE", value_parser = pair::<String>)]
    appended: Vec<(String, String)>,
    /// A value to take out of a list
    #[arg(long, value_name = "LIST=VALUE", value_parser = pair::<String>)]
    remove_value: Vec<(String, String)>,
    /// Drain it, or put it back in service
    #[arg(long, value_name = "BOOL")]
    out_of_service: Option<bool>,
    /// A finalizer to drop
    #[arg(long, value_name = "NAME")]
    remove_finalizer: Vec<String>,
}

fn condition(text: &str) -> Result<Condition, String> {
    let (name, status) = pair::<String>(text)?;
    let status = any_case::<ConditionStatus>(ConditionStatus::NAMES)(&status).map_err(|error| error.to_string())?;
    Ok(Condition::new(name, status == ConditionStatus::True))
}

impl Set {
    fn update(&self) -> ServerUpdate {
        let changes = |set: &[(String, String)], removed: &[String]| {
            let set = set.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
            removed.iter().map(|key| (key.clone(), None)).chain(set).collect()
        };
        let update = self.counts.iter().fold(ServerUpdate::new(), |update, (name, count)| update.count(name, *count));
        let mut update =
            self.capacities.iter().fold(update, |update, (name, capacity)| update.capacity(name, *capacity));
        update.labels = changes(&self.labels, &self.remove_label);
        update.annotations = changes(&self.annotations, &self.remove_annotation);
        (update.conditions, update.remove_finalizers) = (self.conditions.clone(), self.remove_finalizer.clone());
        for (list, value) in self.appended.clone() {
            update.lists.entry(list).or_default().add.push(value);
        }
        for (list, value) in self.remove_value.clone() {
            update.lists.entry(list).or_default().remove.push(value);
        }
        update.out_of_service = self.out_of_service;
        update
    }
}

impl ServerCommand {
    pub(super) fn server(&self) -> &String {
        let (Self::Report { target, .. }
        | Self::Ping(target)
        | Self::Set(Set { target, .. })
        | Self::Reserve { target, .. }
        | Self::Unreserve(target)) = self;
        &target.name
    }
}

pub(super) async fn run(context: &Context, command: ServerCommand) -> Outcome {
    use ServerCommand::{Ping, Report, Reserve, Unreserve};
    let server = context.namespace.qualify(command.server())?;
    let (client, (namespace, name)) = (&context.client, namespaced(&server));
    let server = match &command {
        Report { phase, cell, address, image, server_ended, .. } => {
            let mut report = WorkloadReport::new(*phase).server_ended(*server_ended);
            (report.cell_id, report.address, report.image) = (cell.clone(), address.clone(), image.clone());
            client.report_workload(namespace, name, &report).await
        }
        Ping(_) => return Ok(client.ping_game_server(namespace, name, None).await?),
        ServerCommand::Set(set) => client.update_game_server(namespace, name, &set.update()).await,
        Reserve { time, .. } => client.reserve_game_server(namespace, name, *time).await,
        Unreserve(_) => client.unreserve_game_server(namespace, name).await,
    }?;
    if matches!(&command, ServerCommand::Set(Set { out_of_service: Some(false), .. })) {
        for constraint in server.spec.constraints.iter().filter(|constraint| constraint.is_out_of_service()) {
            let why = why_out_of_service(&server, constraint);
            complain("warning", &format!("{server} stays out of service, since {why}"));
        }
    }
    context.format.show(&server, |server| tables::servers(slice::from_ref(server)))
}
