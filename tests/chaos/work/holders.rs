//! Callers who compete for game servers, ports and a gang's places.

use std::time::Duration;

use trimtab::{AllocationRequest, Binding, Error, Group, Place, Result};

use super::Work;
use super::platform::CELLS;
use crate::api::Api;
use crate::history::{Hold, Op, Tick, Token};

impl Work {
    /// Asks again while the outcome is in doubt, as these calls allow.
    async fn take<T>(&self, token: &Token, call: impl AsyncFn(Api) -> Result<T>) -> Option<T> {
        for _ in 0..3 {
            let result = self.call(&call, |_| Op::Take(token.clone())).await;
            if !result.as_ref().is_err_and(Error::outcome_unknown) {
                return result.ok();
            }
        }
        None
    }

    async fn hold(&self, things: impl IntoIterator<Item = String>, by: &Token) {
        let from = self.tick();
        self.dawdle(4).await;
        let during = from..self.tick();
        self.holds.borrow_mut().extend(things.into_iter().map(|what| Hold {
            what,
            by: by.clone(),
            during: during.clone(),
        }));
    }

    async fn give_back(&self, call: impl AsyncFn(Api) -> Result<()>) {
        for _ in 0..3 {
            if self.attempt("release", &call).await.is_some() {
                return;
            }
            self.dawdle(2).await;
        }
    }
}

pub(super) async fn play_a_match(work: &Work) {
    let token = work.token();
    let request = AllocationRequest::new("eu").request_key(&token);
    let Some(held) = work.take(&token, async |api| api.allocate_server(&request).await).await else { return };
    work.hold([format!("the server {} {}", held.name, held.uid)], &token).await;
    work.give_back(async |api| api.release_server("eu", &held.name, &token).await).await;
}

/// From the pools that placement draws on too.
pub(super) async fn borrow_ports(work: &Work) {
    let (token, cell, block) = (work.token(), CELLS[work.below(2)], work.one_in(2));
    let ports =
        work.take(&token, async |api| api.allocate_ports(cell, "default", &token, "only", 2, block).await).await;
    work.hold(ports.into_iter().flatten().map(|port| format!("the port {cell}:{port}")), &token).await;
    work.give_back(async |api| api.release_ports(cell, "default", &token, "only").await).await;
}

/// How many members one of these gangs has, which ends its name.
pub fn gang_size(name: &str) -> Option<usize> {
    name.split_once("-of-")?.1.parse().ok()
}

/// Two schedulers race each other and the deadline. Each binds to a cell that is its token.
pub(super) async fn bind_a_gang(work: &Work) {
    let size = if work.one_in(4) { work.scale.large_gang } else { 3 };
    let name = format!("{}-of-{size}", work.token());
    let timeout = Duration::from_millis(if work.one_in(3) { 1 + work.below(60) as u64 } else { 3_000 });
    let group = Group::new(&name, "lab", &name, size as u32).timeout(timeout);
    if work.attempt("add a group", async |api| api.add_group(&group).await).await.is_none() {
        return;
    }
    let bind = async || {
        let token = work.token();
        let binding = Binding::new(&group, (0..size).map(|number| Place::new(format!("{name}.{number}"), &token)));
        if work.take(&token, async |api| api.bind_gang(&binding).await).await.is_some() {
            work.holds.borrow_mut().push(Hold {
                what: format!("the gang {name}"),
                by: token,
                during: work.tick()..Tick::MAX,
            });
        }
    };
    let look = async {
        let count = async |api: Api| Ok(api.get_unit_status(&group.unit_key()).await?.members.len());
        for _ in 0..2 {
            drop(work.call(count, |bound| Op::Count { bound: bound.copied().unwrap_or(0), size }).await);
        }
    };
    tokio::join!(bind(), bind(), look);
    if work.one_in(2) {
        work.attempt("delete a group", async |api| api.delete_group("lab", &name).await).await;
    }
    work.dawdle(6).await;
}
