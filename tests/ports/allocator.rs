//! The port allocator: its worked cases, and a plain model.

use std::collections::BTreeSet;

use trimtab::ErrorCode::{self, InvalidRange, InvalidRequest, PortInUse, RangeFull, ShapeMismatch};
use trimtab::{Allocator, MinMaxAllocator};

use crate::support::code;

/// From 4000 to `max`, with these ports in use.
fn pool(max: u16, used: &[u16]) -> MinMaxAllocator {
    let pool = MinMaxAllocator::new(4000, max).unwrap();
    pool.set_used("others", "o1", used).unwrap();
    pool
}

#[test]
fn cases_01_and_02_holders_share_ports_until_the_last_leaves() {
    let pool = pool(4009, &[]);
    assert_eq!(pool.allocate("red", "r1", 2, false), Ok(vec![4000, 4001]));
    assert_eq!(pool.allocate("red", "r2", 2, false), Ok(vec![4000, 4001]));
    assert_eq!(pool.allocate("blue", "b1", 1, false), Ok(vec![4002]));

    pool.release("red", "r1", &[4000, 4001]).unwrap();
    assert_eq!(pool.allocate("teal", "t1", 1, false), Ok(vec![4003]));
    pool.release("red", "r2", &[4000, 4001]).unwrap();
    assert_eq!(pool.allocate("gold", "g1", 1, false), Ok(vec![4000]));
}

#[test]
fn case_03_loose_ports_step_over_used_ones() {
    assert_eq!(pool(4009, &[4001]).allocate("red", "r1", 3, false), Ok(vec![4000, 4002, 4003]));
}

#[test]
fn case_04_a_run_may_end_at_the_top_of_the_range() {
    assert_eq!(pool(4004, &[4001]).allocate("red", "r1", 3, true), Ok(vec![4002, 4003, 4004]));
}

#[test]
fn case_05_free_ports_with_no_run_are_a_full_range() {
    let pool = pool(4004, &[4001, 4003, 4004]);
    let full = pool.allocate("red", "r1", 2, true).unwrap_err();
    assert_eq!((full.code(), full.to_string(), pool.free()), (RangeFull, "range full".to_owned(), 2));
}

#[test]
fn case_06_a_request_that_does_not_fit_holds_nothing() {
    let pool = pool(4009, &[]);
    assert_eq!(code(pool.allocate("red", "r1", 11, false)), RangeFull);
    assert_eq!(pool.allocate("red", "r1", 10, false), Ok((4000..=4009).collect()));
}

#[test]
fn case_07_a_repeated_release_frees_nobody_elses_port() {
    let pool = pool(4009, &[]);
    pool.allocate("red", "r1", 1, false).unwrap();
    pool.release("red", "r1", &[4000]).unwrap();
    assert_eq!(pool.allocate("blue", "b1", 1, false), Ok(vec![4000]));
    pool.release("red", "r1", &[4000]).unwrap();
    assert_eq!(pool.allocate("teal", "t1", 1, false), Ok(vec![4001]));
}

#[test]
fn case_08_ports_outside_the_range_use_none_of_it() {
    assert_eq!(pool(4009, &[80, 443]).allocate("red", "r1", 10, false), Ok((4000..=4009).collect()));
}

#[test]
fn case_09_a_mismatched_request_makes_no_holder() {
    let pool = pool(4009, &[]);
    pool.allocate("red", "r1", 2, false).unwrap();
    assert_eq!(code(pool.allocate("red", "r9", 3, false)), ShapeMismatch);
    pool.release("red", "r1", &[]).unwrap();
    assert_eq!(pool.free(), 10);
}

#[test]
fn bad_input_is_a_typed_error_and_holds_nothing() {
    assert_eq!([code(MinMaxAllocator::new(0, 9)), code(MinMaxAllocator::new(9, 8))], [InvalidRange; 2]);
    let pool = pool(4009, &[]);
    let refusals = [
        code(pool.allocate("a", "a", 0, false)),
        code(pool.allocate("", "a", 1, false)),
        code(pool.set_used("a", "a", &[4000, 0])),
    ];
    assert_eq!(refusals, [InvalidRequest; 3]);
    assert_eq!((code(pool.allocate("a", "a", usize::MAX, true)), pool.free()), (RangeFull, 10));
}

#[test]
fn threads_that_share_a_pool_never_get_the_same_port() {
    let pool = pool(4399, &[]);
    let take = |thread: usize| {
        (0..50)
            .flat_map(|number| pool.allocate(&format!("{thread}-{number}"), "h", 2, true).unwrap())
            .collect::<Vec<_>>()
    };
    let all: BTreeSet<u16> = std::thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|thread| scope.spawn(move || take(thread)))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!((all.len(), pool.free()), (400, 0));
}

/// The range ends at the highest port, where arithmetic would overflow.
const RANGE: std::ops::RangeInclusive<u16> = 65_524..=65_535;

/// Nothing but a set of (owner, holder, port), searched by brute force.
#[derive(Default)]
struct Model(BTreeSet<(u8, u8, u16)>);

impl Model {
    fn ports(&self, whose: impl Fn(u8) -> bool) -> Vec<u16> {
        self.0.iter().filter(|held| whose(held.0)).map(|held| held.2).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn free(&self) -> Vec<u16> {
        RANGE.filter(|port| !self.ports(|_| true).contains(port)).collect()
    }

    fn hold(&mut self, owner: u8, holder: u8, ports: Vec<u16>) -> Vec<u16> {
        self.0.extend(ports.iter().map(|&port| (owner, holder, port)));
        ports
    }

    fn allocate(&mut self, owner: u8, holder: u8, count: usize, contiguous: bool) -> Result<Vec<u16>, ErrorCode> {
        let fits = |ports: &[u16]| {
            ports.len() == count && (!contiguous || usize::from(ports[count - 1] - ports[0]) == count - 1)
        };
        let ports = match self.ports(|other| other == owner) {
            own if own.is_empty() => self.free().windows(count).find(|ports| fits(ports)).ok_or(RangeFull)?.to_vec(),
            own => Some(own).filter(|own| fits(own)).ok_or(ShapeMismatch)?,
        };
        Ok(self.hold(owner, holder, ports))
    }

    fn set_used(&mut self, owner: u8, holder: u8, ports: BTreeSet<u16>) -> Result<(), ErrorCode> {
        let (ports, own) = (Vec::from_iter(ports), self.ports(|other| other == owner));
        if !ports.is_empty() && !own.is_empty() && own != ports {
            return Err(ShapeMismatch);
        }
        if self.ports(|other| other != owner).iter().any(|port| ports.contains(port)) {
            return Err(PortInUse);
        }
        self.hold(owner, holder, ports);
        Ok(())
    }
}

#[test]
fn the_allocator_agrees_with_a_plain_set() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (pool, mut model) = (MinMaxAllocator::new(*RANGE.start(), *RANGE.end()).unwrap(), Model::default());
        for step in 0..100 {
            let (owner, holder, count, contiguous) =
                (random.u8(..7), random.u8(..2), random.usize(1..5), random.bool());
            let (ref_id, id, at) = (owner.to_string(), holder.to_string(), format!("seed {seed}, step {step}"));
            let listed: Vec<u16> = (1..count).map(|_| random.u16(RANGE.start() - 2..=*RANGE.end())).collect();
            match random.u8(..5) {
                0 | 1 => {
                    let got = pool.allocate(&ref_id, &id, count, contiguous).map_err(|error| error.code());
                    assert_eq!(got, model.allocate(owner, holder, count, contiguous), "{at}");
                }
                2 => {
                    let got = pool.set_used(&ref_id, &id, &listed).map_err(|error| error.code());
                    assert_eq!(got, model.set_used(owner, holder, listed.into_iter().collect()), "{at}");
                }
                _ => {
                    pool.release(&ref_id, &id, &listed).unwrap();
                    model.0.retain(|held| (held.0, held.1) != (owner, holder));
                }
            }
            assert_eq!(pool.free(), model.free().len(), "{at}");
        }
    }
}
