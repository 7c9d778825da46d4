//! `trimtab describe`: a record, what belongs to it, and what it waits for.

mod object;
mod route;

use trimtab::describe::{cell, game_server, process, rollout, task, unit};
use trimtab::{ErrorCode, Rollout};
use trimtab_schemas::ResourceKind;

use super::arguments::{Format, namespaced, unit_key};
use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::target::Target;
use super::{Context, suggest};

pub(super) async fn run(context: &Context, words: &[String]) -> Outcome {
    let Target { kind, name } = Target::read(context, words).await?;
    suggest::after(context, kind, &name, show(context, kind, &name).await).await
}

async fn show(context: &Context, kind: Kind, name: &str) -> Outcome {
    let (client, format, (namespace, short)) = (&context.client, context.format, namespaced(name));
    match kind {
        Kind::PROCESSES | Kind::ActualLrps => match process::read(client, name).await {
            Err(error)
                if error.code() == ErrorCode::NotFound
                    && let Ok(task) = task::read(client, name).await =>
            {
                format.show(&task, task::description)
            }
            found => format.show(&found?, process::description),
        },
        Kind::Described(ResourceKind::GameServer) => {
            format.show(&game_server::read(client, namespace, short).await?, game_server::description)
        }
        Kind::Described(ResourceKind::Group) | Kind::Units => {
            format.show(&unit::read(client, &unit_key(name)?).await?, unit::description)
        }
        Kind::Described(ResourceKind::Rollout) => {
            show_rollout(context, &client.get_rollout(namespace, short).await?).await
        }
        Kind::Described(ResourceKind::Route) => route::run(context, namespace, short).await,
        Kind::Described(ResourceKind::Task) => format.show(&task::read(client, name).await?, task::description),
        Kind::Cells => format.show(&cell::read(client, name).await?, cell::description),
        Kind::Objects => object::run(context, name).await,
        _ => Err(Failure::new(
            Exit::BadInput,
            "describe takes a process, a task, a cell, a game-server, a group, a unit, a route, a rollout or an object; `trimtab get` shows the other kinds",
        )),
    }
}

pub(super) async fn show_rollout(context: &Context, record: &Rollout) -> Outcome {
    let routes =
        if context.format == Format::Table { rollout::routes(&context.client, record).await } else { Vec::new() };
    context.format.show(record, |record| rollout::description(record, &routes))
}
