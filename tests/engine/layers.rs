//! The shape of the source: what depends on what.

use std::path::{Path, PathBuf};

/// Each source file below `folder`, with its text.
fn sources(folder: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let paths = folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => sources(path),
        false => vec![(path.clone(), std::fs::read_to_string(path).unwrap())],
    };
    paths.flat_map(read).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

#[test]
fn the_engine_depends_on_no_family_and_names_none() {
    let manifest = include_str!("../../engine/Cargo.toml");
    assert!(!manifest.contains("trimtab-actors") && !manifest.contains("trimtab-lua"));
    let names = "lrp desired actual slot tombstone cell domain port server allocation gang unit interpreter object \
                 route rollout lua";
    for (path, text) in sources("engine/src") {
        // The standard library has cells of its own, and etcd has servers.
        let text =
            ["std::cell::", "{Cell,", "Cell;", "Cell<", "Cell::new", "lder servers", "server_name", "domain_name"]
                .iter()
                .fold(text, |text, other| text.replace(other, ""));
        let mut all = words(&text).flat_map(|word| word.split('_')).map(str::to_lowercase);
        let named =
            all.find(|word| word.ends_with("lrp") || names.split(' ').any(|name| word.trim_end_matches('s') == name));
        assert_eq!(named, None, "{}", path.display());
    }
}

#[test]
fn a_family_uses_only_those_before_it() {
    let order =
        ["ports", "game_server", "lrp", "task", "secret", "logs", "unit", "placement", "object", "traffic", "typed"];
    for (position, family) in order.iter().enumerate() {
        for (path, text) in sources(Path::new("actors/src").join(family)) {
            // Documentation may link to anything.
            let code = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
            for after_crate in code.split("crate::").skip(1) {
                let used = match after_crate.strip_prefix('{') {
                    Some(list) => Vec::from_iter(words(list.split(';').next().unwrap())),
                    None => Vec::from_iter(words(after_crate).next()),
                };
                // A name at the crate's root could be any family's.
                let is_later = |name: &&str| order[position + 1..].contains(name);
                let is_at_root = !after_crate.starts_with(|c: char| c.is_lowercase() || c == '{');
                assert!(!used.iter().any(is_later) && !is_at_root, "{} uses {used:?}", path.display());
            }
        }
    }
}

#[test]
fn one_loop_subscribes_and_retries() {
    let all = [sources("engine/src"), sources("actors/src"), sources("src/typed")].concat();
    let subscribers = all.iter().filter(|(_, text)| text.contains(".watch(WatchOptions::")).map(|(path, _)| path);
    assert_eq!(Vec::from_iter(subscribers), [Path::new("engine/src/controller/signals.rs")]);
}

#[test]
fn every_call_of_a_handle_is_a_call_of_a_connection() {
    let table = include_str!("../../src/connection.rs");
    let only_on_a_store = ["snapshot", "update_snapshot", "new_cache"];
    let handles = sources("actors/src").into_iter().filter(|(path, _)| {
        path.ends_with("handle.rs") || path.ends_with("lrp/cells.rs") || path.ends_with("lrp/domains.rs")
    });
    for (path, text) in handles {
        let public = text.split("#[doc(hidden)]\nimpl").next().unwrap();
        for call in public.split("pub async fn ").skip(1).filter_map(|rest| words(rest).next()) {
            let is_listed = table.contains(&format!(" {call}(")) || table.contains(&format!("= {call};"));
            assert!(is_listed || only_on_a_store.contains(&call), "{call} of {}", path.display());
        }
    }
}
