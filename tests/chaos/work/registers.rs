//! Records of three families and of a user's kind, each used as a register that holds a token; and listings of one of them.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use trimtab::{
    DesiredLrp, Effect, Error, ErrorCode, Kind, Object, ObjectKey, Precondition, Query, Resource, Result, Route, Tag,
    Transaction, json,
};

use super::Work;
use super::platform::process;
use crate::api::Api;
use crate::history::{Op, Token};

pub(super) trait Register: Sized {
    const FAMILY: &str;

    fn token(&self) -> Option<Token>;
    async fn read(api: Api, name: &str) -> Result<Self>;
    async fn put(api: Api, name: &str, token: &str) -> Result<Effect>;
    /// Given `from`, or `to`, or both.
    async fn swap(api: Api, name: &str, from: Option<&Self>, to: Option<&str>) -> Result<()>;
}

fn precondition(tag: Option<Tag>) -> Precondition {
    tag.map_or(Precondition::Absent, Precondition::Tag)
}

impl Register for DesiredLrp {
    const FAMILY: &str = "lrp";

    fn token(&self) -> Option<Token> {
        Some(self.annotation.clone()).filter(|token| !token.is_empty())
    }

    async fn read(api: Api, name: &str) -> Result<Self> {
        api.get_desired_lrp(name).await
    }

    async fn put(api: Api, name: &str, token: &str) -> Result<Effect> {
        Ok(api.desire_lrp(&process(name, 0).annotation(token)).await?.effect)
    }

    async fn swap(api: Api, name: &str, from: Option<&Self>, to: Option<&str>) -> Result<()> {
        api.change_desired_lrp(from, to.map(|token| process(name, 0).annotation(token)).as_ref()).await.map(drop)
    }
}

impl Register for Route {
    const FAMILY: &str = "route";

    fn token(&self) -> Option<Token> {
        Some(self.host.clone())
    }

    async fn read(api: Api, name: &str) -> Result<Self> {
        api.get_route("registers", name).await
    }

    async fn put(api: Api, name: &str, token: &str) -> Result<Effect> {
        Ok(api.put_route_if(&Self::new("registers", name, token, "nobody"), Precondition::None).await?.effect)
    }

    async fn swap(api: Api, name: &str, from: Option<&Self>, to: Option<&str>) -> Result<()> {
        let precondition = precondition(from.and_then(|route| route.tag));
        match to {
            Some(token) => {
                api.put_route_if(&Self::new("registers", name, token, "nobody"), precondition).await.map(drop)
            }
            None => api.delete_route_if("registers", name, precondition).await.map(drop),
        }
    }
}

fn note(name: &str, token: &str) -> trimtab::Value {
    json!({"apiVersion": "v1", "kind": "Note", "metadata": {"namespace": "registers", "name": name}, "token": token})
}

impl Register for Object {
    const FAMILY: &str = "object";

    fn token(&self) -> Option<Token> {
        self.document["token"].as_str().map(str::to_owned)
    }

    async fn read(api: Api, name: &str) -> Result<Self> {
        api.get_object(&ObjectKey::of(&note(name, ""))?).await
    }

    async fn put(api: Api, name: &str, token: &str) -> Result<Effect> {
        Ok(api.put_object_if(&note(name, token), Precondition::None).await?.effect)
    }

    async fn swap(api: Api, name: &str, from: Option<&Self>, to: Option<&str>) -> Result<()> {
        let precondition = precondition(from.and_then(|object| object.tag));
        match to {
            Some(token) => api.put_object_if(&note(name, token), precondition).await.map(drop),
            None => api.delete_object_if(&ObjectKey::of(&note(name, ""))?, precondition).await.map(drop),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    token: String,
}

impl Kind for Ticket {
    const API_VERSION: &str = "shop.example/v1";
    const KIND: &str = "Ticket";
}

fn ticket(name: &str, token: &str) -> Resource<Ticket> {
    Resource::new(name, Ticket { token: token.to_owned() }).in_namespace("registers")
}

impl Register for Resource<Ticket> {
    const FAMILY: &str = "ticket";

    fn token(&self) -> Option<Token> {
        Some(self.token.clone())
    }

    async fn read(api: Api, name: &str) -> Result<Self> {
        api.typed("registers", async |tickets| tickets.get(name).await).await
    }

    async fn put(api: Api, name: &str, token: &str) -> Result<Effect> {
        let stored = api.typed("registers", async |tickets| tickets.put(&ticket(name, token)).await).await?;
        Ok(if stored.metadata.tag.unwrap().counter == 0 { Effect::Created } else { Effect::Changed })
    }

    /// On a store it is a transaction that compares tokens. Through a daemon the store compares tags.
    async fn swap(api: Api, name: &str, from: Option<&Self>, to: Option<&str>) -> Result<()> {
        let (expected, own_name, new) =
            (from.and_then(Self::token), name.to_owned(), to.map(|token| ticket(name, token)));
        let compare_and_swap =
            move |tx: &mut Transaction<'_, '_>| match (tx.get::<Ticket>("registers", &own_name)?, &new) {
                (stored, _) if stored.as_ref().and_then(Self::token) != expected => {
                    Err(Error::new(ErrorCode::Conflict, "it has changed"))
                }
                (_, Some(new)) => tx.put(new).map(drop),
                (_, None) => tx.delete::<Ticket>("registers", &own_name).map(drop),
            };
        if api.transact(compare_and_swap).await?.is_some() {
            return Ok(());
        }
        let tag = from.and_then(|ticket| ticket.metadata.tag);
        let by_tag = async |tickets: trimtab::Api<Ticket>| match to.map(|token| ticket(name, token)) {
            Some(new) if tag.is_none() => tickets.create(&new).await.map(drop),
            Some(mut new) => {
                new.metadata.tag = tag;
                tickets.put(&new).await.map(drop)
            }
            None => tickets.delete_if(name, precondition(tag)).await.map(drop),
        };
        api.typed("registers", by_tag).await
    }
}

/// Each caller remembers what it last read, which is often out of date.
pub(super) async fn use_registers(work: Rc<Work>) {
    let (mut lrp, mut route, mut object, mut ticket) = (None, None, None, None);
    while !work.is_calm.get() {
        match work.below(5) {
            2 => use_one::<Resource<Ticket>>(&work, &mut ticket).await,
            0 => use_one::<Route>(&work, &mut route).await,
            1 => use_one::<Object>(&work, &mut object).await,
            _ => use_one::<DesiredLrp>(&work, &mut lrp).await,
        }
        work.dawdle(1).await;
    }
}

async fn use_one<R: Register>(work: &Work, known: &mut Option<R>) {
    let name = format!("{}-{}", R::FAMILY, work.era);
    let (register, token) = (name.clone(), work.token());
    if work.one_in(4) {
        let op = |effect: Option<&Effect>| Op::Put {
            register,
            token: token.clone(),
            created: effect == Some(&Effect::Created),
        };
        return drop(work.call(async |api| R::put(api, &name, &token).await, op).await);
    }
    if !work.one_in(3) {
        let read = async |api| match R::read(api, &name).await {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            read => read.map(Some),
        };
        let op = |read: Option<&Option<R>>| Op::Read {
            register: name.clone(),
            saw: read.and_then(|read| read.as_ref()?.token()),
        };
        *known = work.call(read, op).await.unwrap_or(known.take());
    }
    if work.one_in(3) {
        return;
    }
    let from = known.as_ref().and_then(R::token);
    let to = match work.below(4) {
        0 if from.is_some() => None,
        1 if from.is_some() => from.clone(),
        _ => Some(token),
    };
    let op = |_: Option<&()>| Op::Swap { register, from, to: to.clone() };
    drop(work.call(async |api| R::swap(api, &name, known.as_ref(), to.as_deref()).await, op).await);
}

/// A write that is an event, and that nothing else depends on.
pub async fn write_once(work: &Work, api: Api) -> Result<Effect> {
    <Object as Register>::put(api, "probe", &work.token()).await
}

/// Takes each page from any process, slowly enough for a compaction to come between.
pub(super) async fn list_in_pages(work: &Work) {
    const LIMIT: usize = 4;
    let (floor, mut pages, mut query) = (work.ledger.through(), Vec::new(), Query::all().limit(LIMIT as u32));
    loop {
        let op = |page: Option<&trimtab::Listing<DesiredLrp>>| {
            pages.extend(page.map(|page| (page.revision, page.items.clone())));
            match page.is_some_and(|page| page.next.is_none()) {
                true => Op::List { floor, limit: LIMIT, pages: std::mem::take(&mut pages) },
                false => Op::Other("a page"),
            }
        };
        let page = work.call(async |api| api.get_all_desired_lrps(&query).await, op).await;
        let Some(next) = page.ok().and_then(|page| page.next) else { return };
        query = query.next(next);
        work.dawdle(4).await;
    }
}
