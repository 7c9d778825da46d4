//! The wording that many messages share.

use std::fmt::Display;

use crate::check::NAME_BYTES_MAX;

/// `openssl x509 -req` makes such a certificate unless it is given an extension, and rustls takes none.
pub const OLD_CERTIFICATE: &str = "is of X.509 version 1, and only version 3 is supported; issue it again with an \
                                   extension such as extendedKeyUsage, which `openssl x509 -req` takes from -extfile";

/// Like `1 instance` and `3 instances`. The noun's plural must end in a plain `s`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

fn letters(word: &str) -> String {
    word.chars().filter(|c| !matches!(c, '-' | '_' | ' ')).flat_map(char::to_lowercase).collect()
}

/// Whether two words differ only in case and in the marks between their parts.
pub fn is_same_word(a: &str, b: &str) -> bool {
    letters(a) == letters(b)
}

/// The candidate that `typed` most likely is a misspelling or the start of, if any is near enough.
pub fn closest<T>(typed: &str, candidates: impl IntoIterator<Item = T>, word: impl Fn(&T) -> &str) -> Option<T> {
    let typed = letters(Some(typed).filter(|typed| typed.len() <= NAME_BYTES_MAX)?);
    let slips_max = typed.len().div_ceil(4).min(3);
    let distance = |candidate: &T| {
        let known = letters(word(candidate));
        let is_start = typed.len().min(known.len()) >= 3 && (known.starts_with(&typed) || typed.starts_with(&known));
        let slips = strsim::osa_distance(&typed, &known);
        (slips <= slips_max || is_start).then_some(slips)
    };
    let near = candidates.into_iter().filter_map(|candidate| Some((distance(&candidate)?, candidate)));
    near.min_by_key(|(slips, _)| *slips).map(|(_, candidate)| candidate)
}

/// The end of a message that offers `meant`. It is empty if there is nothing to offer.
pub fn offer(meant: Option<impl Display>) -> String {
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

/// Offers the candidate that is closest to `typed`.
pub fn suggestion<T: AsRef<str> + Display>(typed: &str, candidates: impl IntoIterator<Item = T>) -> String {
    offer(closest(typed, candidates, |candidate| candidate.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_gets_a_suggestion_and_another_word_gets_none() {
        let fields = ["instances", "memory_mb", "container_port", "ports", "port_range", "web"];
        let meant = |typed: &str| closest(typed, fields, |field| field);
        for (typed, wanted) in [
            ("instanses", "instances"),
            ("memory", "memory_mb"),
            ("containerPort", "container_port"),
            ("port", "ports"),
            ("wbe", "web"),
        ] {
            assert_eq!(meant(typed), Some(wanted));
        }
        for typed in ["", "x", "db", "volumes", &"instances".repeat(1_000)] {
            assert_eq!(meant(typed), None);
        }
    }

    #[test]
    fn only_one_is_singular() {
        assert_eq!([0, 1, 11].map(|count| counted(count, "cell")), ["0 cells", "1 cell", "11 cells"]);
    }
}
