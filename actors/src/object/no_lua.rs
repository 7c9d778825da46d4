//! Takes the pool's part in a build without the `lua` feature. Only kinds that have no interpreter can be edited there.

use serde_json::Value;
use trimtab_schemas::{
    Error, ErrorCode, InterpretRequest, Interpretation, Interpreter, InterpreterSet, Result, StatusItem,
};

#[derive(Clone, Default)]
pub struct LuaPool;

pub(super) fn unsupported() -> Error {
    Error::new(ErrorCode::Unsupported, "this call needs scripts, and this program was built without the `lua` feature")
}

/// Declares the pool's calls, which all fail.
macro_rules! refused {
    ($($name:ident($($argument:ty),+) -> $answer:ty;)+) => {$(
        pub(super) async fn $name(&self, $(_: $argument),+) -> Result<$answer> {
            Err(unsupported())
        }
    )+};
}

impl LuaPool {
    pub(super) fn size(&self) -> usize {
        1
    }

    refused! {
        check_interpreter(&Interpreter) -> ();
        interpret(&InterpreterSet, &InterpretRequest) -> Interpretation;
        interpret_health(&str, &Value) -> bool;
        reflect_status(&str, &Value) -> Value;
        aggregate_status(&str, &Value, Option<&[StatusItem]>) -> Value;
    }
}
