//! A selector that is accepted survives being printed, as a client does to send it.

#![no_main]

use trimtab_schemas::{Labels, Selector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        assert!(selector.required_values().next().is_none() || !selector.matches(&Labels::new()));
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
});
