//! One checker for each guarantee, under its name. They read a history, and never a store.

mod atomic;
mod calls;
mod convergent;
mod exclusive;
mod fenced;
mod gapless;
pub mod graceful;
mod linearizable;
mod wrong;

pub use convergent::unsettled;

use crate::history::History;
use crate::replay::Replay;

/// The first thing found wrong.
pub type Verdict = Result<(), String>;
type Checker = fn(&Replay) -> Verdict;
/// A name, its promise and its checker.
type Guarantee<H> = (&'static str, &'static str, fn(&H) -> Verdict);

const GUARANTEES: [(&str, &str, Checker); 11] = [
    ("durable", "an acknowledged write survives", calls::durable),
    ("linearizable", "every call acts on current state", linearizable::linearizable),
    ("atomic", "a command lands whole or not at all", atomic::atomic),
    ("honest", "a refused write is not applied, and none is applied twice", calls::honest),
    ("gapless", "subscribers see every event once, or are told of the loss", gapless::gapless),
    ("exclusive", "nothing has two holders", exclusive::exclusive),
    ("fenced", "a deposed leader writes nothing", fenced::fenced),
    ("convergent", "actual reaches desired, and then nothing is written", convergent::convergent),
    ("graceful", graceful::PROMISE, graceful::graceful),
    ("bounded", "calls and pages keep their limits", calls::bounded),
    ("available", "with one member down, no call fails after fail-over", calls::available),
];

/// Each broken guarantee, like `fenced (a deposed leader writes nothing): at revision 7 ...`.
pub fn objections<H>(history: &H, guarantees: &[Guarantee<H>]) -> Vec<String> {
    let broken =
        guarantees.iter().filter_map(|(name, promise, checker)| Some((name, promise, checker(history).err()?)));
    broken.map(|(name, promise, evidence)| format!("{name} ({promise}): {evidence}")).collect()
}

pub fn judge(history: &History) -> Vec<String> {
    objections(&Replay::of(history), &GUARANTEES.map(|(name, promise, checker)| (name, promise, checker as _)))
}
