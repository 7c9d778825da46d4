//! Numbers as people type them: in quotes, or with a unit where the field's name ends in one.

use trimtab_schemas::parse_duration;
use trimtab_schemas::quantity::{NANOS_PER_UNIT, Quantity};

const MEBIBYTE: u128 = 1 << 20;

/// The whole number that `text` stands for in the field `name`.
pub(super) fn number(name: &str, text: &str) -> Option<serde_json::Number> {
    let text = text.trim();
    let with_unit = || match name.rsplit('_').next()? {
        "mb" => megabytes(text),
        "ms" => milliseconds(text),
        "millis" => text.strip_suffix('m')?.parse().ok(),
        _ => None,
    };
    let plain = text.strip_suffix(".0").unwrap_or(text);
    plain.parse::<u64>().ok().or_else(with_unit).map(Into::into).or_else(|| plain.parse::<i64>().ok().map(Into::into))
}

/// What else the field `name` takes, for the end of an error.
pub(super) fn hint(name: &str) -> Option<&'static str> {
    match name.rsplit('_').next()? {
        "mb" => Some("; a size such as 512Mi or 2Gi works too"),
        "ms" => Some("; a time such as 500ms, 30s or 5m works too"),
        "millis" => Some("; half a core is 500, or 500m"),
        "tls" => Some("; write one such as {termination: edge}"),
        _ => None,
    }
}

/// A megabyte is 2^20 bytes, as it is to Docker and Nomad, so `512M`, `512MB` and `512Mi` are all 512. It rounds up.
fn megabytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit = unit.to_ascii_uppercase();
    let prefix = ["IB", "I", "B"].into_iter().find_map(|end| unit.strip_suffix(end)).unwrap_or(&unit);
    let size: Quantity = format!("{}{prefix}i", number.trim_end()).parse().ok()?;
    u128::try_from(size.nanos).ok()?.div_ceil(MEBIBYTE * NANOS_PER_UNIT.unsigned_abs()).try_into().ok()
}

/// The parser would take `5M` for five months.
fn milliseconds(text: &str) -> Option<u64> {
    let time = parse_duration(text).ok().filter(|time| !text.contains('M') && time.subsec_nanos() % 1_000_000 == 0)?;
    time.as_millis().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_counts_only_in_a_field_of_its_sort() {
        let read = |name, text| number(name, text).and_then(|number| number.as_i64());
        for text in ["512", " 512 ", "512.0", "512Mi", "512MiB", "512 MB", "512M", "512m", "0.5Gi", "0.5g", "524288Ki"]
        {
            assert_eq!(read("memory_mb", text), Some(512), "{text}");
        }
        for text in ["90000", "90s", "1m30s", "1m 30s", "1.5m", "90000ms"] {
            assert_eq!(read("timeout_ms", text), Some(90_000), "{text}");
        }
        assert_eq!([read("disk_mb", "1Ki"), read("cpu_millis", "250m"), read("weight", "-1")], [1, 250, -1].map(Some));
        for (name, text) in [
            ("memory_mb", "30s"),
            ("memory_mb", "-1Gi"),
            ("memory_mb", "1,024"),
            ("memory_mb", "512B"),
            ("timeout_ms", "512Mi"),
            ("timeout_ms", "1.5"),
            ("timeout_ms", "10us"),
            ("timeout_ms", "5M"),
            ("cpu_millis", "0.5"),
            ("instances", "3m"),
            ("instances", "1.000"),
            ("instances", ""),
        ] {
            assert_eq!(read(name, text), None, "{name}: {text}");
        }
    }
}
