//! The manual: its tutorials are followed as a reader would follow them, and its links and its reference are checked.

use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;
use trimtab::Value;

use crate::support::cell::fresh_host;
use crate::support::etcd::process::{fetched, free_port};

/// Stands between the output of one block of commands and that of the next.
const SEPARATOR: &str = "=== next block ===";

/// A line without what differs from run to run: ids, addresses, ports, ages and alignment.
fn steady(line: &str) -> Vec<&str> {
    let varies = |word: &str| {
        let is_id = word.len() >= 12 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_port = word.len() >= 4 && word.parse::<u16>().is_ok();
        let is_age = word.strip_suffix('s').is_some_and(|seconds| seconds.parse::<u32>().is_ok());
        is_id || is_port || is_age || word.starts_with("127.")
    };
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|word| !word.is_empty());
    words.map(|word| if varies(word) { "#" } else { word }).collect()
}

/// Runs each `sh` block of a page in one shell, in a checkout that is built. A block after a file's name is saved as that
/// file, and the lines of a `text` block must be among what the commands before it printed.
async fn follow(page: &str, minutes_max: u32) {
    let (daemon, router) = (format!("127.0.0.1:{}", free_port()), format!(":{}", free_port()));
    let page = page.replace("127.0.0.1:7460", &daemon).replace(":8000", &router);
    let mut script =
        "trap 'for job in $(jobs -p | tac); do kill $job && wait $job || true; done' EXIT\nmake() { :; }\n".to_owned();
    let (parts, mut expected) = (Vec::from_iter(page.split("```")), Vec::new());
    for [prose, block] in parts.as_chunks::<2>().0 {
        let (language, body) = block.split_once('\n').unwrap();
        match (language, prose.trim_end().strip_suffix("`:").and_then(|prose| prose.rsplit('`').next())) {
            ("sh", _) => {
                script += &format!("echo '{SEPARATOR}'\n{body}");
                expected.push("");
            }
            ("text", _) => *expected.last_mut().unwrap() = body,
            (_, Some(file)) => script += &format!("cat > {file} <<'END OF FILE'\n{body}END OF FILE\n"),
            _ => panic!("a reader would not know what to do with: {body}"),
        }
    }
    let (checkout, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), TempDir::new().unwrap());
    let (binary, log) = (Path::new(env!("CARGO_BIN_EXE_trimtab")), folder.path().join("log"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("timeout");
    shell.args([&format!("{minutes_max}m"), "bash", "-ec", &format!("exec 2>&1\n{script}")]).current_dir(checkout);
    shell.env("PATH", path).env("TMPDIR", folder.path()).env("TRIMTAB_CELL_HOST", fresh_host());
    shell
        .env("TRIMTAB_LISTEN", &daemon)
        .env("TRIMTAB_SERVER", &daemon)
        .env("CARGO_TARGET_DIR", checkout.join("target/outside"));
    let status = shell.stdout(std::fs::File::create(&log).unwrap()).status().await.unwrap();
    let said = std::fs::read_to_string(log).unwrap();
    assert!(status.success(), "{status}:\n{said}");
    assert!(expected.iter().any(|lines| !lines.is_empty()));
    for (printed, wanted) in said.split(SEPARATOR).skip(1).zip(expected) {
        for line in wanted.lines().filter(|line| !line.is_empty() && *line != "...") {
            assert!(
                printed.lines().any(|it| steady(it) == steady(line)),
                "the page says\n{line}\nand it was\n{printed}"
            );
        }
    }
}

#[tokio::test]
async fn the_readmes_first_example_prints_what_it_shows() {
    let first_screen = include_str!("../../README.md").split_once("\n## ").unwrap().0;
    let start = "```sh\ncd \"$TMPDIR\"\ntrimtab dev &\nuntil trimtab status; do sleep 1; done\n```\n";
    follow(&format!("{start}{first_screen}"), 3).await;
}

#[tokio::test]
#[ignore = "needs Traefik: make test-all"]
async fn a_reader_ships_a_web_service() {
    let traefik = format!("```sh\nPATH='{}':$PATH\n```\n", fetched("scripts/fetch-routers").display());
    follow(&(traefik + include_str!("../../docs/tutorial-web.md")), 5).await;
}

#[tokio::test]
async fn a_reader_hosts_a_game() {
    follow(include_str!("../../docs/tutorial-game.md"), 5).await;
}

#[tokio::test]
#[ignore = "builds a crate: make test-all"]
async fn a_reader_writes_a_controller() {
    // The build yields to the tests that run beside it.
    let gently = "```sh\nshopt -s expand_aliases\nalias cargo='nice cargo'\n```\n";
    follow(&(gently.to_owned() + include_str!("../../docs/tutorial-controller.md")), 25).await;
}

fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    page.lines().filter(|line| line.starts_with('#')).map(|line| anchor(line.trim_start_matches('#'))).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let pages = std::fs::read_dir("docs").unwrap().map(|page| page.unwrap().path());
    for page in pages.filter(|page| page.extension().unwrap() == "md").chain(["README.md".into()]) {
        assert!(
            page == Path::new("README.md")
                || include_str!("../../README.md").contains(&format!("({})", page.display())),
            "{page:?}"
        );
        let text = std::fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|known| known == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{page:?} links to {link}");
        }
    }
}

#[test]
fn the_reference_names_every_field_of_a_process() {
    let schema: Value = serde_json::from_str(include_str!("../../schemas/json/desired-lrp.json")).unwrap();
    for field in schema["properties"].as_object().unwrap().keys() {
        assert!(include_str!("../../docs/process-fields.md").contains(&format!("`{field}`")), "{field}");
    }
}
