//! What in the store keeps a route's requests from reaching a process.

use std::collections::HashMap;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::words::suggestion;
use trimtab_schemas::{DesiredLrp, Route};

/// How many names are compared for a suggestion, in one look at all the routes.
const COMPARISONS_MAX: usize = 100_000;

/// Looks at routes of one snapshot.
pub(crate) struct Obstacles<'s> {
    snapshot: &'s Snapshot,
    /// The published routes at each address. The first takes the requests.
    at_address: HashMap<(String, &'s str), Vec<&'s Route>>,
    comparisons_left: usize,
}

impl<'s> Obstacles<'s> {
    pub(crate) fn new(snapshot: &'s Snapshot) -> Self {
        let mut at_address: HashMap<_, Vec<&Route>> = HashMap::new();
        for route in snapshot.all::<Route>().filter(|route| route.exposure().is_some()) {
            at_address.entry(route.address()).or_default().push(route);
        }
        Self { snapshot, at_address, comparisons_left: COMPARISONS_MAX }
    }

    pub(crate) fn of(&mut self, key: &Key) -> Vec<String> {
        let Ok(Some(route)) = self.snapshot.get::<Route>(key) else { return Vec::new() };
        let rivals = self.at_address.get(&route.address()).filter(|_| route.exposure().is_some());
        let clash = match rivals.map(Vec::as_slice) {
            Some([first, second, ..]) => {
                let loser = if first.key() == *key { *second } else { route };
                Some(format!("the route {loser} is not published, since {first} has the same host and path"))
            }
            _ => None,
        };
        let weighted = route.backends().filter(|backend| backend.weight > 0);
        clash.into_iter().chain(weighted.filter_map(|it| self.lack_in(route, route.process_of(&it.name)))).collect()
    }

    fn lack_in(&mut self, route: &Route, guid: &str) -> Option<String> {
        let cause = match self.snapshot.read::<DesiredLrp>(&Key::Desired(guid.into())).ok()? {
            Some(lrp) => lrp.lack_of_port(route.target_port())?,
            None => {
                let keys = self.snapshot.scan(Collection::Desired).take(self.comparisons_left);
                let names = keys.filter_map(|(key, _)| key.id()).inspect(|_| self.comparisons_left -= 1);
                format!("no process has that name{}", suggestion(guid, names.map(|name| &**name)))
            }
        };
        Some(format!("the route {route} cannot reach {guid}, since {cause}"))
    }
}
