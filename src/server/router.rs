//! Finds the routes of a path.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;

use super::routes::{self, Route};

/// The parts of a path that its route has names for, decoded.
pub(super) type Segments = Vec<(&'static str, String)>;

/// One path of the table, taken apart.
struct Pattern {
    parts: Vec<&'static str>,
    routes: &'static [Route],
}

fn name_in(part: &str) -> Option<&str> {
    part.strip_prefix('{')?.strip_suffix('}')
}

/// The part that names a collection, which no pattern leaves open.
fn collection_of(parts: &[impl AsRef<str>]) -> Option<&str> {
    parts.iter().skip(1).map(AsRef::as_ref).find(|part| *part != "v1")
}

/// By collection, in the table's order, where a fixed word comes before a name in braces.
static PATTERNS: LazyLock<BTreeMap<String, Vec<Pattern>>> = LazyLock::new(|| {
    let mut patterns = BTreeMap::<String, Vec<Pattern>>::new();
    for routes in routes::ALL.chunk_by(|a, b| a.path == b.path) {
        let parts = Vec::from_iter(routes[0].path.split('/'));
        patterns
            .entry(collection_of(&parts).unwrap_or_default().to_owned())
            .or_default()
            .push(Pattern { parts, routes });
    }
    patterns
});

/// One route for each of the path's methods, or none.
pub(super) fn find(path: &str) -> (&'static [Route], Segments) {
    let given: Vec<Cow<'_, str>> = path.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let fits =
        |(part, given): (&&str, &Cow<'_, str>)| if part.starts_with('{') { !given.is_empty() } else { part == given };
    let mut patterns = collection_of(&given).and_then(|collection| PATTERNS.get(collection)).into_iter().flatten();
    match patterns.find(|it| it.parts.len() == given.len() && it.parts.iter().zip(&given).all(fits)) {
        Some(Pattern { parts, routes }) => (
            routes,
            parts.iter().zip(given).filter_map(|(part, text)| Some((name_in(part)?, text.into_owned()))).collect(),
        ),
        None => (&[], Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_is_found_by_its_path_and_by_no_other() {
        for route in routes::ALL.iter() {
            let filled = route.path.split('/').map(|part| name_in(part).map_or(part, |_| "a%2Eb"));
            let path = Vec::from_iter(filled).join("/");
            let (found, segments) = find(&path);
            assert_eq!(found[0].path, route.path);
            assert!(segments.iter().all(|(name, text)| text == "a.b" && route.path.contains(&format!("{{{name}}}"))));
            for other in [format!("{path}//"), format!("/{path}"), format!("/v1{path}")] {
                assert!(find(&other).0.is_empty(), "{other}");
            }
        }
    }
}
