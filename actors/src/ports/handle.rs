//! The handle for port ranges and pools.

use trimtab_engine::{Core, Snapshot, Tx, Watch};
use trimtab_schemas::check::{Checks, Validate, checked_dotted_id};
use trimtab_schemas::event::streams;
use trimtab_schemas::stored::{Collection, Id, Record, Stored};
use trimtab_schemas::{Applied, Listing, PortHolding, PortPool, PortRange, Query, Result, WatchOptions};

use super::PortFamily;
use super::pool::Wish;
use super::rules::{self, Holder};
use crate::listing::{KeyedBy, Listed, list, passes};

/// Durable host ports: one pool for each cell and named range.
///
/// Claims and game servers take from the same pools, and a number that is held on a cell is held in
/// all of its pools. The pool calls follow the rules of [`Allocator`](crate::Allocator).
#[derive(Clone)]
pub struct Ports {
    pub(crate) core: Core,
}

impl Ports {
    /// Creates or changes a range. One that overlaps another is `InvalidRange`. Held ports stay held.
    pub async fn put_range(&self, range: &PortRange) -> Result<Applied<PortRange>> {
        range.validate()?;
        let range = range.clone();
        self.core.decide::<PortFamily, _>(move |tx| rules::put_range(tx, &range)).await
    }

    /// Removes a range, or resets `default`, and says whether it was stored. Held ports stay held.
    pub async fn delete_range(&self, name: &str) -> Result<bool> {
        let name = Id::from(checked_dotted_id("name", name)?);
        self.core.decide::<PortFamily, _>(move |tx| rules::delete_range(tx, &name)).await
    }

    /// One range, or `UnknownRange`.
    pub async fn get_range(&self, name: &str) -> Result<PortRange> {
        let name = checked_dotted_id("name", name)?;
        self.look(|tx| rules::range_named(tx, "name", Some(name))).await
    }

    /// Every range; `default` is always among them. Filter: `name`.
    pub async fn list_ranges(&self, query: &Query) -> Result<Listing<PortRange>> {
        list(&self.core, query).await
    }

    /// Gives a new owner the lowest `count` free ports, or the lowest unbroken run. A known owner gains the holder.
    pub async fn allocate(
        &self,
        cell_id: &str,
        range: &str,
        ref_id: &str,
        id: &str,
        count: usize,
        contiguous: bool,
    ) -> Result<Vec<u16>> {
        self.grant(Holder::new(cell_id, range, ref_id, id)?, Wish::Any { count, contiguous }).await
    }

    /// Records ports that were chosen elsewhere, and returns them in order.
    pub async fn set_used(
        &self,
        cell_id: &str,
        range: &str,
        ref_id: &str,
        id: &str,
        ports: &[u16],
    ) -> Result<Vec<u16>> {
        self.grant(Holder::new(cell_id, range, ref_id, id)?, Wish::these(ports)).await
    }

    async fn grant(&self, holder: Holder, wish: Wish) -> Result<Vec<u16>> {
        wish.check(&holder.owner, &holder.id)?;
        // Freeing moves no guard key, so only a current read shows which free ports are the lowest.
        self.core.current().await?;
        self.core.decide::<PortFamily, _>(move |tx| rules::grant(tx, &holder, &wish, None)).await
    }

    /// Drops a holder, and with the last one frees the owner's ports. An unknown owner or holder is fine.
    pub async fn release(&self, cell_id: &str, range: &str, ref_id: &str, id: &str) -> Result<()> {
        let holder = Holder::new(cell_id, range, ref_id, id)?;
        self.core.decide::<PortFamily, _>(move |tx| rules::release(tx, &holder)).await
    }

    /// What is free in one pool, and which record holds each of the rest.
    pub async fn get_pool(&self, cell_id: &str, range: &str) -> Result<PortPool> {
        Checks::default().dotted_id("cell_id", cell_id).dotted_id("range", range).finish()?;
        self.look(|tx| rules::pool(tx, &cell_id.into(), range)).await
    }

    /// The owners that asked pools directly. Filter: `cell_id`.
    pub async fn list_holdings(&self, query: &Query) -> Result<Listing<PortHolding>> {
        list(&self.core, query).await
    }

    /// Follows ranges and holdings. The ports of claims and game servers are in those records' events.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::PORTS)?).await
    }

    async fn look<T>(&self, rule: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.core.current().await?;
        rule(&mut Tx::new(self.core.world(&snapshot), 0))
    }
}

impl Listed for PortRange {
    const COLLECTION: Collection = Collection::Range;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["name"];
    /// The default range may have no key, so all are rows of the one key that every store has.
    const SOURCE: Collection = Collection::Identity;

    fn rows(snapshot: &Snapshot, _: &Record, query: &Query, rows: &mut Vec<Self>) {
        rows.extend(rules::ranges(snapshot).into_iter().filter(|range| passes(query.name.as_ref(), &range.name)));
    }
}

impl Listed for PortHolding {
    const COLLECTION: Collection = Collection::Holding;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["cell_id"];

    fn rows(_: &Snapshot, record: &Record, _: &Query, rows: &mut Vec<Self>) {
        rows.extend(Self::from_record(record).map(|holding| (**holding).clone()));
    }
}
