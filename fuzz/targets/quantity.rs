//! Quantities and their sums print as text that reads back exactly, or are refused.

#![no_main]

use trimtab_schemas::quantity::{Quantity, nearest_double};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (first, second) = input.split_once(' ').unwrap_or((input, "0"));
    assert!(nearest_double(first).ok().is_none_or(|number| !number.is_nan()));
    if let (Ok(first), Ok(second)) = (first.parse::<Quantity>(), second.parse())
        && let Ok(sum) = first.plus(second)
        && let Ok(text) = sum.text()
    {
        assert_eq!(text.parse::<Quantity>().map(|read| read.nanos), Ok(sum.nanos), "{text}");
    }
});
