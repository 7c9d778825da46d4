//! `trimtab history`, `undo` and `restart`, and what other commands say of versions.

use trimtab::describe::versions::{self, left_outdated};
use trimtab::{Applied, DesiredLrp, Effect, Query};

use super::Context;
use super::failure::Outcome;
use super::output::complain;

pub(super) async fn history(context: &Context, process_guid: &str) -> Outcome {
    let versions = context.client.list_lrp_versions(process_guid).await?;
    let actual = context.client.get_all_actual_lrps(&Query::all().process_guid(process_guid)).await?.items;
    context.format.show(&versions, |versions| versions::history(&versions.items, &actual))
}

pub(super) async fn undo(context: &Context, process_guid: &str, to: Option<u32>) -> Outcome {
    super::agones::must_be_unmanaged(context, process_guid).await?;
    let Applied { record, effect, .. } = context.client.undo_lrp(process_guid, to).await?;
    warn_if_left_outdated(context, &record).await;
    show(context, &record, if effect == Effect::Unchanged { "already at" } else { "back at" })
}

pub(super) async fn restart(context: &Context, process_guid: &str) -> Outcome {
    show(context, &context.client.restart_lrp(process_guid).await?.record, "restarting as")
}

fn show(context: &Context, lrp: &DesiredLrp, verb: &str) -> Outcome {
    let warning = lrp.updating().and_then(|status| status.warning.as_ref());
    warning.into_iter().for_each(|warning| complain("warning", &format!("{}: {warning}", lrp.process_guid)));
    context.format.show(lrp, |lrp| format!("DesiredLrp  {}  {verb} version {}", lrp.process_guid, lrp.version_number()))
}

/// The command's own work is done, so a listing that fails must not fail it.
pub(super) async fn warn_if_left_outdated(context: &Context, lrp: &DesiredLrp) {
    if !lrp.rolls()
        && let Ok(actual) = context.client.get_all_actual_lrps(&Query::all().process_guid(&lrp.process_guid)).await
    {
        left_outdated(lrp, &actual.items).into_iter().for_each(|warning| complain("warning", &warning));
    }
}
