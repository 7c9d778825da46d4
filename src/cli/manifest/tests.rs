use trimtab::{DesiredLrp, PortMapping, json};

use super::*;

#[test]
fn values_in_a_row_count_together() {
    let part = format!("[{}]", vec!["0"; 600_000].join(","));
    assert!(tree::parse(&part.repeat(2)).is_err_and(|fault| fault.cause == "is over a limit: 1000000 values"));
}

const WEB: &str = "kind: DesiredLrp\nprocess_guid: web\nstack: linux\ninstances: 2\nannotation: \"é 😀\"\n\
                   ports:\n  - container_port: 80\nactions:\n  - run: {path: /bin/web, args: [no, 007]}\n";

fn web(guid: &str) -> Manifest {
    let lrp = DesiredLrp::new(guid, "linux").instances(2).annotation("é 😀").ports([PortMapping::new(80)]);
    Manifest::DesiredLrp(Box::new(lrp.action(json!({"run": {"path": "/bin/web", "args": ["no", "007"]}}))))
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Manifest>, Vec<String>> {
    let documents = gather([("app.yaml".to_owned(), text::decode(bytes.as_ref()))], &Namespace::default())
        .map_err(|failure| failure.messages)?;
    Ok(documents.into_iter().map(|document| document.record).collect())
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let as_json = json!(web("web"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{WEB}").encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let forms: Vec<Vec<u8>> = vec![
        WEB.into(),
        format!("\u{feff}{}", WEB.replace('\n', "\r\n")).into(),
        WEB.replace('\n', "\r").into(),
        WEB.trim_end().into(),
        format!("# web\n---\n---\n# nothing\n---\n{}\n...\n---\n", WEB.replace('\n', "  # note\n")).into(),
        format!("%YAML 1.2\n---\n{WEB}routes:\nlog: ~\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        as_json.to_string().into(),
        format!("\u{feff}{as_json:#}").replace("  ", "\t").into(),
        as_json.to_string().replace('😀', "\\ud83d\\ude00").replace('/', "\\/").into(),
        format!("[{as_json}]").into(),
    ];
    for form in forms {
        assert_eq!(read(&form), Ok(vec![web("web")]), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn one_file_may_hold_many_documents_in_any_of_four_ways() {
    let (first, second) = (json!(web("web")), json!(web("api")));
    for form in [
        format!("{WEB}---\n\u{feff}{}", WEB.replace(": web", ": api")),
        format!("{first}\n{second:#}\n"),
        format!("[{first}, {second}]"),
        format!("- &base\n  {}\n- <<: *base\n  process_guid: api\n", WEB.replace('\n', "\n  ")),
    ] {
        assert_eq!(read(&form), Ok(vec![web("web"), web("api")]), "{form}");
    }
}

#[test]
fn a_password_that_yaml_misreads_is_refused_and_not_shown() {
    for value in ["!hunter2", "#hunter2", "&hunter2", "*hunter2", "[hunter2]", "@hunter2", "hunter2: x", "'hunter2"] {
        let faults = read(format!("kind: Secret\nname: db\ndata:\n  password: {value}\n")).unwrap_err();
        assert!(!faults.concat().contains("hunter2"), "{faults:?}");
    }
}

#[test]
fn every_fault_is_given_with_its_line() {
    let bad = WEB.replace(": 80", ": 0").replace("instances: 2", "instanses: 2").replace(": web", ": api");
    assert_eq!(
        read(format!("{WEB}---\n{bad}---\nkind: Pod\n---\n{WEB}")).unwrap_err(),
        [
            "app.yaml:11: instances: is required",
            "app.yaml:14: instanses: is not a known field; did you mean instances?",
            "app.yaml:17: ports[0].container_port: must be 1 to 65535, not 0",
            "app.yaml:21: kind: must be DesiredLrp, Domain, GameServer, Group, Member, PortRange, Rollout, Route, Secret or Task, or come with an apiVersion, not \"Pod\"",
            "app.yaml:23: DesiredLrp web is also at app.yaml:1",
        ]
    );
    let json_lines = format!("{}\n\n{{\"kind\": \"Domain\", \"name\": \"eu\",\n\"ttl_ms\": -1}}", json!(web("web")));
    assert_eq!(
        read(json_lines).unwrap_err(),
        ["app.yaml:4: ttl_ms: must be a whole number, 0 or more, not integer `-1`"]
    );
}

#[test]
fn a_file_that_cannot_be_parsed_says_where() {
    let cases: [(Vec<u8>, &str); 11] = [
        ("kind:\u{a0}Domain\nname: eu\n".into(), "app.yaml:1: has a no-break space"),
        ("// ours\n{\"kind\": \"Domain\"}".into(), "app.yaml:1: is not a comment"),
        (format!("{WEB}instances: 3\n").into(), "app.yaml:10: duplicate mapping key `instances`"),
        (format!("{WEB}log: *nowhere\n").into(), "app.yaml:10: "),
        (format!("{WEB}\0more").into(), "app.yaml:10: holds a NUL byte"),
        (b"kind: Domain\nname: caf\xe9\n".into(), "app.yaml:2: is not UTF-8"),
        ("// ours\n{\n  \"kind\": \"Domain\"\n}".into(), "app.yaml:1: is not a comment"),
        ("```yaml\nkind: Domain\n```\n".into(), "app.yaml:1: unexpected character"),
        ("kind: Domain\n\tname: eu\n".into(), "app.yaml:2: is indented with a tab"),
        ("# only a comment\n---\n".into(), "app.yaml: holds no documents"),
        ("just words".into(), "app.yaml:1: kind: is required"),
    ];
    for (bytes, start) in cases {
        let messages = read(&bytes).unwrap_err();
        assert!(messages.len() == 1 && messages[0].starts_with(start), "{messages:?} should start with {start}");
    }
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 10].join(", "));
    }
    let deep = ["[".repeat(100_000), format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "- ".repeat(100_000)];
    let cases = deep.map(|text| (text, "32 levels of nesting")).into_iter();
    let long = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), ["*a"; 3_000].join(", "));
    let aliases = [(bomb, "250000 values from aliases"), (long, "67108864 bytes of text, counting each alias")];
    for (text, limit) in cases.chain(aliases) {
        let messages = read(&text).unwrap_err();
        assert!(messages[0].ends_with(&format!("is over a limit: {limit}")), "{messages:?}");
    }
}

#[test]
fn a_commands_numbers_keep_their_spelling_however_the_file_was_saved() {
    let block = WEB.replace(
        "{path: /bin/web, args: [no, 007]}",
        "\n      path: /bin/web\n      args:\n        - 3.10  # new\n        -\n        - 80\n      env: {V: 12e4567, W: '.inf', X: }",
    );
    let run = json!({"path": "/bin/web", "args": ["3.10", "", 80], "env": {"V": "12e4567", "W": ".inf", "X": ""}});
    let Manifest::DesiredLrp(mut wanted) = web("web") else { unreachable!() };
    wanted.actions = vec![json!({"run": run})];
    let as_json = json!(Manifest::DesiredLrp(wanted.clone())).to_string().replace(r#""3.10""#, "3.10");
    let first = json!(web("api"));
    for form in [
        format!("\u{feff}{}", block.replace('\n', "\r\n")),
        format!("{first}\n---\n\u{feff}{block}"),
        format!("{first}\n{as_json}"),
    ] {
        assert_eq!(read(&form).unwrap().pop(), Some(Manifest::DesiredLrp(wanted.clone())), "{form}");
    }
}

#[test]
fn a_manifest_reads_the_same_however_its_values_were_typed() {
    let clean = "kind: DesiredLrp\nprocess_guid: '2048'\nstack: linux\ninstances: 3\nmemory_mb: 512\ncpu_millis: 250\n\
                 stop_grace_ms: 30000\nstrategy: pack\nupdate: {auto_revert: false, min_ready_ms: 1500}\nannotation: '1.10'\n\
                 actions: [{container: {image: web, env: {A: '1'}, limits: {memory_mb: 2048}}}]\n---\n\
                 {kind: Rollout, name: r, stable_service: a, canary_service: b, routes: [a], steps: [{setWeight: 5}, {pause: {}}]}";
    for (from, to) in [
        ("memory_mb: 512", "memory_mb: 512Mi"),
        ("2048}", "2Gi}"),
        ("250", "250m"),
        ("30000", "30s"),
        ("1500", "1.5s"),
        ("instances: 3", "instances: \"3\""),
        ("instances: 3", "instances: 3.0"),
        ("setWeight: 5", "setWeight: '5'"),
        ("DesiredLrp", "DesiredLRP"),
        ("Rollout", "rollout"),
        ("'2048'", "2048"),
        ("'1.10'", "1.10"),
        ("pack", "Pack"),
        ("false", "no"),
        ("pause: {}", "pause: "),
        (
            "actions: [{container: {image: web, env: {A: '1'},",
            "x-env: &env {A: '1'}\nactions: [{container: {image: web, env: *env,",
        ),
        ("---\n", "---\nx-unused: &a 1\n---\n"),
    ] {
        assert!(clean.contains(from), "{from}");
        assert_eq!(read(clean.replace(from, to)), Ok(read(clean).unwrap()), "{to}");
    }
}

#[test]
fn a_slip_is_answered_with_what_was_meant() {
    for (from, to, says) in [
        ("instances", "replicas", "replicas: is not a known field; did you mean instances?"),
        ("container_port", "containerPort", "ports[0].container_port: is required"),
        (
            "annotation",
            "readiness: {httpPath: /}\nannotation",
            "readiness.httpPath: is not a known field; did you mean http_path?",
        ),
        ("DesiredLrp", "DesriedLrp", "not \"DesriedLrp\"; did you mean DesiredLrp?"),
        ("DesiredLrp", "Process", "not \"Process\"; did you mean DesiredLrp?"),
        ("annotation", "memory_mb: lots\nannotation", "not string \"lots\"; a size such as 512Mi or 2Gi works too"),
    ] {
        let faults = read(WEB.replace(from, to)).unwrap_err();
        assert!(faults.iter().any(|fault| fault.ends_with(says)), "{faults:?}");
    }
}
