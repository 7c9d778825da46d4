//! Members, groups and their units.

use hyper::Method;
use serde_json::json;
use trimtab_schemas::check::{Checks, Validate};

use super::Client;
use super::transport::Repeat::{self, Once, Read};
use super::transport::Request;
use crate::{
    Applied, Binding, ErrorCode, Group, Listing, Member, Query, Result, SchedulingStatus, Unit, UnitKey, UnitStatus,
};

fn about_member(repeat: Repeat, method: Method, uid: &str, rest: &[&str]) -> Result<Request> {
    Checks::default().typed(ErrorCode::InvalidMember).dotted_id("uid", uid).finish()?;
    Ok(Request::new(repeat, method, &[&["members", uid], rest].concat()))
}

fn about_group(repeat: Repeat, method: Method, key: &UnitKey, rest: &[&str]) -> Result<Request> {
    key.validate().map(|()| Request::new(repeat, method, &[&["groups", key.namespace(), key.name()], rest].concat()))
}

fn about_unit(repeat: Repeat, method: Method, key: &UnitKey, rest: &[&str]) -> Result<Request> {
    let text = key.validate().map(|()| key.to_string())?;
    let path: Vec<&str> = ["units"].into_iter().chain(text.split('/')).chain(rest.iter().copied()).collect();
    Ok(Request::new(repeat, method, &path))
}

/// Members, groups and their units.
impl Client {
    /// Stores a member. One that is not placed does not replace one that is.
    pub async fn add_member(&self, member: &Member) -> Result<Applied<Member>> {
        self.apply(Request::new(Once, Method::POST, &["members"]).json(member)).await
    }

    /// Removes the stored member that has `old`'s uid, and stores `new`.
    pub async fn update_member(&self, old: &Member, new: &Member) -> Result<Applied<Member>> {
        about_member(Once, Method::PUT, &old.uid, &[])?;
        self.apply(about_member(Once, Method::PUT, &new.uid, &[])?.query(&[("replaces", &old.uid)]).json(new)).await
    }

    /// Removes a member, and says whether there was one.
    pub async fn delete_member(&self, uid: &str) -> Result<bool> {
        self.remove(about_member(Once, Method::DELETE, uid, &[])?).await
    }

    /// Stores a member as assumed on the cell of its assumption, or renews that.
    pub async fn assume_member(&self, member: &Member) -> Result<Member> {
        self.call(about_member(Once, Method::POST, &member.uid, &["assume"])?.json(member)).await
    }

    /// Takes an assumption back.
    pub async fn forget_member(&self, uid: &str) -> Result<()> {
        self.call(about_member(Once, Method::POST, uid, &["forget"])?).await
    }

    /// One member.
    pub async fn get_member(&self, uid: &str) -> Result<Member> {
        self.call(about_member(Read, Method::GET, uid, &[])?).await
    }

    /// Sets a group.
    pub async fn add_group(&self, group: &Group) -> Result<Applied<Group>> {
        self.update_group(group, group).await
    }

    /// Sets a group, and in the same write deletes the group of `old`'s name, if that is another.
    pub async fn update_group(&self, old: &Group, new: &Group) -> Result<Applied<Group>> {
        let replaces = [("replaces", format!("{}/{}", old.namespace, old.name))];
        self.apply(about_group(Once, Method::PUT, &new.unit_key(), &[])?.query(&replaces).json(new)).await
    }

    /// Deletes a group, and says whether there was one.
    pub async fn delete_group(&self, namespace: &str, name: &str) -> Result<bool> {
        self.remove(about_group(Once, Method::DELETE, &UnitKey::group(namespace, name), &[])?).await
    }

    /// One group.
    pub async fn get_group(&self, namespace: &str, name: &str) -> Result<Group> {
        self.call(about_group(Read, Method::GET, &UnitKey::group(namespace, name), &[])?).await
    }

    /// Binds every member of the list or none.
    pub async fn bind_gang(&self, binding: &Binding) -> Result<Unit> {
        self.call(about_group(Once, Method::POST, &binding.unit_key(), &["bind"])?.json(binding)).await
    }

    /// Stores a unit's status.
    pub async fn set_unit_scheduling_status(&self, key: &UnitKey, status: SchedulingStatus) -> Result<Unit> {
        self.call(about_unit(Once, Method::PUT, key, &["status"])?.json(&json!({"status": status}))).await
    }

    /// A unit's status; `Unknown` if nothing is stored.
    pub async fn get_unit_scheduling_status(&self, key: &UnitKey) -> Result<SchedulingStatus> {
        Ok(self.get_unit_status(key).await?.unit.status)
    }

    /// A unit's status and placed members, from one revision.
    pub async fn get_unit_status(&self, key: &UnitKey) -> Result<UnitStatus> {
        self.call(about_unit(Read, Method::GET, key, &[])?).await
    }

    /// The units that have a group, a status or a member.
    pub async fn list_units(&self, query: &Query) -> Result<Listing<Unit>> {
        self.call(Request::get(&["units"]).query(query)).await
    }
}
