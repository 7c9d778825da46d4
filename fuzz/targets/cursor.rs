//! A cursor that is accepted prints as text that gives the same cursor.

#![no_main]

use trimtab_schemas::Cursor;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert!(cursor.position.last_whole_revision() <= cursor.position.revision);
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }
});
