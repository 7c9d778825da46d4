//! The `$(...)` references in a process's arguments, variables and files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::check::{Checks, is_id, quoted};

const OPENING: &str = "$(";
const SECRET: &str = "secret:";
const SERVICE: &str = "service:";
const FILES_MAX: usize = 64;
const PATH_BYTES_MAX: usize = 200;

/// One value of a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretRef {
    /// The secret.
    pub name: String,
    /// Which of its values.
    pub key: String,
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.key)
    }
}

/// The addresses of a process's instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceRef {
    /// The process.
    pub name: String,
    /// Which of its container ports; the first, if none is named.
    pub port: Option<u16>,
}

/// What stands between `$(` and `)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference<'t> {
    /// `$(NAME)`, which stays as it is unless the cell sets that variable.
    Variable(&'t str),
    /// `$(secret:NAME/KEY)`
    Secret(SecretRef),
    /// `$(service:NAME)` or `$(service:NAME/PORT)`
    Service(ServiceRef),
    /// It starts like one of those two, and is neither.
    Malformed(&'t str),
}

/// What follows an opening, as a reference and the text after it.
fn read(part: &str) -> Option<(Reference<'_>, &str)> {
    let Some((inner, rest)) = part.split_once(')') else {
        return is_ours(part).then_some((Reference::Malformed(part), ""));
    };
    let secret = |text: &str| {
        let (name, key) = text.split_once('/').filter(|(name, key)| is_id(name, true) && is_id(key, true))?;
        Some(Reference::Secret(SecretRef { name: name.to_owned(), key: key.to_owned() }))
    };
    let service = |text: &str| {
        let (name, port) = text.split_once('/').map_or((text, None), |(name, port)| (name, Some(port)));
        let port = port.map(str::parse).transpose().ok()?;
        is_id(name, false).then(|| Reference::Service(ServiceRef { name: name.to_owned(), port }))
    };
    let reference = match (inner.strip_prefix(SECRET), inner.strip_prefix(SERVICE)) {
        (Some(text), _) => secret(text),
        (_, Some(text)) => service(text),
        _ => Some(Reference::Variable(inner)),
    };
    Some((reference.unwrap_or(Reference::Malformed(inner)), rest))
}

fn is_ours(part: &str) -> bool {
    part.starts_with(SECRET) || part.starts_with(SERVICE)
}

/// Replaces each reference for which `value` gives something. It makes one pass, so a value is never expanded itself.
pub fn expand<'t>(text: &'t str, mut value: impl FnMut(Reference<'t>) -> Option<String>) -> String {
    let mut parts = text.split(OPENING);
    let mut previous = parts.next().unwrap_or_default();
    let mut done = previous.to_owned();
    for part in parts {
        if is_ours(part) && previous.ends_with('$') {
            done.extend(["(", part]);
        } else {
            match read(part).and_then(|(reference, rest)| Some((value(reference)?, rest))) {
                Some((value, rest)) => done.extend([&value, rest]),
                None => done.extend([OPENING, part]),
            }
        }
        previous = part;
    }
    done
}

/// The references in a text, in order.
pub fn references(text: &str) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    if text.contains(OPENING) {
        expand(text, |reference| {
            found.push(reference);
            None
        });
    }
    found
}

/// The secret values that some texts name.
pub fn secrets_in<'t>(texts: impl IntoIterator<Item = &'t str>) -> BTreeSet<SecretRef> {
    let secret = |reference| if let Reference::Secret(secret) = reference { Some(secret) } else { None };
    texts.into_iter().flat_map(references).filter_map(secret).collect()
}

/// The services that some texts name.
pub fn services_in<'t>(texts: impl IntoIterator<Item = &'t str>) -> BTreeSet<ServiceRef> {
    let service = |reference| if let Reference::Service(service) = reference { Some(service) } else { None };
    texts.into_iter().flat_map(references).filter_map(service).collect()
}

/// Whether only a cell that knows secrets and services reads the text rightly. That goes for an escaped reference too.
pub fn needs_filling(text: &str) -> bool {
    text.split(OPENING).skip(1).any(is_ours)
}

/// What is wrong with the first malformed reference in a text.
pub fn fault(text: &str) -> Option<String> {
    references(text).into_iter().find_map(|reference| match reference {
        Reference::Malformed(inner) => Some(format!(
            "has {}, which is neither $(secret:NAME/KEY) nor $(service:NAME); write $$( to keep it as text",
            quoted(&format!("$({inner})"))
        )),
        _ => None,
    })
}

/// The texts of the `run` and `container` actions that a cell fills in.
pub fn action_texts(actions: &[Value]) -> impl Iterator<Item = &str> {
    fn values(field: &Value) -> Vec<&Value> {
        match field {
            Value::Array(items) => items.iter().collect(),
            Value::Object(fields) => fields.values().collect(),
            single => vec![single],
        }
    }
    let bodies = actions.iter().flat_map(|action| [&action["run"], &action["container"]]).filter(|it| it.is_object());
    bodies.flat_map(|body| [&body["command"], &body["args"], &body["env"]]).flat_map(values).filter_map(Value::as_str)
}

/// Checks a record's `files`.
pub(crate) fn check_files(files: &BTreeMap<String, String>, checks: &mut Checks) {
    checks.count("files", files.len(), FILES_MAX);
    for (path, text) in files.iter().take(FILES_MAX) {
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        let folder = format!("{path}/");
        let cause = if path.starts_with('/') {
            Some(
                "is an absolute path; files go below $(TRIMTAB_FILES_DIR), which a container can mount anywhere".into(),
            )
        } else if path.len() > PATH_BYTES_MAX || !path.split('/').all(is_plain) {
            Some(format!("must be a path of up to {PATH_BYTES_MAX} bytes such as conf/app.ini, with no . or .. in it"))
        } else if files.keys().any(|other| other.starts_with(&folder)) {
            Some("is another file's folder too".into())
        } else {
            fault(text)
        };
        cause.map(|cause| checks.fail(format_args!("files.{}", crate::check::cut(path, 128).escape_debug()), cause));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filled(text: &str, secret: &str) -> String {
        expand(text, |reference| match reference {
            Reference::Variable("PORT") => Some("80".to_owned()),
            Reference::Secret(_) => Some(secret.to_owned()),
            Reference::Service(service) => Some(format!("{}:{:?}", service.name, service.port)),
            _ => None,
        })
    }

    #[test]
    fn a_doubled_dollar_escapes_only_secrets_and_services() {
        for (text, expected) in [
            ("a$(secret:db/pw)b$(service:db/81)", "aSbdb:Some(81)"),
            ("$$(secret:db/pw) $$(service:db)", "$(secret:db/pw) $(service:db)"),
            ("$$(PORT) $$(date) $(date $(PORT))", "$80 $$(date) $(date 80)"),
            ("$(echo $(secret:db/pw))", "$(echo S)"),
        ] {
            assert_eq!(filled(text, "S"), expected);
            assert_eq!(fault(text), None);
        }
    }

    #[test]
    fn a_malformed_reference_is_named() {
        for text in ["$(secret:db)", "$(secret: db/pw)", "$(secret:db/pw", "$(service:)", "$(service:db/http)"] {
            assert!(fault(text).is_some_and(|cause| cause.contains("is neither")), "{text}");
        }
    }

    #[test]
    fn a_path_cannot_leave_the_folder() {
        for path in ["/etc/passwd", "../x", "a/../../x", "a//b", "a/", "", ".", "a\0b"] {
            let mut checks = Checks::default();
            check_files(&[(path.to_owned(), String::new())].into(), &mut checks);
            assert!(!checks.is_clean(), "{path:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_never_expanded_or_escaped(value in r"(\$|\(|\)|PORT|secret:a/b|service:a){0,8}") {
            prop_assert_eq!(filled("$(secret:a/b)$(secret:a/b)(PORT)", &value), format!("{value}{value}(PORT)"));
        }
    }
}
