//! Users' kinds as Rust types: their records, their indexes, and transactions over them and the built-in families.
//!
//! They are stored as objects, so every release lists, watches, applies and backs them up without knowing the types.

mod index;
mod merge;
mod resource;
mod transaction;
mod view;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use index::KindIndex;
pub use resource::{Kind, Metadata, Resource, key_of};
pub use transaction::Transaction;
pub use view::View;

/// Well under a lease's renewal interval, and long enough for every caller to notice.
const SLOW: Duration = Duration::from_millis(100);

/// Runs a user's code on the store's thread, where it holds up every call and lease renewal, and warns if it is slow.
pub fn timed<T>(what: impl Display, work: impl FnOnce() -> T) -> T {
    let (started, done) = (Instant::now(), work());
    if started.elapsed() > SLOW {
        tracing::warn!("{what} held up the store's thread for {:?}; it must not block", started.elapsed());
    }
    done
}
