//! Values are JSON: `{"format": 1, "record": {...}}`.

use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Key, Record, Sound, Stored, unknown_fields};
use crate::check::{Checks, cut};

/// Rises only for a change that older releases would misread. New fields do not raise it.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

/// A stored value, read.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    /// What this release understands of it.
    pub record: Record,
    /// The whole value, kept only if it has fields that this release does not know, or is unreadable and may hold ports.
    pub(super) original: Option<Arc<Value>>,
}

impl Decoded {
    /// Whether the value has fields that this release does not know.
    pub fn has_unknown_fields(&self) -> bool {
        self.original.is_some()
    }
}

impl From<Record> for Decoded {
    fn from(record: Record) -> Self {
        Self { record, original: None }
    }
}

/// The format of a value, if it is one that this release cannot read.
pub fn foreign_format(bytes: &[u8]) -> Option<u32> {
    let envelope: Envelope<Option<IgnoredAny>> = serde_json::from_slice(bytes).ok()?;
    (envelope.format != FORMAT).then_some(envelope.format)
}

/// Reads the value of `key`. Whatever the bytes, the result is a sound record or `Record::Unreadable`.
pub fn decode(key: &Key, bytes: &[u8]) -> Decoded {
    let read = match key.collection().filter(|collection| key.is_in(*collection)) {
        Some(collection) => (collection.row().read)(key, bytes),
        None => Err("the key is malformed".to_owned()),
    };
    read.unwrap_or_else(|cause| {
        let original =
            matches!(key, Key::Slot(..) | Key::Server(..)).then(|| serde_json::from_slice(bytes).ok()).flatten();
        Decoded { record: Record::Unreadable(Arc::new(cut(&cause, 512).to_owned())), original }
    })
}

pub(crate) fn read<T: Stored + Sound + DeserializeOwned>(key: &Key, bytes: &[u8]) -> Result<Decoded, String> {
    let mut has_unknown = false;
    let text = std::str::from_utf8(bytes).map_err(|error| error.to_string())?;
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_ignored::deserialize::<_, _, Envelope<T>>(&mut json, |_| has_unknown = true);
    let record = match parsed.and_then(|envelope| json.end().map(|()| envelope)) {
        Ok(Envelope { format: FORMAT, record }) => record,
        other => {
            return Err(match foreign_format(bytes) {
                Some(format) => format!("it has format {format}, and this release reads format {FORMAT}"),
                None => other.err().map(|error| error.to_string()).unwrap_or_default(),
            });
        }
    };
    let mut checks = Checks::default();
    record.check_stored(&mut checks);
    if !record.belongs_under(key) {
        return Err("the record belongs under another key".to_owned());
    }
    checks.finish().map_err(|error| error.to_string())?;
    let original = has_unknown.then(|| serde_json::from_str(text)).transpose().map_err(|error| error.to_string())?;
    Ok(Decoded { record: record.into_record(), original: original.map(Arc::new) })
}

/// Reads a value again that [`read`] has passed.
pub(super) fn trusted<T: Stored + DeserializeOwned>(bytes: &[u8]) -> Option<Record> {
    let envelope: Envelope<T> = serde_json::from_str(std::str::from_utf8(bytes).ok()?).ok()?;
    Some(envelope.record.into_record())
}

/// Writes `record`, keeping the fields of the value it `replaces` that this release does not know.
pub fn encode(record: &Record, replaces: Option<&Decoded>) -> Vec<u8> {
    const PLAIN_DATA: &str = "records have only text keys, so they always encode";
    let envelope = Envelope { format: FORMAT, record };
    let mut bytes = Vec::with_capacity(512);
    match replaces {
        Some(Decoded { record: old, original: Some(original) }) if !matches!(old, Record::Unreadable(_)) => {
            let known = serde_json::to_value(Envelope { format: FORMAT, record: old }).expect(PLAIN_DATA);
            let mut new = serde_json::to_value(envelope).expect(PLAIN_DATA);
            unknown_fields::carry(original, &known, &mut new);
            serde_json::to_writer(&mut bytes, &new)
        }
        _ => serde_json::to_writer(&mut bytes, &envelope),
    }
    .expect(PLAIN_DATA);
    bytes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::stored::Slot;

    fn actual(epoch: u8, presence: &str) -> Value {
        json!({
            "process_guid": "web", "index": 0, "domain": "eu", "state": "claimed", "since": 1, "presence": presence,
            "presence_since": 1, "instance_guid": format!("k{epoch}"), "cell_id": "ash", "crash_count": 0,
            "stopping": false, "tag": {"epoch": format!("{epoch:016}"), "counter": 0},
        })
    }

    fn read_slot(value: &Value) -> Decoded {
        decode(&Key::Slot("web".into(), 0), value.to_string().as_bytes())
    }

    fn cause(decoded: Decoded) -> String {
        let Record::Unreadable(cause) = decoded.record else { panic!("readable: {decoded:?}") };
        cause.to_string()
    }

    #[test]
    fn a_rewrite_keeps_unknown_fields_with_the_record_that_had_them() {
        let (mut first, mut second) = (actual(1, "ordinary"), actual(2, "suspect"));
        first["gpu"] = json!(1);
        second["gpu"] = json!(2);
        let stored = read_slot(&json!({"format": 1, "by": "v9", "record": {"records": [first, second], "hint": [1]}}));

        let mut kept = (*Slot::from_record(&stored.record).unwrap().records[1]).clone();
        kept.stopping = true;
        let rewritten = encode(&Slot { records: vec![Arc::new(kept)] }.into_record(), Some(&stored));

        second["stopping"] = json!(true);
        let expected = json!({"format": 1, "by": "v9", "record": {"records": [second], "hint": [1]}});
        assert_eq!(serde_json::from_slice::<Value>(&rewritten).unwrap(), expected);
    }

    #[test]
    fn unsound_values_are_unreadable_and_say_why() {
        let slot = |records: Value| read_slot(&json!({"format": 1, "record": {"records": records}}));
        let mut elsewhere = actual(1, "ordinary");
        elsewhere["index"] = json!(7);
        assert_eq!(cause(slot(json!([elsewhere]))), "the record belongs under another key");
        assert_eq!(
            cause(slot(json!([actual(1, "ordinary"), actual(2, "ordinary")]))),
            "records: must be one of each presence, in order"
        );
        assert_eq!(cause(read_slot(&json!({"format": 2}))), "it has format 2, and this release reads format 1");
        assert!(cause(decode(&Key::Identity, b"\xff")).contains("utf-8"));
    }
}
