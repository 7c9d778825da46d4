//! The calls that every described kind has.

use hyper::Method;
use trimtab_schemas::{Described, Manifest, Preview};

use super::Client;
use super::transport::Repeat::{self, Once, Read};
use super::transport::Request;
use crate::{
    Applied, DesiredLrp, Domain, GameServer, Group, Listing, Member, PortRange, Precondition, Query, Result, Rollout,
    Route, Secret, Task,
};

/// A request about one record, or about what lies below its path.
pub(super) fn about<T: Described>(repeat: Repeat, method: Method, ids: &[&str], rest: &[&str]) -> Result<Request> {
    T::IS.check(ids).map(|()| Request::new(repeat, method, &[&[T::IS.plural], ids, rest].concat()))
}

/// For the `trimtab` binary. Not a stable interface.
#[doc(hidden)]
impl Client {
    pub async fn list_records<T: Described>(&self, query: &Query) -> Result<Listing<T>> {
        self.call(Request::get(&[T::IS.plural]).query(query)).await
    }

    pub async fn get_record<T: Described>(&self, ids: &[&str]) -> Result<T> {
        self.call(about::<T>(Read, Method::GET, ids, &[])?).await
    }

    pub async fn put_record<T: Described>(&self, record: &T, precondition: Precondition) -> Result<Applied<T>> {
        record.validate()?;
        let request = about::<T>(Once, Method::PUT, &record.ids(), &[])?;
        self.apply(request.json(&record.as_given()).only_if(precondition)).await
    }

    pub async fn delete_record<T: Described>(&self, ids: &[&str], precondition: Precondition) -> Result<bool> {
        self.remove(about::<T>(Once, Method::DELETE, ids, &[])?.only_if(precondition)).await
    }

    pub async fn dry_run(&self, documents: &[&Manifest]) -> Result<Vec<Preview>> {
        self.call(Request::new(Read, Method::POST, &["dry-run"]).json(documents)).await
    }
}

/// Gives those calls each kind's names for them.
macro_rules! named {
    (@doc $name:ident) => {
        concat!("See [`Connection::", stringify!($name), "`](crate::Connection::", stringify!($name), ").")
    };
    (@list $type:ident $ids:tt $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, query: &Query) -> Result<Listing<$type>> {
            self.list_records(query).await
        }
    };
    (@get $type:ident ($($id:ident),+) $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, $($id: &str),+) -> Result<$type> {
            self.get_record(&[$($id),+]).await
        }
    };
    (@put $type:ident $ids:tt $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, record: &$type) -> Result<Applied<$type>> {
            self.put_record(record, Precondition::None).await
        }
    };
    (@put_if $type:ident $ids:tt $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, record: &$type, precondition: Precondition) -> Result<Applied<$type>> {
            self.put_record(record, precondition).await
        }
    };
    (@delete $type:ident ($($id:ident),+) $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, $($id: &str),+) -> Result<bool> {
            self.delete_record::<$type>(&[$($id),+], Precondition::None).await
        }
    };
    (@delete_if $type:ident ($($id:ident),+) $name:ident) => {
        #[doc = named!(@doc $name)]
        pub async fn $name(&self, $($id: &str,)+ precondition: Precondition) -> Result<bool> {
            self.delete_record::<$type>(&[$($id),+], precondition).await
        }
    };
    ($($type:ident $ids:tt: $($call:ident = $name:ident),+;)+) => {
        /// Listing, reading, writing and deleting the built-in kinds.
        impl Client {
            $($(named!(@$call $type $ids $name);)+)+
        }
    };
}

named! {
    DesiredLrp(process_guid): list = get_all_desired_lrps, get = get_desired_lrp, put = desire_lrp, put_if = desire_lrp_if,
        delete = remove_desired_lrp, delete_if = remove_desired_lrp_if;
    Domain(name): list = list_domains, delete = delete_domain;
    GameServer(namespace, name): list = list_game_servers, get = get_game_server, put = put_game_server,
        put_if = put_game_server_if, delete = delete_game_server, delete_if = delete_game_server_if;
    Group(namespace, name): list = list_groups;
    Member(uid): list = list_members;
    PortRange(name): list = list_port_ranges, get = get_port_range, put = put_port_range, delete = delete_port_range;
    Rollout(namespace, name): list = list_rollouts, get = get_rollout, put = put_rollout, put_if = put_rollout_if,
        delete = delete_rollout, delete_if = delete_rollout_if;
    Route(namespace, name): list = list_routes, get = get_route, put = put_route, put_if = put_route_if,
        delete = delete_route, delete_if = delete_route_if;
    Secret(name): list = list_secrets, get = get_secret, put = put_secret, put_if = put_secret_if, delete = delete_secret,
        delete_if = delete_secret_if;
    Task(task_guid): list = list_tasks, get = get_task, put = put_task, put_if = put_task_if, delete = delete_task,
        delete_if = delete_task_if;
}
