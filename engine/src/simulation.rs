//! Lets a test run whole stores on its own thread, with their randomness drawn from a seed.

use std::cell::RefCell;

thread_local! {
    static RANDOM: RefCell<Option<fastrand::Rng>> = const { RefCell::new(None) };
}

/// Ends the simulation when it is dropped.
#[must_use]
pub struct Simulating(());

/// From now on a store that this thread opens runs on the current `LocalSet`, and starts no thread.
pub fn begin(seed: u64) -> Simulating {
    fastrand::seed(seed);
    RANDOM.set(Some(fastrand::Rng::new()));
    Simulating(())
}

impl Drop for Simulating {
    fn drop(&mut self) {
        RANDOM.set(None);
    }
}

pub(crate) fn is_running() -> bool {
    RANDOM.with_borrow(Option::is_some)
}

pub(crate) fn draw() -> Option<u64> {
    RANDOM.with_borrow_mut(|random| Some(random.as_mut()?.u64(..)))
}
