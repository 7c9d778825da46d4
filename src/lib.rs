//! The state core of an orchestrator.
//!
//! A [`Store`] holds what should run ([`DesiredLrp`], a long-running process) and what does
//! ([`ActualLrp`]), converges one to the other, and streams every change. Any number of processes
//! may embed it over one etcd cluster; with no etcd it runs on a local file.
//!
//! # Declare, and follow what happens
//!
//! ```
//! use trimtab::{DesiredLrp, EventKind, Store, StreamExt, WatchOptions, json};
//!
//! #[tokio::main]
//! async fn main() -> trimtab::Result<()> {
//!     let store = Store::builder().converge(true).open_in_memory().await?;
//!     let mut events = store.watch(WatchOptions::new()).await?;
//!
//!     let web = DesiredLrp::new("web", "linux").instances(3).action(json!({"run": {"path": "./web"}}));
//!     store.lrps().desire_lrp(&web).await?;
//!
//!     assert_eq!(events.next().await.unwrap()?.kind(), EventKind::DesiredCreated);
//!     assert_eq!(events.next().await.unwrap()?.kind(), EventKind::ActualCreated);
//!     store.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! # Place and run
//!
//! [`StoreBuilder::place`] turns the built-in planner on, and `trimtab cell` runs what it places. Your own
//! scheduler and cells can do the same: one claims unclaimed records, and the others report what they run.
//!
//! ```
//! # use trimtab::*;
//! # #[tokio::main]
//! # async fn main() -> Result<()> {
//! # let store = Store::builder().open_in_memory().await?;
//! # store.lrps().desire_lrp(&DesiredLrp::new("web", "linux").action(json!({}))).await?;
//! let lrps = store.lrps();
//! store.cells().heartbeat(&CellRegistration::new("ash", "linux").memory_mb(4096)).await?;
//!
//! let ours = Instance::new("web", 0, "k1", "ash");
//! lrps.report_actual_lrp_as_starting(&ours).await?;
//! lrps.report_actual_lrp_as_running(&ours, &RunReport::new("10.0.0.7")).await?;
//!
//! // An index has one holder. The loser is told who has it.
//! let refused = lrps.report_actual_lrp_as_starting(&Instance::new("web", 0, "k2", "birch")).await.unwrap_err();
//! assert_eq!(refused.code(), ErrorCode::Refused);
//! assert_eq!(refused.current().and_then(ActualLrp::holder), Some(ours));
//! # Ok(()) }
//! ```
//!
//! # List, then watch, and miss nothing
//!
//! ```
//! # use trimtab::*;
//! # #[tokio::main]
//! # async fn main() -> Result<()> {
//! # let store = Store::builder().open_in_memory().await?;
//! # let lrps = store.lrps();
//! # lrps.desire_lrp(&DesiredLrp::new("web", "linux").action(json!({}))).await?;
//! let listing = lrps.get_all_desired_lrps(&Query::all()).await?;
//! lrps.scale_lrp("web", 5).await?;
//!
//! let mut changes = lrps.watch_desired_lrp_changes(WatchOptions::new().after(listing.revision)).await?;
//! let event = changes.next().await.unwrap()?;
//! let Change::DesiredChanged { before, after, .. } = &event.change else { panic!("{event:?}") };
//! assert_eq!((before.instances, after.instances), (1, 5));
//! # Ok(()) }
//! ```
//!
//! # Your own kinds
//!
//! A type that implements [`Kind`] is stored beside the built-in records, through an [`Api`]. [`Store::transact`] writes
//! it together with processes and ports, and a [`Controller`] reconciles it with writes that are always fenced. Code
//! that takes a [`Connection`] works on a store and through a client alike.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `etcd` | yes | The etcd backend. Building it needs `protoc` |
//! | `lua` | yes | `LuaPool`, and interpreters' scripts. Building it needs a C++ compiler |
//! | `openshift` | yes | `Openshift`, the router for a cluster's Routes |
//! | `openshift-unversioned` | yes | The same router, for a program that chooses a version of `k8s-openapi` itself |
//! | `client` | yes | `Client`, for a daemon's HTTP API |
//! | `http` | yes | `server::serve`: the HTTP API, the live page and Agones's allocator; and `StoreBuilder::agones` |
//! | `cell` | yes | `cell::run`: runs instances as processes or containers, on Linux |
//! | `server` | yes | The `trimtab` binary, and all of the above but `etcd` and `openshift` |

#![forbid(unsafe_code)]

#[cfg(any(feature = "cell", feature = "http"))]
#[doc(hidden)]
pub mod agones;
mod backup;
mod builder;
#[cfg(feature = "cell")]
pub mod cell;
#[cfg(feature = "client")]
mod client;
mod connection;
#[cfg(any(feature = "client", feature = "http"))]
#[doc(hidden)]
pub mod crypto;
#[cfg(feature = "http")]
#[doc(hidden)]
pub mod describe;
mod families;
#[cfg(feature = "openshift-unversioned")]
mod openshift;
#[cfg(feature = "http")]
pub mod server;
mod store;
mod typed;

pub use backup::Export;
pub use builder::StoreBuilder;
#[cfg(feature = "client")]
pub use client::Client;
pub use connection::Connection;
pub use families::{game_server, lrp, object, ports, secret, task, traffic, unit};
#[doc(no_inline)]
pub use families::{game_server::*, lrp::*, object::*, ports::*, secret::*, task::*, traffic::*, unit::*};
#[doc(no_inline)]
pub use futures_util::{Stream, StreamExt};
#[cfg(feature = "openshift-unversioned")]
pub use openshift::Openshift;
#[doc(no_inline)]
pub use serde_json::{Value, json};
pub use store::Store;
pub use trimtab_actors::{Kind, Metadata, Resource, Transaction, View};
#[cfg(feature = "etcd")]
pub use trimtab_engine::backend::etcd::Etcd;
pub use trimtab_engine::{Clock, ManualClock, Watch};
#[cfg(feature = "lua")]
pub use trimtab_lua::{LuaPool, LuaSettings, ScriptCall};
pub use trimtab_schemas::backup::Backup;
pub use trimtab_schemas::{
    Applied, Census, Change, ControllerStatus, ConvergenceReport, Cursor, Effect, Epoch, Error, ErrorCode, Event,
    EventKind, FieldError, Labels, Limits, Listing, Precondition, Query, Result, RuleCounts, Selector, StateCounts,
    Status, Tag, Timestamp, Timing, Unreadable, WatchOptions,
};
pub use typed::{Api, BoxError, Controller, Requeue, ResourceEvent, ResourceWatch};

/// The manual's programs are compiled and run with the other examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/controllers.md")]
#[doc = include_str!("../docs/tutorial-controller.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/ports.md")]
#[doc = include_str!("../docs/game-servers.md")]
#[doc = include_str!("../docs/gangs.md")]
#[doc = include_str!("../docs/lua.md")]
#[doc = include_str!("../docs/objects.md")]
#[doc = include_str!("../docs/rollouts.md")]
struct Manual;
