//! Carries a newer release's fields through a rewrite, so that two releases can share a cluster.

use serde_json::Value;

/// Copies into `new` what `original` has and `known`, our reading of it, lacks.
///
/// An item of a list is followed by its tag's epoch if it has one, and otherwise only while it is unchanged.
pub fn carry(original: &Value, known: &Value, new: &mut Value) {
    match (original, known, new) {
        (Value::Object(original), Value::Object(known), Value::Object(new)) => {
            for (name, value) in original {
                match (known.get(name), new.get_mut(name)) {
                    (Some(known), Some(new)) => carry(value, known, new),
                    (None, None) => drop(new.insert(name.clone(), value.clone())),
                    _ => {}
                }
            }
        }
        (Value::Array(original), Value::Array(known), Value::Array(new)) if original != known => {
            for item in new {
                let epoch = item.pointer("/tag/epoch");
                let same = |old: &Value| if epoch.is_some() { old.pointer("/tag/epoch") == epoch } else { old == item };
                if let Some((original, known)) = original.iter().zip(known).find(|(_, known)| same(known)) {
                    carry(original, known, item);
                }
            }
        }
        _ => {}
    }
}
