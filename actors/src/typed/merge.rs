//! Makes a caller's changes in the stored document, and leaves the rest as its writer had it.
//!
//! A type drops the fields that it does not know, and spells out defaults. Storing that form would lose a newer
//! program's fields, and would make the document differ from the manifest that it came from.

use serde_json::Value;

/// The fields by which an item of a list is recognised after it has changed.
const IDENTIFIERS: [&str; 4] = ["name", "id", "key", "type"];

/// `stored` with the differences between `read`, which is how the type saw it, and `new`.
pub(super) fn merge(stored: &Value, read: &Value, new: &Value) -> Value {
    match (stored, read, new) {
        _ if read == new => stored.clone(),
        (Value::Object(stored), Value::Object(read), Value::Object(new)) => {
            let mut merged = stored.clone();
            merged.retain(|name, _| new.contains_key(name) || !read.contains_key(name));
            for (name, value) in new.iter().filter(|(name, value)| read.get(*name) != Some(value)) {
                let sides = stored.get(name).zip(read.get(name));
                merged.insert(
                    name.clone(),
                    sides.map_or_else(|| value.clone(), |(stored, read)| merge(stored, read, value)),
                );
            }
            Value::Object(merged)
        }
        (Value::Array(stored), Value::Array(read), Value::Array(new)) if stored != read => {
            let merge_item = |(position, item): (usize, &Value)| {
                // Most items have not moved, which spares a long list a search for each.
                let mut pairs = stored.get(position).zip(read.get(position)).into_iter().chain(stored.iter().zip(read));
                let found = pairs
                    .find(|(_, read)| *read == item || identity(item).is_some_and(|id| identity(read) == Some(id)));
                found.map_or_else(|| item.clone(), |(stored, read)| merge(stored, read, item))
            };
            new.iter().enumerate().map(merge_item).collect()
        }
        _ => new.clone(),
    }
}

fn identity(item: &Value) -> Option<&Value> {
    IDENTIFIERS.iter().find_map(|field| item.get(field))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_has_changed_is_written() {
        let stored = json!({"newer": 1, "gone": 2, "list": [{"type": "a", "newer": 3}, {"x": 1, "newer": 4}, {"x": 2, "newer": 5}]});
        let read =
            json!({"default": "", "set": 0, "gone": 2, "list": [{"type": "a", "ok": false}, {"x": 1}, {"x": 2}]});
        let new = json!({"default": "", "set": 9, "list": [{"x": 2}, {"x": 7}, {"type": "a", "ok": true}]});
        let list = json!([{"x": 2, "newer": 5}, {"x": 7}, {"type": "a", "ok": true, "newer": 3}]);
        assert_eq!(merge(&stored, &read, &new), json!({"newer": 1, "set": 9, "list": list}));
    }

    fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
        let items = 0..random.u8(..4);
        match random.u8(..if depth == 0 { 1 } else { 3 }) {
            0 => json!(random.u8(..3)),
            1 => items.map(|_| any(random, depth - 1)).collect(),
            _ => items.map(|_| (["name", "a", "newer"][random.usize(..3)], any(random, depth - 1))).collect(),
        }
    }

    /// As a type would that knows every field but `newer`.
    fn read(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| *name != "newer")
                .map(|(name, value)| (name.as_str(), read(value)))
                .collect(),
            Value::Array(items) => items.iter().map(read).collect(),
            other => other.clone(),
        }
    }

    #[test]
    fn the_result_reads_as_the_new_value() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let (stored, new) = (any(random, 3), read(&any(random, 3)));
            assert_eq!(read(&merge(&stored, &read(&stored), &new)), new, "{stored}");
        }
    }
}
