//! How the family's records appear in listings.

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Record, Stored};
use trimtab_schemas::{Allocation, GameServer, Query, ServerState};

use super::rules::allocation::as_seen;
use crate::listing::{KeyedBy, Listed, passes};

impl Listed for GameServer {
    const COLLECTION: Collection = Collection::Server;
    const KEYED_BY: KeyedBy = KeyedBy::NamespaceAndName;
    const FILTERS: &[&str] = &["namespace", "name", "cell_id", "labels", "state", "availability", "process_guid"];
    const STATES: &[&str] = ServerState::NAMES;

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|server| {
            passes(query.name.as_ref(), &server.name)
                && passes(query.cell_id.as_ref(), server.status.cell_id.as_ref())
                && passes(query.process_guid.as_ref(), server.status.instance.as_ref().map(|it| &it.process_guid))
                && passes(query.availability, server.status.availability)
                && query.wants_state(server.status.state.map_or("", ServerState::as_str))
                && query.labels.as_ref().is_none_or(|selector| selector.matches(&server.labels))
        });
        rows.extend(wanted.map(|server| (**server).clone()));
    }
}

impl Listed for Allocation {
    const COLLECTION: Collection = Collection::Allocation;
    const KEYED_BY: KeyedBy = KeyedBy::Namespace;
    const FILTERS: &[&str] = &["namespace", "name", "cell_id"];

    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record)
            .filter(|held| passes(query.name.as_ref(), &held.name) && passes(query.cell_id.as_ref(), &held.cell_id));
        rows.extend(wanted.map(|held| as_seen(snapshot, held)));
    }
}
