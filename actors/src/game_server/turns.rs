//! Lets a process that keeps losing races for one server, or for a guard key, have its turn.
//!
//! A busy process sends its next write as soon as it sees its last, so one that is further from the backend would always
//! arrive late. That one rewrites its namespace's turn key, and the others then hold their new requests back for a moment.

use std::collections::HashMap;
use std::future::pending;
use std::time::Duration;

use parking_lot::Mutex;
use trimtab_engine::time::Timeout;
use trimtab_engine::{Core, Tx};
use trimtab_schemas::stored::{GuardValue, Key};
use trimtab_schemas::{Result, Timestamp};

use super::{ServerFamily, Writes};

pub(super) const SCOPE: &str = "turn";
const LENGTH: Duration = Duration::from_millis(40);

#[derive(Default)]
struct Turn {
    /// The revision of the turn key that this process last saw.
    seen: u64,
    /// Until then it is this process's turn, or else another's.
    until: Timestamp,
    is_ours: bool,
}

/// By namespace.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Turn>>);

fn key_of(namespace: &str) -> Key {
    Key::Guard(SCOPE.into(), namespace.into())
}

impl Turns {
    fn is_anothers(&self, namespace: &str, revision: u64, now: Timestamp) -> bool {
        let mut turns = self.0.lock();
        let turn = turns.entry(namespace.to_owned()).or_default();
        if std::mem::replace(&mut turn.seen, revision) != revision && now >= turn.until {
            (turn.until, turn.is_ours) = (now.plus(LENGTH), false);
        }
        now < turn.until && !turn.is_ours
    }

    /// Waits if it is another process's turn.
    pub(super) async fn give_way(&self, core: &Core, namespace: &str) {
        let revision = core.cache.latest().revision_of(&key_of(namespace));
        if revision > 0 && self.is_anothers(namespace, revision, core.settings.clock.now()) {
            Timeout::new(LENGTH).run(pending::<()>()).await;
        }
    }

    /// Asks the others to give way, unless this process has just done so.
    pub(super) async fn ask(&self, core: &Core, namespace: &str) -> Result<()> {
        let (now, key) = (core.settings.clock.now(), key_of(namespace));
        {
            let mut turns = self.0.lock();
            let turn = turns.entry(namespace.to_owned()).or_default();
            if turn.is_ours && now < turn.until {
                return Ok(());
            }
            (turn.until, turn.is_ours) = (now.plus(2 * LENGTH), true);
        }
        let rewrite = move |tx: &mut Tx<'_>| {
            tx.put(key.clone(), GuardValue {});
            Ok(())
        };
        core.decide::<ServerFamily, _>(rewrite).await
    }
}
