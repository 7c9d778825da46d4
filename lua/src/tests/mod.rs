mod cases;
mod faults;
mod library;
mod properties;
mod sandbox;

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_schemas::{Error, ErrorCode, Result};

use crate::{LuaPool, LuaSettings, ScriptCall};

/// One interpreter, and a deadline that only a script which never ends can meet.
fn pool() -> LuaPool {
    LuaPool::new(LuaSettings::default().size(1).deadline(Duration::from_secs(120))).unwrap()
}

fn script(function: &str, body: &str) -> String {
    format!("local kube = require('kube') function {function}(o, p) {body}\nend")
}

fn kiln(spec: Value) -> Value {
    json!({"apiVersion": "pottery.example/v1", "kind": "Kiln", "spec": spec})
}

async fn run_on(pool: &LuaPool, body: &str, argument: Value) -> Result<Value> {
    let call = ScriptCall::new(&script("F", body), "F").arguments([argument]);
    pool.run_script(call).await.map(|mut results| results.remove(0))
}

async fn run(body: &str) -> Result<Value> {
    run_on(&pool(), body, Value::Null).await
}

/// Checks what each body returns.
async fn expect(rows: &[(&str, Value)]) {
    let pool = pool();
    for (body, wanted) in rows {
        assert_eq!(run_on(&pool, body, Value::Null).await.as_ref(), Ok(wanted), "{body}");
    }
}

/// Checks that each body raises an error with these words.
async fn expect_raised(rows: &[(&str, &str)]) {
    let pool = pool();
    for (body, words) in rows {
        let error = run_on(&pool, body, Value::Null).await.expect_err(body);
        assert!(error.code() == ErrorCode::ScriptFailed && error.detail().contains(words), "{body}: {error:?}");
    }
}

#[track_caller]
fn bad_result<T: std::fmt::Debug>(result: Result<T>) -> String {
    let error: Error = result.unwrap_err();
    assert_eq!(error.code(), ErrorCode::ScriptBadResult, "{error}");
    error.to_string()
}

/// The script is stopped, and the interpreter's place serves the next call.
async fn times_out(body: &str) {
    let pool = pool();
    let error = run_on(&pool.with_deadline(Duration::from_millis(200)), body, Value::Null).await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::ScriptTimeout, "{body}: {error}");
    assert_eq!(pool.idle().0, 0);
    assert_eq!(run_on(&pool, "return 1", Value::Null).await, Ok(json!(1)));
}

/// Lua for a local `name` that is `text` doubled this often.
fn doubled(name: &str, text: &str, times: u32) -> String {
    format!("local {name} = '{text}' for _ = 1, {times} do {name} = {name} .. {name} end ")
}

const KEYS: &str = "local function keys(t) local all = {} for k in pairs(t) do all[#all + 1] = tostring(k) end return table.concat(all, ' ') end ";
