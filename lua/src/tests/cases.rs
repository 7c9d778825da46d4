//! Worked cases, whose answers are Karmada's unless the name says "ours".

use super::*;

#[tokio::test]
async fn case_01_health_must_be_a_boolean() {
    let result =
        pool().interpret_health(&script("InterpretHealth", "if o.ok then return true end"), &kiln(json!({}))).await;
    assert_eq!(bad_result(result), "InterpretHealth: result: must be a boolean, not nil");
}

async fn replicas(body: &str) -> Result<Value> {
    pool().get_replicas(&script("GetReplicas", body), &kiln(json!({}))).await.map(|pair| json!(pair))
}

#[tokio::test]
async fn case_02_replicas_are_cut_towards_zero() {
    assert_eq!(replicas("return 2.9").await, Ok(json!([2, null])));
    assert_eq!(replicas("return -2.9, {}").await, Ok(json!([-2, {}])));
    assert_eq!(bad_result(replicas("return '3'").await), "InterpretReplica: result: must be a number, not a string");
}

#[tokio::test]
async fn case_03_requirements_are_canonical() {
    let result = replicas("return 1, {resourceRequest={cpu=0.5, x='1.5Gi'}, nodeClaim={}, extra=1}").await;
    assert_eq!(result, Ok(json!([1, {"resourceRequest": {"cpu": "500m", "x": "1536Mi"}}])));
}

#[tokio::test]
async fn case_04_a_components_replicas_are_whole() {
    let get = async |body| {
        pool().get_components(&script("GetComponents", body), &kiln(json!({}))).await.map(|all| json!(all))
    };
    assert_eq!(get("return {{name='a'}}").await, Ok(json!([{"name": "a", "replicas": 0}])));
    assert!(bad_result(get("return {{name='a', replicas=1.5}}").await).contains("result[1].replicas"));
    assert_eq!((get("return nil").await, get("return {}").await), (Ok(json!([])), Ok(json!([]))));
}

async fn revise(spec: Value, body: &str) -> Value {
    pool().revise_replica(&script("ReviseReplica", body), &kiln(spec), 4).await.unwrap()["spec"].take()
}

#[tokio::test]
async fn case_05_empty_values_keep_their_type_and_nulls_go() {
    let spec =
        revise(json!({"m": {}, "l": [], "z": null, "h": [1, null, 2]}), "o.spec.n=p o.spec.fresh={} return o").await;
    assert_eq!(spec, json!({"m": {}, "l": [], "h": [1, 2], "n": 4}));
}

#[tokio::test]
async fn case_06_what_a_script_empties_is_dropped() {
    assert_eq!(revise(json!({"l": [1], "m": {"a": 1}}), "o.spec.l={} o.spec.m.a=nil return o").await, json!({}));
}

#[tokio::test]
async fn case_07_retain_has_both_objects_as_refs() {
    let source = script("Retain", "o.spec.s=p.spec.s o.spec.u=p.spec.t return o");
    let result = pool().retain(&source, &kiln(json!({"x": 1})), &kiln(json!({"s": {}, "t": {}}))).await;
    assert_eq!(result, Ok(kiln(json!({"x": 1, "s": {}}))));
}

#[tokio::test]
async fn case_08_absent_items_are_nil_and_dropping_takes_one_pass() {
    let source = script("AggregateStatus", "o.status={t=type(p), c={}, d={e={}}, l={{}}} return o");
    let status = async |items| pool().aggregate_status(&source, &kiln(json!(1)), items).await.unwrap()["status"].take();
    assert_eq!(status(None).await, json!({"t": "nil", "d": {}, "l": []}));
    assert_eq!(status(Some(&[])).await["t"], "table");
}

async fn reflect(pool: &LuaPool, body: &str) -> Result<Value> {
    pool.reflect_status(&script("ReflectStatus", body), &kiln(json!({}))).await
}

#[tokio::test]
async fn case_09_a_table_must_be_a_list_or_an_object() {
    assert_eq!(reflect(&pool(), "return {}").await, Ok(json!({})));
    for (body, says) in [
        ("return {1, x=2}", "result: is a table with both names and numbers as keys"),
        ("return {[1]=1, [3]=2}", "result: is a list with holes"),
        ("return {a=0/0}", "result.a: is NaN, which JSON cannot hold"),
    ] {
        assert_eq!(bad_result(reflect(&pool(), body).await), format!("InterpretStatus: {says}"));
    }
}

#[tokio::test]
async fn case_10_ours_a_table_reached_twice_is_written_twice() {
    assert_eq!(reflect(&pool(), "local t={1} return {a=t, b=t}").await, Ok(json!({"a": [1], "b": [1]})));
}

#[tokio::test]
async fn case_11_ours_globals_are_fresh() {
    let pool = pool();
    for _ in 0..2 {
        assert_eq!(reflect(&pool, "n=(n or 0)+1 return {n=n}").await, Ok(json!({"n": 1})));
        assert_eq!(pool.idle().0, 1);
    }
}

#[tokio::test]
async fn case_12_built_in_names_are_ordinary_globals() {
    assert_eq!(reflect(&pool(), "error='x' error=nil return {e=error, k=1}").await, Ok(json!({"k": 1})));
}

#[tokio::test]
async fn case_13_pairs_follows_insertion() {
    let body = format!("{KEYS} local t={{}} t.z=1 t.a=2 t.m=3 t.a=nil t.b=1 t.a=4 return keys(t)");
    assert_eq!(run(&body).await, Ok(json!("z a m b")));
}

#[tokio::test]
async fn case_14_sums_take_the_first_style() {
    expect(&[
        ("return kube.resourceAdd()", json!("0")),
        ("return kube.resourceAdd(nil, '250m', '0.75')", json!("1")),
        ("return kube.resourceAdd('1Gi', '512Mi')", json!("1536Mi")),
        ("return kube.resourceAdd('1Gi', '1G')", json!("2073741824")),
        ("return kube.resourceAdd('0', '1Ki', '1Ki')", json!("2Ki")),
    ])
    .await;
}

#[tokio::test]
async fn case_15_sums_are_exact() {
    expect(&[
        ("return kube.resourceAdd('1Ki', '500m')", json!("1024500m")),
        ("return kube.resourceAdd('1Ki', '976')", json!("2000")),
        ("return kube.resourceAdd('1e3', '2e3')", json!("3e3")),
        ("return kube.resourceAdd('0.1n')", json!("1n")),
    ])
    .await;
    expect_raised(&[("return kube.resourceAdd(1, 2)", "must be a string or nil, not a number")]).await;
}

#[tokio::test]
async fn case_16_a_quantity_as_a_number() {
    let body = "local q = kube.getResourceQuantity return {q('250m'), q('2Ki'), q(nil)}";
    assert_eq!(run(body).await, Ok(json!([0.25, 2048, 0])));
    expect_raised(&[
        ("kube.getResourceQuantity('-1')", "not negative"),
        ("kube.getResourceQuantity(2)", "not a number"),
    ])
    .await;
}

#[tokio::test]
async fn case_17_pod_requirements() {
    let template = json!({"spec": {
        "containers": [
            {"resources": {"requests": {"cpu": "200m"}, "limits": {"cpu": "1", "memory": "256Mi"}}},
            {"resources": {"limits": {"cpu": "0.3", "acme.io/fpga": 1, "widgets": 4}}},
        ],
        "initContainers": [{"resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}}],
        "overhead": {"cpu": "50m"},
    }});
    let result = run_on(&pool(), "return kube.accuratePodRequirements(o)", template).await;
    assert_eq!(result, Ok(json!({"resourceRequest": {"cpu": "550m", "memory": "1Gi", "acme.io/fpga": "1"}})));
}

#[tokio::test]
async fn case_18_pod_dependencies() {
    let template = json!({"spec": {
        "serviceAccountName": "default",
        "imagePullSecrets": [{"name": "reg"}],
        "containers": [{"envFrom": [{"configMapRef": {"name": "cfg"}}]}],
        "volumes": [{"configMap": {"name": "cfg"}}, {"persistentVolumeClaim": {"claimName": "data"}}],
    }});
    let wanted = [("ConfigMap", "cfg"), ("Secret", "reg"), ("PersistentVolumeClaim", "data")]
        .map(|(kind, name)| json!({"apiVersion": "v1", "kind": kind, "namespace": "default", "name": name}));
    assert_eq!(run_on(&pool(), "return kube.getPodDependencies(o, nil)", template).await, Ok(json!(wanted)));
}

#[tokio::test]
async fn case_19_the_deadline_stops_loops_and_patterns() {
    times_out("while true do pcall(function() while true do end end) end").await;
    times_out(&format!("return string.find('{}', '.-.-.-.-.-.-b')", "a".repeat(300))).await;
}

#[tokio::test]
async fn case_20_ours_memory_is_capped_and_libraries_are_read_only() {
    let pool = pool();
    let error = run_on(&pool, &doubled("s", "x", 27), Value::Null).await.unwrap_err();
    assert_eq!((error.code(), pool.idle().0), (ErrorCode::ScriptOutOfMemory, 0));
    assert!(run_on(&pool, "string.upper=nil", Value::Null).await.unwrap_err().detail().contains("readonly"));
    assert_eq!(run_on(&pool, "return ('a'):upper()", Value::Null).await, Ok(json!("A")));
}
