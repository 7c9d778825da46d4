//! Keeps the explanations of refusals for a moment, so that a storm of them costs only a few looks at a large namespace.

use std::time::Duration;

use parking_lot::Mutex;
use trimtab_engine::Snapshot;
use trimtab_schemas::{AllocationRequest, Error, ErrorCode, ServerSelector, Timestamp};

use super::rules::refusal::{explain, headline};

/// With up to this many servers, every refusal gets an explanation of its own.
const SERVERS_FEW: usize = 500;
const KEPT_FOR: Duration = Duration::from_secs(1);
/// So many different requests are explained in that time, and the others only refused.
const KEPT_MAX: usize = 8;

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
        {
            let mut kept = self.0.lock();
            kept.retain(|it| now < it.until);
            let here = || kept.iter().filter(|it| it.namespace == *namespace);
            if let Some(earlier) = here().find(|it| (&it.selectors, &it.counters) == (selectors, &counters)) {
                return Error::new(ErrorCode::NoServerAvailable, &earlier.words);
            } else if here().count() >= KEPT_MAX {
                return Error::new(ErrorCode::NoServerAvailable, headline(namespace));
            }
        }
        let (words, servers) = explain(snapshot, request);
        let error = Error::new(ErrorCode::NoServerAvailable, &words);
        if servers > SERVERS_FEW {
            let (namespace, selectors) = (namespace.clone(), selectors.clone());
            self.0.lock().push(Explained { namespace, selectors, counters, words, until: now.plus(KEPT_FOR) });
        }
        error
    }
}
