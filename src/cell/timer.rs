//! Time-outs that do not blame an instance for our own delay.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const SLICE_MAX: Duration = Duration::from_secs(5);
/// A sleep that ends this late was no sleep: this process, or its machine, was paused or starved.
const LATENESS_MAX: Duration = Duration::from_millis(250);
/// What arrived during a pause that ended just before the deadline is read in this last slice.
const LAST_SLICE: Duration = Duration::from_millis(100);

/// Waits until this process has been able to run for `time`.
pub(super) async fn awake_for(time: Duration) {
    awake_in_slices(time, SLICE_MAX).await;
}

/// The same in longer slices, if `slice_max` is above the usual one. A pause within one slice goes unnoticed.
pub(super) async fn awake_in_slices(time: Duration, slice_max: Duration) {
    let (mut left, slice_max) = (time, slice_max.max(SLICE_MAX));
    while !left.is_zero() {
        let slice = if left > LAST_SLICE { (left - LAST_SLICE).min(slice_max) } else { left };
        let started = Instant::now();
        sleep(slice).await;
        if started.elapsed() <= slice + LATENESS_MAX {
            left -= slice;
        }
    }
}
