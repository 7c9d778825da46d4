//! The durations and bounds that an embedder can tune.

use std::time::Duration;

use crate::check::{Checks, TTL_MS_MAX, Validate};
use crate::setters;

/// Declares a group of settings with their defaults, setters and bounds.
macro_rules! group {
    ($(#[$meta:meta])* $name:ident($type:ty, $bounds:expr, $cause:literal) {
        $($(#[$doc:meta])* $field:ident = $default:expr;)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $(#[doc(hidden)] pub $field: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $name {
            setters! { $($(#[$doc])* $field: $type => $field;)+ }
        }

        impl Validate for $name {
            fn check(&self, checks: &mut Checks) {
                $(checks.require($bounds.contains(&self.$field), stringify!($field), $cause);)+
            }
        }
    };
}

group! {
    /// The store's durations. Give every process of one store the same ones.
    Timing(Duration, Duration::from_millis(1)..=Duration::from_millis(TTL_MS_MAX), "must be 1 ms to 1 year") {
        /// How long opening tries to reach the backend; 5 seconds by default.
        open_timeout = Duration::from_secs(5);
        /// How long a read or write may wait for the backend; 10 seconds by default.
        call_timeout = Duration::from_secs(10);
        /// How long a heartbeat that names no time counts; 15 seconds by default.
        cell_ttl = Duration::from_secs(15);
        /// How long a stop request lasts; 60 seconds by default. It may last a tenth longer.
        stop_request_ttl = Duration::from_secs(60);
        /// How long a dead leader holds up convergence; 15 seconds by default.
        leader_ttl = Duration::from_secs(15);
        /// The time between the end of one full pass and the start of the next; 30 seconds by default.
        pass_interval = Duration::from_secs(30);
        /// The first wait of the crash back-off; 30 seconds by default.
        first_crash_wait = Duration::from_secs(30);
        /// An instance that ran longer than this starts its crash count again; 5 minutes by default.
        crash_reset_after = Duration::from_secs(5 * 60);
        /// How long an instance that was not placed may evacuate before it is retired; 10 minutes by default.
        evacuation_limit = Duration::from_secs(10 * 60);
        /// How long a record may be unclaimed before passes report it; 30 seconds by default.
        unclaimed_limit = Duration::from_secs(30);
        /// How long a cell may take to report a placed instance before that counts as a crash; 2 minutes by default.
        claim_limit = Duration::from_secs(2 * 60);
        /// How long a fleet's ended game server stays listed; 30 seconds by default.
        ended_server_ttl = Duration::from_secs(30);
        /// How long a game server may be on an absent cell before it fails; 1 hour by default.
        lost_server_limit = Duration::from_secs(60 * 60);
        /// How long a member stays assumed unless that is renewed; 5 minutes by default.
        assumption_ttl = Duration::from_secs(5 * 60);
        /// How long a large bind may be staged before convergence takes it for abandoned; 30 seconds by default.
        staging_limit = Duration::from_secs(30);
        /// How long an instance runs on after it has left its routes, if no router has named itself; 30 seconds by default.
        retire_delay = Duration::from_secs(30);
        /// How long a stop waits for a named router to fetch the change; 2 minutes by default.
        router_limit = Duration::from_secs(2 * 60);
        /// How often routers outside the store are asked for their weights, and put right; 10 seconds by default.
        verify_interval = Duration::from_secs(10);
        /// How much history compaction leaves; 10 minutes by default.
        history_retention = Duration::from_secs(10 * 60);
    }
}

group! {
    /// The store's bounds.
    Limits(usize, 1..=u32::MAX as usize >> 1, "must be 1 to 2147483647") {
        /// How many writing calls may be under way before more get `Overloaded`; 10,000 by default.
        calls_max = 10_000;
        /// How many writes convergence and bulk calls may have in flight, in all; 256 by default.
        background_writes_max = 256;
        /// How much memory the recent history that is kept for subscribers may take; 64 MiB by default.
        history_bytes_max = 64 * 1024 * 1024;
        /// How many subscribers may read the backend's history at once before more get `Lagged`; 32 by default.
        catch_ups_max = 32;
    }
}
