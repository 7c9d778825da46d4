//! A user's kind, transaction and controller. An order is created together with its process and its ports, callers
//! keep raising what it asks for, and the controller that leads notes what it has seen.

use serde::{Deserialize, Serialize};
use trimtab::{BoxError, Controller, DesiredLrp, Kind, Object, Requeue, Resource, Result, Store, Transaction};

use super::Work;
use super::platform::{CELLS, process};
use crate::api::Api;
use crate::history::Op;

pub(super) const RANGE: &str = "orders";
const NAMESPACE: &str = "orders";

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    /// It also names the order's holding, and annotates its process.
    pub token: String,
    pub asked: u64,
    /// Only the controller writes this.
    pub seen: u64,
}

impl Kind for Order {
    const API_VERSION: &str = "shop.example/v1";
    const KIND: &str = "Order";
}

impl Order {
    pub fn of(object: &Object) -> Option<Self> {
        (object.key.kind() == Self::KIND).then(|| Self::deserialize(&object.document).unwrap())
    }
}

pub struct Clerk;

impl Controller for Clerk {
    type Kind = Order;

    fn name(&self) -> &str {
        "clerk"
    }

    async fn reconcile(&self, order: Resource<Order>, store: &Store) -> Result<Requeue, BoxError> {
        if order.seen != order.asked {
            store
                .api(NAMESPACE)
                .modify(&order.metadata.name, |order: &mut Resource<Order>| order.seen = order.asked)
                .await?;
        }
        Ok(Requeue::OnChange)
    }
}

fn place(tx: &mut Transaction<'_, '_>, name: &str, token: &str, cell: &str) -> Result<()> {
    let order = Order { token: token.to_owned(), asked: 1, seen: 0 };
    let order = tx.create(&Resource::new(name, order).in_namespace(NAMESPACE))?;
    let lrp: DesiredLrp = process(name, 1).annotation(token).owned_by(&order);
    tx.desire_lrp(&lrp)?;
    tx.allocate_ports(cell, RANGE, token, 2, &order).map(drop)
}

pub(super) async fn trade(work: &Work) {
    let name = format!("order-{}", work.below(3));
    match work.below(5) {
        0 | 1 => {
            let (token, cell) = (work.token(), CELLS[work.below(2)]);
            let (ours, op) = (token.clone(), Op::Take(token));
            // Only a store has transactions, so a call through a daemon just reads.
            let call = async |api: Api| api.transact(move |tx| place(tx, &name, &ours, cell)).await;
            drop(
                work.call(call, |done| if done.is_some_and(Option::is_none) { Op::Other("a read") } else { op }).await,
            );
        }
        2 => drop(
            work.attempt("cancel an order", async |api| {
                api.typed::<Order, _>(NAMESPACE, async |orders| orders.delete(&name).await).await
            })
            .await,
        ),
        _ => {
            let raise = async |orders: trimtab::Api<Order>| orders.modify(&name, |order| order.asked += 1).await;
            work.attempt("raise an order", async |api| api.typed(NAMESPACE, raise).await).await;
        }
    }
}
