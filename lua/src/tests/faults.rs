//! Faults of Karmada's own interpreter, each with the right answer.

use super::*;

#[tokio::test]
async fn nothing_outlives_a_call() {
    let pool = pool();
    let spoil = "function Stay() end tostring = nil _G.left = 1 math.randomseed(7)
        for _, t in ipairs({string, table, math, os, kube}) do assert(not pcall(function() t.x = 1 end)) end
        return {math.random(1e9), math.random(1e9)}";
    run_on(&pool, spoil, Value::Null).await.unwrap();
    assert_eq!(run_on(&pool, "return {type(tostring), type(left)}", Value::Null).await, Ok(json!(["function", "nil"])));
    assert_eq!(
        pool.run_script(ScriptCall::new("", "Stay")).await.unwrap_err().code(),
        ErrorCode::ScriptMissingFunction
    );
    assert_eq!(
        pool.run_script(ScriptCall::new("Stay = 1", "Stay")).await.unwrap_err().code(),
        ErrorCode::ScriptNotAFunction
    );

    let draw = "return {math.random(1e9), math.random(1e9)}";
    let seeded = run_on(&pool, spoil, Value::Null).await;
    run_on(&pool, "math.randomseed(7)", Value::Null).await.unwrap();
    assert_ne!(run_on(&pool, draw, Value::Null).await, seeded);
}

#[tokio::test]
async fn the_size_bounds_live_interpreters_and_callers_wait() {
    let pool = LuaPool::new(LuaSettings::default().size(2).deadline(Duration::from_secs(120))).unwrap();
    let mut calls = tokio::task::JoinSet::new();
    for number in 0..40 {
        let pool = pool.clone();
        calls.spawn(async move { (number, run_on(&pool, "for _ = 1, 5000 do end return o", json!(number)).await) });
    }
    for (number, result) in calls.join_all().await {
        assert_eq!(result, Ok(json!(number)));
    }
    assert!((1..=2).contains(&pool.idle().0));
}

#[tokio::test]
async fn dropping_a_call_stops_its_script() {
    let pool = pool().with_deadline(Duration::from_secs(3600));
    assert!(
        tokio::time::timeout(Duration::from_millis(50), run_on(&pool, "while true do end", Value::Null)).await.is_err()
    );
    let next = tokio::time::timeout(Duration::from_secs(60), run_on(&pool, "return 1", Value::Null)).await;
    assert_eq!(next, Ok(Ok(json!(1))));
}

#[tokio::test]
async fn dropping_several_empty_tables_keeps_the_right_items() {
    assert_eq!(run("return {{}, 1, {}, {}, 2, {}, 3}").await, Ok(json!([1, 2, 3])));
}

#[tokio::test]
async fn any_key_can_hold_an_empty_value() {
    let mut spec = json!({"a": {"b": []}, "a.b": {}});
    for key in [".", ":", "*", "\\", "|", "", "a|b", "0"] {
        spec[key] = json!({key: [], "m": {}, "l": [{key: {}}]});
    }
    let result = pool().revise_replica(&script("ReviseReplica", "return o"), &kiln(spec.clone()), 1).await;
    assert_eq!(result, Ok(kiln(spec)));
}

#[tokio::test]
async fn untouched_large_integers_come_back_exactly() {
    let big = 9_007_199_254_740_993_i64;
    let spec = json!({"a": big, "l": [null, {"b": -big}], "u": u64::MAX, "changed": big});
    let source = script("ReviseReplica", "o.spec.changed = o.spec.changed * 2 o.spec.moved = o.spec.a return o");
    let wanted = json!({"a": big, "l": [{"b": -big}], "u": u64::MAX, "changed": 2 * (big - 1), "moved": big - 1});
    assert_eq!(pool().revise_replica(&source, &kiln(spec), 1).await, Ok(kiln(wanted)));
    let reflected =
        pool().reflect_status(&script("ReflectStatus", "return o.status"), &json!({"status": {"n": big}})).await;
    assert_eq!(reflected, Ok(json!({"n": big})));
}

#[tokio::test]
async fn numbers_that_do_not_fit_are_refused() {
    let replicas =
        async |count| pool().get_replicas(&script("GetReplicas", &format!("return {count}")), &json!({})).await;
    assert_eq!(replicas("2^31 - 1").await, Ok((i32::MAX, None)));
    for count in ["2^31", "-2^31 - 1", "0/0", "1/0"] {
        assert!(bad_result(replicas(count).await).contains("must fit in 32 bits"));
    }
    expect_raised(&[("kube.resourceAdd('1000E')", "too large"), ("kube.getResourceQuantity('1e400')", "finite")]).await;
    expect_raised(&[
        ("kube.resourceAdd('4Ei', '4Ei')", "too large"),
        ("kube.resourceAdd('-7Ei', '-2Ei')", "too large"),
    ])
    .await;
    assert_eq!(run("return kube.resourceAdd('4Ei', '3Ei')").await, Ok(json!("7Ei")));
    assert_eq!(run("return kube.getResourceQuantity('700m')").await, Ok(json!(0.7)));
}

#[tokio::test]
async fn swaps_recursion_and_long_lists_work() {
    expect(&[
        ("local a, b = 1, 2 a, b = b, a return {a, b}", json!([2, 1])),
        ("local function f(n) if n == 0 then return 0 end return 1 + f(n - 1) end return f(3000)", json!(3000)),
        ("local t = {} for i = 1, 4000 do t[i] = 'x' end return #table.concat(t)", json!(4000)),
    ])
    .await;
}

#[tokio::test]
async fn a_bad_result_names_the_operation_the_path_and_the_type() {
    let (pool, object) = (pool(), kiln(json!({})));
    let source = script("ReviseReplica", "o.spec['a.b'] = {1, {f = print}} return o");
    let error = pool.revise_replica(&source, &object, 1).await.unwrap_err();
    assert_eq!((error.operation(), &*error.fields()[0].field), (Some("ReviseReplica"), r#"result.spec["a.b"][2].f"#));
    assert_eq!(error.fields()[0].cause, "is a function, which JSON cannot hold");

    let source = script("GetReplicas", "return 1, {NODECLAIM = {tolerations = {{key = 5}}}}");
    assert_eq!(
        bad_result(pool.get_replicas(&source, &object).await),
        "InterpretReplica: requirements.NODECLAIM.tolerations[1].key: must be a string, not the number 5"
    );
    assert!(
        bad_result(pool.retain(&script("Retain", "return o.spec"), &object, &object).await).contains("result.kind")
    );
    for (body, says) in [
        ("return nil", "result: must be a table, not nil"),
        ("return {a = 1}", "result: must be a list"),
        ("return {{kind = 'K', name = 'n'}}", "result[1].apiVersion"),
        ("return {{apiVersion = 'v1', kind = 'K', name = ''}}", "result[1].name"),
        (
            "return {{apiVersion = 'v1', kind = 'K', labelSelector = {matchExpressions = {{key = 'a', operator = 'In'}}}}}",
            "In or NotIn",
        ),
        (
            "return {{apiVersion = 'v1', kind = 'K', labelSelector = {matchLabels = {['a b'] = 'c'}}}}",
            "malformed label",
        ),
    ] {
        assert!(
            bad_result(pool.get_dependencies(&script("GetDependencies", body), &object).await).contains(says),
            "{body}"
        );
    }
}
