//! The rewrite takes any text, only adds to it, and keeps its lines. A script that compiles still does.

#![no_main]

#[path = "../../lua/src/rewrite.rs"]
mod rewrite;
#[path = "../../lua/src/tokens.rs"]
mod tokens;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let (marked, plain) = (rewrite::with_marked_tables(source), rewrite::with_plain_tables(source).unwrap());
    if let Some(marked) = &marked {
        let mut added_to = marked.chars();
        assert!(source.chars().all(|kept| added_to.any(|found| found == kept)), "{marked}");
        assert_eq!(marked.matches('\n').count(), plain.matches('\n').count());
    }
    let compiles = |text: &str| mlua::chunk::Compiler::new().compile(text).is_ok();
    if !source.contains('\0') && compiles(source) {
        assert!(marked.as_deref().is_some_and(compiles) || compiles(&plain), "{plain}");
    }
});
