//! Every text is exactly one key, and whatever is stored under it reads as a record or as unreadable.

#![no_main]

use trimtab_schemas::stored::{Key, decode};
use trimtab_schemas::{ObjectKey, UnitKey};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, value) = input.split_once(' ').unwrap_or((input, ""));
    let key = Key::parse(text);
    assert_eq!(key.to_string(), text);
    decode(&key, value.as_bytes()).held_ports();

    if let Ok(unit) = text.parse::<UnitKey>() {
        assert_eq!(unit.to_string().parse().as_ref(), Ok(&unit));
        assert_eq!(UnitKey::of_stored(&Key::parse(&unit.stored().to_string())), Some(unit));
    }
    if let Ok(object) = text.parse::<ObjectKey>() {
        assert_eq!(Key::parse(&object.stored().to_string()), object.stored());
        assert_eq!(object.to_string().parse(), Ok(object));
    }
});
