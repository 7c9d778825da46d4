//! The document that routers poll, and what is recorded of those that name themselves.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use trimtab_engine::{Core, Snapshot};
use trimtab_schemas::check::checked_dotted_id;
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{DesiredLrp, Error, Listing, NamedRouter, Query, Result, Rollout, Route};

use super::{Traffic, lost, traefik};
use crate::listing::list;
use crate::lrp::LrpFamily;
use crate::lrp::index::Unrouting;
use crate::lrp::rules::routers::{self, Fetch};
use crate::marks::Mark;

/// The newest revision that a stop or a rollout wants every router to have fetched.
fn awaited(snapshot: &Snapshot) -> u64 {
    let stops = Unrouting::keys(snapshot).map(|key| snapshot.revision_of(key));
    let rollouts = snapshot.all::<Rollout>().filter_map(|rollout| {
        Some(rollout.status.unfetched?.revision.unwrap_or_else(|| snapshot.revision_of(&rollout.key())))
    });
    stops.chain(rollouts).max().unwrap_or(0)
}

/// Routers.
impl Traffic {
    /// Every route with its rules and live endpoints, as Traefik's HTTP provider takes them.
    ///
    /// It is `Unavailable` while routes that an emptied backend lost are missing, so that routers keep what they have.
    pub async fn traefik_configuration(&self) -> Result<Value> {
        Ok(self.fetch(None).await?.0)
    }

    /// The same, for the router of this name. Planned stops and rollouts wait for it from now on, until it is deleted.
    pub async fn traefik_configuration_for(&self, router: &str) -> Result<Value> {
        let (document, news) = self.fetch(Some(router)).await?;
        if let Some(fetch) = news {
            self.note_fetch(router, fetch).await?;
        }
        Ok(document)
    }

    /// The document and, if the router has not had it yet, what to record once it has.
    #[doc(hidden)]
    pub async fn fetch(&self, router: Option<&str>) -> Result<(Value, Option<Fetch>)> {
        let name = router.map(|name| checked_dotted_id("router", name).map(Id::from)).transpose()?;
        let snapshot = self.core.current().await?;
        if let Some(reason) = lost::reason(&self.core, &snapshot).await {
            return Err(Error::unavailable(reason));
        }
        name.iter().try_for_each(|name| routers::must_have_room_for(&snapshot, name))?;
        let read = move |snapshot: &Snapshot| {
            let document = traefik::document(snapshot);
            let news = name.and_then(|name| {
                let mut digest = DefaultHasher::new();
                document.hash(&mut digest);
                let fetch =
                    Fetch { revision: snapshot.revision, digest: digest.finish().into(), awaited: awaited(snapshot) };
                let stored = snapshot.get::<NamedRouter>(&Key::Router(name)).ok().flatten();
                fetch.is_news_for(stored.map(|router| &**router)).then_some(fetch)
            });
            (document, news)
        };
        self.core.off_thread(snapshot, move |world| read(world.snapshot)).await
    }

    #[doc(hidden)]
    pub async fn note_fetch(&self, router: &str, fetch: Fetch) -> Result<()> {
        let name = router.to_owned();
        let rule = move |tx: &mut trimtab_engine::Tx<'_>| {
            routers::note_fetch(tx, &name, fetch);
            Ok(())
        };
        // Refusing this under overload would make a healthy router look blind.
        self.core.submit::<LrpFamily, _>(self.core.admit_renewal()?, rule).await.map(drop)
    }

    /// The routers that have named themselves. Filter: `name`.
    pub async fn list_routers(&self, query: &Query) -> Result<Listing<NamedRouter>> {
        list(&self.core, query).await
    }

    /// Stops waiting for a router until it next polls, and says whether there was one.
    pub async fn delete_router(&self, name: &str) -> Result<bool> {
        let name = checked_dotted_id("name", name)?.to_owned();
        self.core.decide::<LrpFamily, _>(move |tx| Ok(routers::forget(tx, &name))).await
    }

    /// Gives up the routes that an emptied backend lost, so that routers get documents again. Says whether any were missing.
    pub async fn resume_routing(&self) -> Result<bool> {
        lost::give_up(&self.core).await
    }
}

/// The routes that send requests only to processes which are absent or want no instances.
fn dead_ends(snapshot: &Snapshot) -> Option<String> {
    let is_wanted = |guid: &str| {
        snapshot
            .read::<DesiredLrp>(&Key::Desired(guid.into()))
            .map_or(true, |lrp| lrp.is_some_and(|lrp| lrp.instances > 0))
    };
    let mut dead =
        snapshot.all::<Route>().filter(|route| route.processes().next().is_some() && !route.processes().any(is_wanted));
    let (first, others) = (dead.next()?, dead.count());
    let process = first.processes().next()?;
    Some(format!("routes whose processes are absent or want no instances: {}; {first} goes to {process}", others + 1))
}

pub(crate) async fn warnings(core: &Core, snapshot: &Snapshot) -> Vec<String> {
    let blind = snapshot.all::<NamedRouter>().filter(|router| router.blind_since.is_some()).map(|router| {
        format!(
            "the router {0} has stopped fetching routes, so stops go ahead without it, and updates and rollouts are \
             paused; if it is gone for good, run `trimtab delete router {0}`",
            router.name
        )
    });
    let others = Vec::from_iter(blind.chain(dead_ends(snapshot)));
    lost::reason(core, snapshot).await.into_iter().chain(others).collect()
}
