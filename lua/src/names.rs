//! Kubernetes's rules for the names of labels and resources.

/// Up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end; or nothing.
pub(crate) fn is_label_value(text: &str) -> bool {
    let is_mark = |c: char| matches!(c, '-' | '_' | '.');
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_mark(c))
        && text.trim_matches(is_mark) == text
}

fn is_subdomain(text: &str) -> bool {
    let is_part = |part: &str| {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.chars().all(allowed) && part.trim_matches('-') == part
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// `name` or `domain/name`.
pub(crate) fn is_qualified(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("x", text));
    is_subdomain(domain) && !name.is_empty() && is_label_value(name)
}
