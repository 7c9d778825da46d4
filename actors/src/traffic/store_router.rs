//! The router for the store's own routes.

use std::sync::Arc;

use async_trait::async_trait;
use trimtab_engine::Tx;
use trimtab_schemas::check::Validate;
use trimtab_schemas::{
    Destination, Error, ErrorCode, HeaderRule, MirrorRule, Result, Rollout, RouteEdit, RouteRule, Verification,
};

use super::rules::{calls, routes};
use super::{Router, Traffic};

fn validate(rollout: &Rollout, edits: &[RouteEdit]) -> Result<()> {
    rollout.validate_edits(edits)?;
    if rollout.routes.is_empty() {
        return Err(Error::invalid("routes", "must name at least one route").with_code(ErrorCode::InvalidConfig));
    }
    Ok(())
}

impl Traffic {
    async fn edit(&self, rollout: &Rollout, edit: RouteEdit) -> Result<()> {
        let (rollout, edits) = (Arc::new(rollout.clone()), [edit]);
        validate(&rollout, &edits)?;
        self.decide(move |tx| calls::edit_by_hand(tx, &rollout, &edits).map(drop)).await
    }

    /// Whether the edits would leave the routes as they are now.
    pub(super) async fn try_edits(&self, rollout: &Rollout, edits: &[RouteEdit]) -> Result<bool> {
        let snapshot = self.core.current().await?;
        let edited = routes::edit(&mut Tx::new(self.core.world(&snapshot), 0), rollout, edits)?;
        Ok(edited.iter().all(|(old, new)| **old == *new))
    }
}

/// Each call changes all of a rollout's `routes` at one revision, or none. The rollout need not be stored; if it is
/// stored with steps, those set its routes, and a call that would write is a `Conflict`.
#[async_trait]
impl Router for Traffic {
    fn type_name(&self) -> &str {
        "Store"
    }

    async fn init(&self) -> Result<()> {
        self.core.revision().await.map(drop)
    }

    async fn set_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<()> {
        self.edit(rollout, RouteEdit::Weight(weight, extras.to_vec())).await
    }

    async fn verify_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<Verification> {
        let edits = [RouteEdit::Weight(weight, extras.to_vec())];
        validate(rollout, &edits)?;
        Ok(if self.try_edits(rollout, &edits).await? { Verification::Verified } else { Verification::NotVerified })
    }

    async fn update_hash(&self, rollout: &Rollout, canary: &str, stable: &str, extras: &[Destination]) -> Result<()> {
        self.edit(rollout, RouteEdit::hashes(rollout, canary, stable, extras)).await
    }

    async fn set_header_route(&self, rollout: &Rollout, rule: &HeaderRule) -> Result<()> {
        self.edit(rollout, RouteEdit::Rule(RouteRule::Header(rule.clone()))).await
    }

    async fn set_mirror_route(&self, rollout: &Rollout, rule: &MirrorRule) -> Result<()> {
        self.edit(rollout, RouteEdit::Rule(RouteRule::Mirror(rule.clone()))).await
    }

    async fn remove_managed_routes(&self, rollout: &Rollout) -> Result<()> {
        self.edit(rollout, RouteEdit::Rules(Vec::new())).await
    }

    async fn release(&self, rollout: &Rollout, next: Option<&Rollout>) -> Result<()> {
        rollout.validate()?;
        let (key, kept) = (rollout.key(), next.map(Rollout::store_routes).unwrap_or_default());
        self.decide(move |tx| {
            tx.get::<Rollout>(&key)?.as_deref().map_or(Ok(()), calls::must_be_manual)?;
            routes::release(tx, &key, &kept);
            Ok(())
        })
        .await
    }
}
