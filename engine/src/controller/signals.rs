//! Everything that a controller's actor hears from outside: its terms, and during them the changes that concern it.

use std::sync::Arc;

use async_stream::stream;
use futures_util::{FutureExt, Stream, StreamExt};
use trimtab_schemas::{Error, EventKind, WatchOptions};

use super::{Controller, Spec, Triggers};
use crate::backoff::Backoff;
use crate::core::Core;
use crate::election::{Candidacy, Term};
use crate::panics;

/// The actor gets a turn at least this often, however fast events come.
const EVENTS_PER_SIGNAL_MAX: usize = 4096;

pub(super) enum Signal<K> {
    /// With no term, the duty needs no election.
    Elected(Option<Term>),
    /// Changes may have been missed until now, and will not be from now on.
    Subscribed,
    Changed(Triggers<K>),
    /// The controller panicked over a change, so it is not known which keys that concerns.
    Panicked(Error),
    Deposed,
}

pub(super) fn of<C: Controller>(
    core: Core,
    controller: Arc<C>,
    spec: Spec,
    mut candidacy: Option<Candidacy>,
) -> impl Stream<Item = Signal<C::Key>> {
    stream! {
        loop {
            let term = match &mut candidacy {
                Some(candidacy) => match candidacy.until_leading(&spec.duty).await {
                    None => break,
                    term => term,
                },
                None => None,
            };
            yield Signal::Elected(term.clone());
            let deposed = async {
                match candidacy.as_mut().zip(term) {
                    Some((candidacy, term)) => candidacy.until_deposed(&spec.duty, &term).await,
                    None => std::future::pending().await,
                }
            };
            for await signal in changes(&core, &*controller, spec.triggers.as_deref()).take_until(deposed) {
                yield signal;
            }
            yield Signal::Deposed;
        }
    }
}

/// Subscribes, and again whenever the stream breaks. It never ends.
fn changes<C: Controller>(
    core: &Core,
    controller: &C,
    kinds: Option<&[EventKind]>,
) -> impl Stream<Item = Signal<C::Key>> {
    stream! {
        let Some(kinds) = kinds else {
            yield Signal::Subscribed;
            return std::future::pending().await;
        };
        let mut reconnects = Backoff::default();
        loop {
            let Ok(mut events) = core.watch(WatchOptions::new().kinds(kinds.iter().copied())).await else {
                reconnects.pause().await;
                continue;
            };
            // Subscribing first means that whatever the resync misses arrives as an event.
            yield Signal::Subscribed;
            let mut is_open = true;
            while is_open {
                let first = events.next().await;
                // The cache publishes events and their snapshot in one step of this thread, and older events wait for it.
                // So this holds them all.
                let (snapshot, mut triggers) = (core.cache.latest(), Triggers(Vec::new()));
                let ready = std::iter::from_fn(|| events.next().now_or_never());
                let mut panic = None;
                for event in [first].into_iter().chain(ready).take(EVENTS_PER_SIGNAL_MAX) {
                    let Some(Ok(event)) = event else {
                        is_open = false;
                        break;
                    };
                    reconnects = Backoff::default();
                    panic = panics::catch(|| controller.affected(&snapshot, &event.change, &mut triggers)).err().or(panic);
                }
                drop(snapshot);
                yield Signal::Changed(triggers);
                if let Some(panic) = panic {
                    yield Signal::Panicked(panic);
                }
            }
            reconnects.pause().await;
        }
    }
}
