//! The handle for domains.

use std::time::Duration;

use trimtab_engine::Core;
use trimtab_schemas::check::{Validate, checked_dotted_id};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Domain, Listing, Query, Result};

use super::{LrpFamily, leased};
use crate::listing::list;
use crate::lrp::Writes;

/// Freshness. Convergence stops an unwanted instance only while its domain is fresh, so that losing the
/// desired state cannot stop a fleet. Explicit calls, such as scaling down, do not need it.
#[derive(Clone)]
pub struct Domains {
    pub(crate) core: Core,
}

impl Domains {
    /// Promises that the domain's desired LRPs are complete, for `ttl`, or for ever if that is zero.
    /// Each call replaces the last.
    pub async fn upsert(&self, name: &str, ttl: Duration) -> Result<Domain> {
        let domain = Domain::new(name, ttl);
        domain.validate()?;
        let (ttl, reply) = (Some(ttl).filter(|ttl| !ttl.is_zero()), domain.clone());
        let same_ttl = |stored: &Domain| *stored == domain;
        let key = Key::Domain(name.into());
        leased::renew(&self.core, key, domain.clone(), ttl, same_ttl, |_, _| Ok(()), move |_| Ok(reply.clone())).await
    }

    /// Takes the promise back now. Says whether the domain was fresh.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        let key = Key::Domain(checked_dotted_id("name", name)?.into());
        let rule = move |tx: &mut trimtab_engine::Tx<'_>| {
            let was_fresh = tx.exists(&key);
            tx.delete(key.clone());
            Ok(was_fresh)
        };
        self.core.decide::<LrpFamily, _>(rule).await
    }

    /// The fresh domains. Filter: `domain`.
    pub async fn list(&self, query: &Query) -> Result<Listing<Domain>> {
        list(&self.core, query).await
    }
}
