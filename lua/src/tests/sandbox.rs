//! What a script can see, and what stops it.

use super::*;

#[tokio::test]
async fn only_the_allow_list_is_there() {
    let names = async |table: &str| run(&format!("{KEYS} return keys({table})")).await.unwrap();
    assert_eq!(
        names("_G").await,
        "F _G _VERSION assert collectgarbage dofile error getfenv getmetatable ipairs load loadfile loadstring math module \
         newproxy next os pairs pcall print rawequal rawget rawset require select setfenv setmetatable string table \
         tonumber tostring type unpack xpcall"
    );
    assert_eq!(
        names("string").await,
        "byte char dump find format gfind gmatch gsub len lower match rep reverse sub upper"
    );
    assert_eq!(names("require('table')").await, "concat getn insert maxn remove sort");
    assert_eq!(names("os").await, "date time");
    expect(&[("return _VERSION", json!("Lua 5.1")), ("return type(('').split)", json!("nil"))]).await;
    let unsupported = [
        "setmetatable({}, {})",
        "loadstring('')",
        "('a'):rep(2)",
        "('a'):gsub('a', '')",
        "require('io')",
        "require('./x')",
    ];
    expect_raised(&unsupported.map(|body| (body, "not supported"))).await;
    assert_eq!(
        pool().run_script(ScriptCall::new("n = select('#', ...) function F() return n end", "F")).await,
        Ok(vec![json!(0)])
    );
}

#[tokio::test]
async fn errors_carry_their_line() {
    for (source, line, says) in [
        ("local t = {\n a = 1,\n}\nfunction F() return t.b.c end", 4, "attempt to index nil"),
        ("function F()\n error('no')\nend", 2, "F: line 2: no"),
        ("function F()\n\n error({})\nend", 3, "table"),
        ("function F()\n local t = {}\n t[nil] = 1\nend", 3, "line 3: table index is nil"),
        ("function F()\n string.upper(nil)\nend", 2, "upper"),
        ("function F()\n for _ in pairs(nil) do end\nend", 2, "table expected, got nil"),
        ("\nrequire('kube').resourceAdd('1K')", 2, "kube.resourceAdd: \"1K\" is not a quantity"),
        ("function F()\n return 1 + F()\nend", 2, "stack overflow"),
    ] {
        let error = pool().run_script(ScriptCall::new(source, "F")).await.unwrap_err();
        assert_eq!((error.code(), error.line()), (ErrorCode::ScriptFailed, Some(line)), "{error}");
        assert!(error.detail().contains(says) && !error.detail().contains("sandbox"), "{error}");
    }
    assert_eq!(run("return type(select(2, pcall(kube.resourceAdd, 1)))").await, Ok(json!("string")));
}

#[tokio::test]
async fn what_does_not_compile_is_refused_with_its_line() {
    let deep = |open: &str, close: &str| format!("x = {}1{}", open.repeat(20_000), close.repeat(20_000));
    for (source, line, says) in [
        ("x = 1\nif x then\n y = = 2\nend".to_owned(), Some(3), "Expected"),
        ("for i = 1, 2 do\n goto continue\n ::continue::\nend".to_owned(), Some(2), "goto"),
        ("\n::top::\ngoto top".to_owned(), Some(2), "goto"),
        ("end; x = function()".to_owned(), Some(1), "Expected"),
        ("x = 1\n\0 x = 2".to_owned(), Some(2), "NUL"),
        ("\u{6}\u{3}bytecode".to_owned(), Some(1), "Expected"),
        ("-- x\n".repeat(60_000), None, "the limit is 262144"),
        (deep("{", "}"), Some(1), "recursion"),
        (deep("(", ")"), Some(1), "recursion"),
        (deep("1+", ""), Some(1), "recursion"),
    ] {
        let error = pool().check(&source).await.unwrap_err();
        assert_eq!((error.code(), error.line()), (ErrorCode::ScriptSyntax, line), "{error}");
        assert!(error.detail().contains(says), "{error}");
    }
    assert_eq!(pool().check("error('never run') -- goto x").await, Ok(()));
}

#[tokio::test]
async fn nesting_just_inside_the_compilers_limit_does_not_overflow_the_stack() {
    for (open, close) in [("(", ")"), ("1+", ""), ("f(", ")"), ("{", "}"), ("function() return ", " end"), ("not ", "")]
    {
        for depth in [100, 330, 490, 990] {
            let checked = pool().check(&format!("x = {}1{}", open.repeat(depth), close.repeat(depth))).await;
            assert!(checked.err().is_none_or(|error| error.code() == ErrorCode::ScriptSyntax));
        }
    }
    expect_raised(&[("local function f() table.sort({1, 2}, f) end f()", "overflow")]).await;
}

#[tokio::test]
async fn the_deadline_covers_the_chunk_handlers_and_the_library() {
    times_out("end while true do end function G()").await;
    times_out("xpcall(error, function() while true do end end) return 1").await;
    times_out("local t = {spec = {containers = {}}} for i = 1, 50000 do t.spec.containers[i] = {name = 'a'} end while true do pcall(kube.accuratePodRequirements, t) end").await;
}

/// Luau's own search would take some 10^11 steps here.
#[tokio::test]
async fn a_plain_search_is_linear() {
    let texts = doubled("s", "aaa", 18) + &doubled("n", "a", 18) + "n = n .. 'b' ";
    for call in ["s:find(n, 1, true)", "string.find(s, n)"] {
        assert_eq!(
            run(&format!("{texts} for _ = 1, 20 do assert({call} == nil) end s = s .. 'b' return {{{call}}}")).await,
            Ok(json!([524_289, 786_433]))
        );
    }
    let body = doubled("s", "ab", 17) + "return {s:find('ba', -4, true), s:find('ab', 4), (s:find('ab', 1e6)) or 0}";
    assert_eq!(run(&body).await, Ok(json!([262_142, 5, 0])));
}

#[tokio::test]
async fn sorting_long_strings_meets_the_deadline() {
    let list = doubled("s", "a", 22)
        + "local a, b, t = s .. 'a', s .. 'b', {} for i = 1, 200000 do table.insert(t, i % 2 == 0 and a or b) end ";
    times_out(&(list + "table.sort(t)")).await;
}

#[tokio::test]
async fn a_huge_class_and_long_strings_are_refused() {
    let texts = doubled("s", "a", 16) + &doubled("c", "b", 16) + "local p = '[' .. c .. 'a]*x' ";
    for call in ["s:find(p)", "s:match(p)", "s:gmatch(p)", "string.gfind(s, p)"] {
        expect_raised(&[(&format!("{texts} {call}"), "times the pattern's is over the limit")]).await;
    }
    let long = doubled("s", "a", 20);
    for call in [
        "s:byte()",
        "s:find('a')",
        "('a'):find(s)",
        "s:format()",
        "s:lower()",
        "s:match('a')",
        "s:reverse()",
        "s:sub(1)",
        "s:upper()",
    ] {
        expect_raised(&[(&format!("{long} return {call}"), "over the limit of 1000000")]).await;
    }
    assert_eq!(run(&format!("{long} return s:len()")).await, Ok(json!(1 << 20)));
}

#[tokio::test]
async fn results_are_limited_in_depth_and_size() {
    for (body, says) in [
        ("local t = {1} for _ = 1, 64 do t = {t} end return t".to_owned(), "more than 64 levels"),
        ("local t = {1} for _ = 1, 50 do t = {t, t} end return t".to_owned(), "300000 values"),
        (doubled("s", "a", 21) + "return {s, s, s}", "bytes of text"),
        ("local t = {} t.me = {t} return t".to_owned(), "result.me[1]: is a table that holds itself"),
        ("return {[true] = 1}".to_owned(), "has a boolean as a key"),
        ("return {[0] = 1}".to_owned(), "has the key 0"),
        ("return {[1e300] = 1}".to_owned(), "holes"),
    ] {
        assert!(bad_result(run(&body).await).contains(says), "{body}");
    }
    let deep = (0..65).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(run_on(&pool(), "", deep).await.unwrap_err().code(), ErrorCode::Invalid);
}

#[tokio::test]
async fn memory_runs_out_the_same_way_wherever_it_does() {
    let pool =
        LuaPool::new(LuaSettings::default().memory_bytes_max(2 << 20).deadline(Duration::from_secs(120))).unwrap();
    for (body, argument) in [
        ("local t = {} while true do t = {t} end", Value::Null),
        ("local t, i = {}, 0 while true do i = i + 1 t['k' .. i] = i end", Value::Null),
        (
            "local t = {} while true do t = {t, kube.getPodDependencies(o, nil)} end",
            json!({"spec": {"serviceAccountName": "a"}}),
        ),
        ("", json!(vec![json!({"a": 1}); 100_000])),
    ] {
        assert_eq!(run_on(&pool, body, argument).await.unwrap_err().code(), ErrorCode::ScriptOutOfMemory, "{body}");
    }
    for _ in 0..20 {
        assert_eq!(
            run_on(&pool, &(doubled("s", "a", 19) + "kept = s return #s"), Value::Null).await,
            Ok(json!(1 << 19))
        );
    }
}

#[tokio::test]
async fn run_script_returns_exactly_the_results_asked_for() {
    let call = ScriptCall::new("function F(a, b, c) return c, {l = {}}, b, print end", "F").arguments([
        json!(1),
        Value::Null,
        json!(2.0),
    ]);
    assert_eq!(
        pool().run_script(call.clone().results(3).refs([json!({"l": []})])).await,
        Ok(vec![json!(2), json!({"l": []}), Value::Null])
    );
    assert!(bad_result(pool().run_script(call.results(4)).await).contains("result 4"));
    assert_eq!(pool().run_script(ScriptCall::new("function F() end", "F").results(2)).await, Ok(vec![Value::Null; 2]));
    assert_eq!(run(r"return 'a\255b'").await, Ok(json!("a\u{fffd}b")));
}
