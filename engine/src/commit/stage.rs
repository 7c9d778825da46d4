//! The states of a command's life, and how each is left.
//!
//! ```text
//!              .--> Waiting -----.
//!              |--> Confirming --|
//! Deciding ----|--> Queued ------|--> Deciding again
//!    |         |      v          |
//!    |         '   Sending --> Returned
//!    v                v
//! Answered <----------'
//! ```

/// Where a command is. One whose caller has given up is dropped at whichever it has reached, unless it is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its rule runs on the newest snapshot.
    Deciding,
    /// It touches a key that this process is writing. It is decided again once the cache shows that write.
    Waiting,
    /// It writes nothing, so no guard can prove its answer. It is decided again after the read index.
    Confirming,
    /// It is encoded, and waits for a worker. It is returned to be coalesced, or if a command that it was coalesced with is given up.
    Queued,
    /// Its batch is on the wire. It is answered if that lands or fails for good, and otherwise returned.
    Sending,
    /// It is known not to have been applied. It is decided again once the cache shows what beat it.
    Returned,
    /// Its caller has the result.
    Answered,
}

/// What is known of the snapshot that a command is decided on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    /// It may lack writes that were acknowledged before the call.
    Unproven,
    /// It holds them all, so an answer needs no write to prove it.
    Current,
}

impl Stage {
    pub(super) fn may_become(self, next: Self) -> bool {
        use Stage::*;
        matches!(
            (self, next),
            (Deciding, Deciding | Waiting | Confirming | Queued | Answered)
                | (Waiting | Returned, Deciding)
                | (Confirming, Deciding | Answered)
                | (Queued, Sending | Returned)
                | (Sending, Returned | Answered)
        )
    }
}
