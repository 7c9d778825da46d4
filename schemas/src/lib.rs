//! Trimtab's records, ids, validation, events and errors. Nothing here does I/O, but for reading a backup.
//!
//! This crate is internal and has no stable interface: depend on `trimtab`.

mod actual;
pub mod backup;
mod cell;
mod census;
pub mod check;
pub mod cursor;
mod desired;
mod domain;
mod ending;
mod error;
pub mod event;
mod game_server;
mod home;
pub mod input;
mod instance_report;
#[macro_use]
mod kinds;
mod labels;
mod listing;
mod logs;
mod manifest;
mod object;
mod ports;
#[doc(hidden)]
pub mod quantity;
mod report;
mod resource;
mod running;
mod secret;
mod selector;
mod settings;
mod status;
mod stop;
pub mod stored;
mod tag;
mod task;
pub mod template;
pub mod text;
mod time;
mod traffic;
mod unit;
pub mod words;

pub use actual::{
    ActualLrp, ActualState, Evacuation, Instance, LeaveCause, Presence, RunReport, UNHEALTHY, Unrouting, cut_reason,
};
pub use cell::{Capability, Cell, CellRegistration, DRAINING_TAINT, Taint};
pub use census::Census;
pub use cursor::Cursor;
pub use desired::{
    Applied, Autoscale, AutoscaleStatus, BufferPolicy, ChainEntry, DEFAULT_DOMAIN, Demand, DesiredLrp, Effect,
    FleetMember, FleetStatus, LogConfig, PortMapping, Portion, ProcessCounts, ProcessVersion, RestartPolicy,
    RoomPolicy, Scaling, ScheduledPolicy, UpdatePhase, UpdatePolicy, UpdateStatus, WebhookAnswer, WebhookPolicy,
    validate_change,
};
pub use domain::{Domain, whole_millis};
pub use ending::{EndCause, Ending, InstanceEnd, Retry};
pub use error::{Error, ErrorCode, FieldError, Result};
pub use event::{Event, WatchOptions};
pub use game_server::*;
pub use home::Home;
pub use instance_report::{InstancePhase, InstanceReport, ReportReceipt, SdkAction, SdkCall};
pub use kinds::*;
pub use labels::Labels;
pub use listing::{Listing, Query, Unreadable};
#[doc(hidden)]
pub use listing::{Pieces, Progress};
pub use logs::{LogBatch, LogLine, LogPosition, LogQuery, LogRequest};
pub use manifest::Preview;
pub use object::*;
pub use ports::{DEFAULT_RANGE, HeldPort, PortHolding, PortPool, PortRange};
pub use report::{ConvergenceReport, RuleCounts, SlotId, StateCounts};
pub use resource::{Described, Descriptor, Tagged};
pub use running::{Gang, Liveness, PortName, Readiness, ScaledBy, ServerTemplate, Strategy};
pub use secret::Secret;
pub use selector::Selector;
pub use settings::{Limits, Timing};
pub use status::{ControllerStatus, Status};
pub use stop::StopRequest;
pub use tag::{Epoch, Precondition, Tag, Versioned};
pub use task::{Schedule, Task, TaskAttempt, TaskStart, TaskState};
pub use time::{Timestamp, parse_duration};
pub use traffic::*;
pub use unit::*;

/// Lets serde leave out a field that holds its default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares an enum without data whose variants have one spelling in JSON, in a query and on a terminal.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            #[doc(hidden)]
            pub const NAMES: &[&str] = &[$($text),+];

            /// The name used in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err($crate::Error::new(
                        $crate::ErrorCode::Invalid,
                        format!("{} is not one of {}", $crate::check::quoted(text), Self::NAMES.join(", ")),
                    )),
                }
            }
        }
    };
}
use named_enum;

/// Gives a type with `Display` and `FromStr` the same text form in JSON.
macro_rules! serde_as_text {
    ($name:ident, $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}
use serde_as_text;

/// Declares builder methods that each replace one field.
#[macro_export]
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty => $value:expr;)+) => {
        $(
            $(#[$doc])*
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $value;
                self
            }
        )+
    };
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
