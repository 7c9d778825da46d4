//! The four calls that every described kind has, whichever family it belongs to.

use std::time::Duration;

use trimtab_schemas::check::checked_dotted_id;
use trimtab_schemas::stored::Key;
use trimtab_schemas::*;

use crate::Families;
use crate::listing::{Listed, list};

/// A kind that can be listed.
pub trait Listable: Sized {
    /// The query's fields that apply.
    const FILTERS: &[&str];

    /// One page.
    fn list(store: &Families, query: &Query) -> impl Future<Output = Result<Listing<Self>>> + Send;
}

impl<T: Listed + Send> Listable for T {
    const FILTERS: &[&str] = T::FILTERS;

    async fn list(store: &Families, query: &Query) -> Result<Listing<Self>> {
        list(&store.core, query).await
    }
}

/// `ids` are as many as the descriptor names. A kind with no versions is given no precondition.
pub trait Served: Described + Listable {
    /// One record, or `NotFound` or `Corrupt`.
    fn get(store: &Families, ids: &[&str]) -> impl Future<Output = Result<Self>> + Send;

    /// Does what `trimtab apply` does with the record.
    fn put(&self, store: &Families, precondition: Precondition) -> impl Future<Output = Result<Applied<Self>>> + Send;

    /// Says whether there was a record.
    fn delete(store: &Families, ids: &[&str], precondition: Precondition) -> impl Future<Output = Result<bool>> + Send;
}

/// Each row gives a kind's get, put and delete, in terms of the names at the top.
macro_rules! served {
    (|$store:ident, $ids:ident, $record:ident, $only_if:ident| $($type:ty: $get:expr, $put:expr, $delete:expr;)+) => {$(
        #[allow(unused_variables, reason = "a kind with no versions ignores the precondition")]
        impl Served for $type {
            async fn get($store: &Families, $ids: &[&str]) -> Result<Self> {
                $get.await
            }

            async fn put(&self, $store: &Families, $only_if: Precondition) -> Result<Applied<Self>> {
                let $record = self;
                $put.await
            }

            async fn delete($store: &Families, $ids: &[&str], $only_if: Precondition) -> Result<bool> {
                $delete.await
            }
        }
    )+};
}

served! { |store, ids, record, only_if|
    DesiredLrp: store.lrps().get_desired_lrp(ids[0]), store.lrps().desire_lrp_if(record, only_if),
        store.lrps().remove_desired_lrp_if(ids[0], only_if);
    Domain: fresh_domain(store, ids[0]), renew_domain(store, record), store.domains().delete(ids[0]);
    GameServer: store.game_servers().get(ids[0], ids[1]), store.game_servers().put_if(record, only_if),
        store.game_servers().delete_if(ids[0], ids[1], only_if);
    Group: store.units().get_group(ids[0], ids[1]), store.units().add_group(record),
        store.units().delete_group(ids[0], ids[1]);
    Member: store.units().get_member(ids[0]), store.units().add_member(record), store.units().delete_member(ids[0]);
    PortRange: store.ports().get_range(ids[0]), store.ports().put_range(record), store.ports().delete_range(ids[0]);
    Rollout: store.traffic().get_rollout(ids[0], ids[1]), store.traffic().put_rollout_if(record, only_if),
        store.traffic().delete_rollout_if(ids[0], ids[1], only_if);
    Route: store.traffic().get_route(ids[0], ids[1]), store.traffic().put_route_if(record, only_if),
        store.traffic().delete_route_if(ids[0], ids[1], only_if);
    Secret: store.secrets().outline(ids[0]), store.secrets().put_if(record, only_if),
        store.secrets().delete_if(ids[0], only_if);
    Task: store.tasks().get(ids[0]), store.tasks().put_if(record, only_if), store.tasks().delete_if(ids[0], only_if);
}

async fn fresh_domain(store: &Families, name: &str) -> Result<Domain> {
    let key = Key::Domain(checked_dotted_id("name", name)?.into());
    store.core.read(&key, || Error::not_found(format_args!("a fresh domain {name}"))).await
}

async fn renew_domain(store: &Families, domain: &Domain) -> Result<Applied<Domain>> {
    let renewed = store.domains().upsert(&domain.name, Duration::from_millis(domain.ttl_ms)).await?;
    Ok(Applied::new(renewed, Effect::Changed))
}
