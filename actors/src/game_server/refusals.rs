//! Keeps the explanations of refusals for a moment, so that a storm of them costs one look at a large namespace.

use std::time::Duration;

use parking_lot::Mutex;
use trimtab_engine::Snapshot;
use trimtab_schemas::{AllocationRequest, Error, ErrorCode, ServerSelector, Timestamp};

use super::rules::refusal::explain;

/// With up to this many servers, every refusal gets an explanation of its own.
const SERVERS_FEW: usize = 500;
const KEPT_FOR: Duration = Duration::from_secs(1);
const KEPT_MAX: usize = 32;

struct Explained {
    namespace: String,
    selectors: Vec<ServerSelector>,
    counters: Vec<(String, i64)>,
    words: String,
    until: Timestamp,
}

#[derive(Default)]
pub(super) struct Refusals(Mutex<Vec<Explained>>);

impl Refusals {
    pub(super) fn of(&self, snapshot: &Snapshot, request: &AllocationRequest, now: Timestamp) -> Error {
        let AllocationRequest { namespace, selectors, .. } = request;
        let counters = Vec::from_iter(request.counters.clone());
        let is_alike = |it: &&Explained| {
            now < it.until && (&it.namespace, &it.selectors, &it.counters) == (namespace, selectors, &counters)
        };
        if let Some(earlier) = self.0.lock().iter().find(is_alike) {
            return Error::new(ErrorCode::NoServerAvailable, &earlier.words);
        }
        let (words, servers) = explain(snapshot, request);
        let error = Error::new(ErrorCode::NoServerAvailable, &words);
        if servers > SERVERS_FEW {
            let (namespace, selectors, mut kept) = (namespace.clone(), selectors.clone(), self.0.lock());
            kept.insert(0, Explained { namespace, selectors, counters, words, until: now.plus(KEPT_FOR) });
            kept.truncate(KEPT_MAX);
        }
        error
    }
}
