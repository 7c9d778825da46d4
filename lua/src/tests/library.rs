//! The gopher-lua behaviour that scripts lean on, the `kube` library, and whole documents.

use trimtab_schemas::{Health, InterpretRequest, Interpreter, InterpreterSet, Operation, StatusItem};

use super::*;

#[tokio::test]
async fn keys_come_in_the_order_they_were_set() {
    for (body, wanted) in [
        ("return keys({z = 1, 'x', a = 2; 'y', [9] = 1, [5] = 1, [0] = 1, [false] = 1})", "1 2 5 9 z a 0 false"),
        ("local k = 'q' return keys({z = 1, [k] = {[k .. k] = 1}, ['a.b'] = 3, [ [[c]] ] = 4})", "z q a.b c"),
        ("local t = {a = nil, z = 1} t.a = 1 return keys(t)", "z a"),
        (
            "local t = {z = function() local x, a = 1, 2; if x then b = 1 end return x, a end, y = 1} t.a = 1 return keys(t)",
            "z y a",
        ),
        ("return keys({['z'] = pcall(function() return {['x'] = error()} end), ['a'] = 1})", "z a"),
        ("o.k = 1 o.b = nil o.a = 1 o.b = 1 return keys(o)", "b m z k a"),
        ("o.m.z = 1 o.m.a = 1 return keys(o.m)", "z a"),
        (
            "local t, s = {z = 1, a = 2, m = 3}, '' for k in next, t do s = s .. k t[k] = nil end return s .. tostring(next(t))",
            "zamnil",
        ),
        ("local t, s = {z = 1, a = 2, m = 3}, '' for k in pairs(t) do s = s .. k t.a = nil end return s", "zm"),
        ("return keys\n-- {\n{z = 1, a = 2}", "z a"),
        ("local t = {z = 1, a = 2}\n(print)() return keys(t)", "z a"),
        ("local _t0_mark = 1 return keys{z = _t0_mark, a = 2}", "z a"),
    ] {
        let result = run_on(&pool(), &format!("{KEYS} {body}"), json!({"z": 1, "b": 2, "m": {}})).await;
        assert_eq!(result, Ok(json!(wanted)), "{body}");
    }
    let many: Vec<String> = (0..1000).rev().map(|number| format!("k{number}")).collect();
    assert_eq!(run(&format!("{KEYS} return keys({{{} = 1}})", many.join(" = 1, "))).await, Ok(json!(many.join(" "))));
}

#[tokio::test]
async fn luaus_own_syntax_is_accepted() {
    expect(&[
        ("local t: {a: number} = {a = 1} t.a += 1 return t", json!({"a": 2})),
        ("return `{1 + 1} and {`{3}`}`", json!("2 and 3")),
        ("return {f = (function() return if o then 1 else 2 end)()}", json!({"f": 2})),
    ])
    .await;
}

#[tokio::test]
async fn numbers_formats_and_lists_behave_as_in_gopher_lua() {
    expect(&[
        ("return 'n' .. 6/2 .. ' ' .. 2^53 .. ' ' .. 1/3", json!("n3 9007199254740992 0.3333333333333333")),
        ("return {'2' * 3, tonumber(nil) or 'nil', math.mod(7, 3)}", json!([6, "nil", 1])),
        (
            "return string.format('%d%% %s %s %v %5v|%-3s|%.2f', 2.9, true, nil, 1.5, 'a', 1, 2)",
            json!("2% true nil 1.5     a|1  |2.00"),
        ),
        (
            "return {table.concat({'a', 'b'}, ',', 0, 9), table.concat({'a'}, ',', 3), table.concat({})}",
            json!(["a,b", "", ""]),
        ),
        ("local t = {3, 1, 2} table.sort(t) table.insert(t, 1, table.remove(t)) return t", json!([3, 1, 2])),
        ("local t = {3, 1, 2} table.sort(t, function(a, b) return a > b end) return t", json!([3, 2, 1])),
        ("return os.date('!%F %P %T %%F 100%', 1700000645)", json!("2023-11-14 pm %T %F 100%")),
        ("return string.format('%d %.2f %q %x %d', nil, true, nil, 'a')", json!("nil true \"nil\" a nil")),
        (
            "local t, ids = {}, '' for i = 1, 5 do t[i] = {k = i * 7 % 3, i = i} end
             table.sort(t, function(a, b) return a.k <= b.k end) for i = 1, 5 do ids = ids .. t[i].i end return ids",
            json!("34152"),
        ),
        (
            "local t = {} for i = 1, 30 do t[i] = i % 2 end table.sort(t, function(a, b) return a >= b end) return table.concat(t)",
            json!("1".repeat(15) + &"0".repeat(15)),
        ),
        ("return os.date('!%Y-%m-%dT%H:%M:%SZ', 86400)", json!("1970-01-02T00:00:00Z")),
        (
            "type = function() return 'mine' end math = {floor = type} return {type(1), math.floor(1)}",
            json!(["mine", "mine"]),
        ),
    ])
    .await;
}

#[tokio::test]
async fn quantities_have_one_canonical_text() {
    for (given, wanted) in [
        ("1.5", "1500m"),
        ("2000", "2k"),
        ("5e-1", "500e-3"),
        (".5", "500m"),
        ("+5.", "5"),
        ("-0Ki", "0"),
        ("1E", "1E"),
        ("1E3", "1e3"),
        ("10e-1", "1"),
        ("0.5Ki", "512"),
        ("-1.5Gi", "-1536Mi"),
        ("9Ei", "9223372036854775807"),
        ("-1e-99999", "-1e-9"),
        ("0e99999", "0"),
        ("1001E", "1001E"),
        ("0.9765625Ki", "1k"),
    ] {
        assert_eq!(run(&format!("return kube.resourceAdd('{given}')")).await, Ok(json!(wanted)), "{given}");
    }
    for given in ["", "1K", " 1", "1 Gi", ".", "Ki", "1e", "1e1.5", "1.2.3", "--1", "1ki", "1mm"] {
        expect_raised(&[(&format!("kube.resourceAdd('{given}')"), "is not a quantity")]).await;
    }
    assert_eq!(run("return kube.getResourceQuantity('1e100')").await, Ok(json!(1e100)));
}

#[tokio::test]
async fn pod_requirements_round_up_and_carry_the_node_claim() {
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]});
    let requests = json!({
        "cpu": "1u", "memory": "0.5", "hugepages-2Mi": "4194304", "ephemeral-storage": "1k", "pods": 0,
        "attachable-volumes-x": 2000, "requests.a/b": 1, "Bad_Domain/x": 1,
    });
    let template = json!({"spec": {
        "containers": [{"resources": {"requests": requests}}, {"resources": {"limits": {"cpu": " 1u "}}}],
        "resources": {"requests": {"cpu": "9"}},
        "nodeSelector": {"disk": ""},
        "tolerations": [{"key": "k", "value": "", "tolerationSeconds": 0, "more": 1}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "priorityClassName": "high",
    }});
    let mut wanted = json!({
        "resourceRequest": {"cpu": "2m", "memory": "1", "hugepages-2Mi": "4Mi", "ephemeral-storage": "1k", "attachable-volumes-x": "2k"},
        "nodeClaim": {"nodeSelector": {"disk": ""}, "tolerations": [{"key": "k", "tolerationSeconds": 0}], "hardNodeAffinity": terms},
    });
    let source = script("GetReplicas", "return 1, kube.accuratePodRequirements(o)");
    assert_eq!(json!(pool().get_replicas(&source, &template).await.unwrap().1), wanted);
    wanted["priorityClassName"] = json!("high");
    let copying =
        LuaPool::new(LuaSettings::default().copy_priority_class(true).deadline(Duration::from_secs(120))).unwrap();
    assert_eq!(json!(copying.get_replicas(&source, &template).await.unwrap().1), wanted);

    expect(&[
        ("return kube.accuratePodRequirements({})", Value::Null),
        ("return kube.getPodDependencies({}, 'a')", Value::Null),
    ])
    .await;
    expect_raised(&[
        ("kube.accuratePodRequirements({spec = {containers = 'x'}})", "template.spec.containers must be a list"),
        ("kube.accuratePodRequirements(nil)", "must be a table"),
        ("kube.getPodDependencies({})", "takes 2 arguments, not 1"),
        ("kube.getResourceQuantity()", "takes 1 argument, not 0"),
    ])
    .await;
}

#[tokio::test]
async fn pod_dependencies_are_found_in_every_place() {
    let named = |name: &str| json!({"name": name});
    let mut volumes = vec![
        json!({"secret": {"secretName": "s4", "optional": true}}),
        json!({"azureFile": {"secretName": "s5"}}),
        json!({"projected": {"sources": [{"secret": named("s6")}, {"configMap": named("c3")}, {"configMap": named("")}]}}),
        json!({"csi": {"nodePublishSecretRef": named("s7")}}),
        json!({"unknown": {"secretRef": named("no")}}),
    ];
    let drivers = ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"];
    volumes.extend(drivers.map(|driver| json!({driver: {"secretRef": named(&format!("v-{driver}"))}})));
    let template = json!({"spec": {
        "serviceAccountName": "robot",
        "initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": named("c2")}}, {"valueFrom": {"secretKeyRef": named("s3")}}]}],
        "ephemeralContainers": [{"envFrom": [{"secretRef": named("s2")}, {"configMapRef": named("c1")}]}],
        "volumes": volumes,
    }});
    let body = "local all = {} for i, d in ipairs(kube.getPodDependencies(o, 7)) do all[i] = d.namespace .. d.kind:sub(1, 3) .. d.name end return table.concat(all, ' ')";
    let wanted = format!(
        "7Conc1 7Conc2 7Conc3 7Secs2 7Secs3 7Secs4 7Secs5 7Secs6 7Secs7 7Secv-{} 7Serrobot",
        drivers.join(" 7Secv-")
    );
    assert_eq!(run_on(&pool(), body, template).await, Ok(json!(wanted)));
}

#[tokio::test]
async fn items_leave_out_what_is_false_or_empty() {
    let items =
        [StatusItem::new("a"), StatusItem::new("b").applied(true).status(json!({"n": 1})).health(Health::Unknown)];
    let result = pool()
        .aggregate_status(&script("AggregateStatus", "o.status = p return o"), &kiln(json!(1)), Some(&items))
        .await;
    let wanted =
        json!([{"clusterName": "a"}, {"clusterName": "b", "applied": true, "status": {"n": 1}, "health": "Unknown"}]);
    assert_eq!(result.unwrap()["status"], wanted);
}

#[tokio::test]
async fn a_kind_has_one_script_for_each_operation_but_dependencies() {
    let document = |name: &str, operation: Operation, body: &str| {
        Interpreter::new(name, "pottery.example/v1", "Kiln").with_script(operation, script(operation.function(), body))
    };
    let health = |name, verdict| document(name, Operation::InterpretHealth, verdict);
    let (pool, mut set) = (pool(), InterpreterSet::new());
    let ask = async |set: &InterpreterSet, operation| {
        pool.interpret(set, &InterpretRequest::new(operation, kiln(json!(1)))).await
    };

    pool.register(&mut set, health("b", "return true").with_script(Operation::InterpretStatus, " \n")).await.unwrap();
    assert_eq!(
        pool.register(&mut set, health("a", "return false")).await.unwrap_err().code(),
        ErrorCode::DuplicateScript
    );
    assert_eq!(ask(&set, Operation::InterpretHealth).await.unwrap().healthy, Some(true));
    pool.register(&mut set, health("b", "return false")).await.unwrap();
    assert_eq!(ask(&set, Operation::InterpretHealth).await.unwrap().healthy, Some(false));
    assert!(!ask(&set, Operation::InterpretStatus).await.unwrap().configured);
    let bulk: InterpreterSet = [health("b", "return false"), health("a", "return true")].into_iter().collect();
    assert_eq!(ask(&bulk, Operation::InterpretHealth).await.unwrap().healthy, Some(true));

    let needing = |name, first: &str| {
        let body = format!(
            "return {{{{apiVersion='v1', kind='K', name='{first}'}}, {{APIVERSION='v1', Kind='K', name='m'}}}}"
        );
        document(name, Operation::InterpretDependency, &body)
    };
    pool.register(&mut set, needing("c", "z")).await.unwrap();
    pool.register(&mut set, needing("d", "a")).await.unwrap();
    let found = ask(&set, Operation::InterpretDependency).await.unwrap().dependencies.unwrap();
    assert_eq!(found.iter().map(ToString::to_string).collect::<Vec<_>>(), ["K a", "K m", "K z"]);
    pool.register(&mut set, document("e", Operation::InterpretDependency, "error('no')")).await.unwrap();
    assert_eq!(ask(&set, Operation::InterpretDependency).await.unwrap_err().code(), ErrorCode::ScriptFailed);
}
