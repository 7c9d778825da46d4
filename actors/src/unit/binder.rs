//! Carries out the calls on units that may take several transactions.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use trimtab_engine::{Core, Permit, Tx};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Binding, Error, ErrorCode, Result, Unit};

use super::UnitFamily;
use super::rules::bind::{Bind, Step};
use super::rules::{unfinished_unit, upkeep};

/// How often a call starts over because other writers got in between its steps.
const ROUNDS_MAX: usize = 8;

/// One admitted call.
pub(crate) struct Caller<'a> {
    core: &'a Core,
    permit: Permit,
}

impl<'a> Caller<'a> {
    pub(crate) fn admit(core: &'a Core) -> Result<Self> {
        Ok(Self { core, permit: core.admit()? })
    }

    async fn submit<T: Send + 'static>(
        &self,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.core.submit::<UnitFamily, _>(self.permit.clone(), rule).await?.reply)
    }

    /// Runs a rule over each step's worth of `items`, many at once. No reader sees what such rules write.
    async fn in_steps<I: Clone + Send + 'static>(
        &self,
        items: &[I],
        rule: impl Fn(&mut Tx<'_>, &[I]) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let steps = items.chunks(self.core.step_keys()).map(|step| {
            let (step, rule) = (step.to_vec(), rule.clone());
            ((), move |tx: &mut Tx<'_>| rule(tx, &step))
        });
        let results = self.core.submit_each::<UnitFamily, _, _>(&self.permit, steps.collect());
        results.map(|((), result)| result).try_for_each(async |_| Ok(())).await.map_err(Error::with_known_outcome)?;
        self.core.cache.see_own_writes().await;
        Ok(())
    }

    /// Brings a unit's members' records up to date with it.
    /// Callers take turns, so all but the first find nothing left to do.
    async fn finish(&self, key: &Key) -> Result<()> {
        let _turn = self
            .core
            .within_deadline(async { Ok(self.core.controller::<UnitFamily>().finishing.lock().await) })
            .await?;
        let (members, unit) =
            (Vec::from_iter(upkeep::stale_members(&*self.core.with_own_writes().await, key)), key.clone());
        self.in_steps(&members, move |tx, members| upkeep::clear_some(tx, &unit, members)).await?;
        let unit = key.clone();
        self.submit(move |tx| upkeep::finish(tx, &unit)).await.map(drop).map_err(Error::with_known_outcome)
    }

    /// Decides a rule. If it finds a unit that another caller left unfinished, that is finished first.
    pub(crate) async fn decide<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Tx<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let rule = Arc::new(rule);
        let attempt = || {
            let rule = rule.clone();
            self.submit(move |tx| rule(tx))
        };
        for _ in 1..ROUNDS_MAX {
            let result = attempt().await;
            match result.as_ref().err().and_then(unfinished_unit) {
                Some(key) => self.finish(&key).await?,
                None => return result,
            }
        }
        attempt().await
    }

    pub(crate) async fn bind(&self, binding: Binding) -> Result<Unit> {
        let (key, bind, mut has_begun) = (binding.unit_key().stored(), Arc::new(Bind::new(binding)), false);
        let outcome = self.step_until_bound(&bind, &mut has_begun).await;
        // With the backend away, more calls would only keep the caller waiting.
        if has_begun && outcome.as_ref().err().is_none_or(|error| error.code() != ErrorCode::Unavailable) {
            let clean_up = async {
                if outcome.is_err() {
                    self.submit(move |tx| bind.abandon(tx)).await?;
                }
                self.finish(&key).await
            };
            if let Err(error) = clean_up.await {
                tracing::warn!(%key, %error, "left some staging for convergence to clear");
            }
        }
        outcome
    }

    async fn step_until_bound(&self, bind: &Arc<Bind>, has_begun: &mut bool) -> Result<Unit> {
        for _ in 0..ROUNDS_MAX {
            let ours = bind.clone();
            let step = self.decide(move |tx| ours.step(tx, true)).await?;
            *has_begun |= !matches!(step, Step::Bound(_));
            let ours = bind.clone();
            match step {
                Step::Bound(unit) | Step::Published(unit) => return Ok(unit),
                Step::Stage(positions) => {
                    self.in_steps(&positions, move |tx, positions| ours.stage(tx, positions)).await?
                }
            }
        }
        Err(Error::new(
            ErrorCode::Contention,
            "other writers kept changing the gang's members while it was being staged",
        ))
    }
}
