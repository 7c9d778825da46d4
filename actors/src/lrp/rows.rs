//! How the family's records appear in listings.

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{CellRecord, Collection, Key, Record, Slot, Stored};
use trimtab_schemas::{
    ActualLrp, ActualState, Cell, DesiredLrp, Domain, Home, InstanceEnd, NamedRouter, Query, StopRequest,
};

use crate::listing::{KeyedBy, Listed, passes};

impl Listed for DesiredLrp {
    const COLLECTION: Collection = Collection::Desired;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid", "domain"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|lrp| passes(query.domain.as_ref(), &lrp.domain));
        rows.extend(wanted.map(|lrp| (**lrp).clone()));
    }
}

impl Listed for ActualLrp {
    const COLLECTION: Collection = Collection::Slot;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid", "index", "domain", "cell_id", "state", "presence"];
    const STATES: &[&str] = ActualState::NAMES;

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Slot::from_record(record).into_iter().flat_map(|slot| &slot.records).filter(|lrp| {
            passes(query.index, lrp.index)
                && passes(query.domain.as_ref(), &lrp.domain)
                && passes(query.cell_id.as_ref(), lrp.cell_id.as_ref())
                && query.wants_state(lrp.state.as_str())
                && passes(query.presence, lrp.presence)
        });
        rows.extend(wanted.map(|lrp| (**lrp).clone()));
    }
}

/// The one record that stands for its index.
pub(super) struct Representative(pub(super) ActualLrp);

impl Listed for Representative {
    const COLLECTION: Collection = Collection::Slot;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid"];

    fn rows(_: &Snapshot, record: &Record, _: &Query, rows: &mut Vec<Self>) {
        rows.extend(Slot::from_record(record).and_then(|slot| slot.representative()).map(|lrp| Self((**lrp).clone())));
    }
}

impl Listed for StopRequest {
    const COLLECTION: Collection = Collection::Stop;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid", "index", "domain", "cell_id"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|request| {
            passes(query.index, request.index) && passes(query.domain.as_ref(), request.domain.as_ref())
        });
        rows.extend(wanted.map(|request| (**request).clone()));
    }
}

impl Listed for InstanceEnd {
    const COLLECTION: Collection = Collection::End;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid", "index", "domain", "cell_id"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|end| {
            passes(query.index, end.instance.index)
                && passes(query.domain.as_ref(), &end.domain)
                && passes(query.cell_id.as_ref(), &end.instance.cell_id)
        });
        rows.extend(wanted.map(|end| (**end).clone()));
    }
}

impl Listed for Home {
    const COLLECTION: Collection = Collection::Home;
    const KEYED_BY: KeyedBy = KeyedBy::Process;
    const FILTERS: &[&str] = &["process_guid", "index", "cell_id"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record)
            .filter(|home| passes(query.index, home.index) && passes(query.cell_id.as_ref(), home.cell_id.as_ref()));
        rows.extend(wanted.map(|home| (**home).clone()));
    }
}

impl Listed for Cell {
    const COLLECTION: Collection = Collection::Cell;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["cell_id"];

    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted =
            CellRecord::from_record(record).filter(|cell| passes(query.cell_id.as_ref(), &cell.registration.cell_id));
        rows.extend(wanted.map(|cell| {
            Self::new(cell, snapshot.entry(&Key::Presence(cell.registration.cell_id.as_str().into())).is_some())
        }));
    }
}

impl Listed for Domain {
    const COLLECTION: Collection = Collection::Domain;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["domain"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|domain| passes(query.domain.as_ref(), &domain.name));
        rows.extend(wanted.map(|domain| (**domain).clone()));
    }
}

impl Listed for NamedRouter {
    const COLLECTION: Collection = Collection::Router;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["name"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|router| passes(query.name.as_ref(), &router.name));
        rows.extend(wanted.map(|router| (**router).clone()));
    }
}
