//! Runs the simulation over many seeds.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::setting;
use crate::simulation::simulate;
use crate::tally::{Tally, in_full};

thread_local! {
    /// A store survives a panic in a rule or task, which must fail the seed all the same.
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

fn judge_seed(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let outcome = catch_unwind(|| simulate(seed));
    let (0, Ok((histories, faults))) = (PANICS.take(), outcome) else { return Err("something panicked".to_owned()) };
    tally.add("seeds", 1);
    tally.add("faults", faults);
    histories.iter().try_for_each(|history| tally.judge(&format!("seed-{seed}"), history))
}

#[test]
fn every_seed_keeps_the_guarantees() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.set(PANICS.get() + 1);
        report(panic);
    }));
    let first = setting("SEED").unwrap_or(0);
    let seeds = Mutex::new(first..first + setting("SEEDS").unwrap_or(if setting("SEED").is_some() { 1 } else { 20 }));
    let (total, failures) = (Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let take_turns = || {
        // The real cluster beside this cannot wait for a core.
        rustix::process::nice(15).unwrap();
        let mut tally = Tally::default();
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            if let Err(cause) = judge_seed(seed, &mut tally) {
                eprintln!("Seed {seed} failed. Replay it with: make simulate SEED={seed}\n{cause}\n");
                failures.lock().unwrap().push(seed);
            }
        }
        total.lock().unwrap().merge(tally);
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(take_turns);
        }
    });
    println!("\nThe simulation:\n{}", total.lock().unwrap());
    assert_eq!(*failures.lock().unwrap(), [0; 0], "these seeds failed");
}

#[test]
fn a_seed_replays_exactly() {
    let text = |seed| simulate(seed).0.iter().map(in_full).collect::<String>();
    let (first, again) = (text(1), std::thread::spawn(move || text(1)).join().unwrap());
    let parting = first.lines().zip(again.lines()).find(|(first, again)| first != again);
    assert!(first == again, "the runs part at {parting:?}. If RUSTFLAGS is set, it needs --cfg tokio_unstable");
    assert_ne!(first, text(2));
}
