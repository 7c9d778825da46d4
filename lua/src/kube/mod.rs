//! The `kube` library that scripts can require.

mod dependencies;
mod requirements;

use mlua::{Lua, MultiValue, Table, Value as LuaValue};
use serde_json::Value;

use crate::engine::{Deadline, to_lua};
use crate::from_lua::{Reader, describe, number};
use crate::shape::Shape;
use trimtab_schemas::quantity::{Quantity, nearest_double};

/// Each function returns a message, or else nil and its result, so that the sandbox can raise plain text.
pub(crate) fn library(lua: &Lua, copy_priority_class: bool) -> mlua::Result<Table> {
    type Body = Box<dyn Fn(&Lua, &[LuaValue]) -> Result<Value, String> + Send>;
    let functions: [(&str, Body); 4] = [
        ("resourceAdd", Box::new(resource_add)),
        ("getResourceQuantity", Box::new(resource_quantity)),
        ("getPodDependencies", Box::new(pod_dependencies)),
        (
            "accuratePodRequirements",
            Box::new(move |lua, arguments| {
                let [template] = exactly(arguments)?;
                requirements::of(&read_template(lua, template, &requirements::TEMPLATE)?["spec"], copy_priority_class)
            }),
        ),
    ];
    let library = lua.create_table()?;
    for (name, body) in functions {
        let call = move |lua: &Lua, arguments: MultiValue| match body(lua, &arguments.into_vec()) {
            Ok(result) => Ok((None, to_lua(lua, &result)?)),
            Err(message) => Ok((Some(message), LuaValue::Nil)),
        };
        library.set(name, lua.create_function(call)?)?;
    }
    Ok(library)
}

fn exactly<const N: usize>(arguments: &[LuaValue]) -> Result<&[LuaValue; N], String> {
    arguments
        .try_into()
        .map_err(|_| format!("takes {N} argument{}, not {}", if N == 1 { "" } else { "s" }, arguments.len()))
}

/// Nil stands for zero. Text that is too long for a quantity is cut, and still too long.
fn quantity_text(argument: &LuaValue) -> Result<String, String> {
    match argument {
        LuaValue::Nil => Ok("0".to_owned()),
        LuaValue::String(text) => {
            let bytes = text.as_bytes();
            Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).into_owned())
        }
        other => Err(format!("a quantity must be a string or nil, not {}", describe(other))),
    }
}

fn resource_add(_: &Lua, arguments: &[LuaValue]) -> Result<Value, String> {
    let sum =
        arguments.iter().try_fold(Quantity::default(), |sum, argument| sum.plus(quantity_text(argument)?.parse()?))?;
    sum.text().map(Value::String)
}

fn resource_quantity(_: &Lua, arguments: &[LuaValue]) -> Result<Value, String> {
    let [quantity] = exactly(arguments)?;
    match nearest_double(&quantity_text(quantity)?)? {
        number if number >= 0.0 && number.is_finite() => Ok(number.into()),
        number => Err(format!("the quantity must be finite and not negative, not {number}")),
    }
}

fn pod_dependencies(lua: &Lua, arguments: &[LuaValue]) -> Result<Value, String> {
    let [template, namespace] = exactly(arguments)?;
    let namespace = match (namespace, number(namespace)) {
        (LuaValue::Nil, _) => "default".to_owned(),
        // It is copied for every dependency, outside the script's memory.
        (LuaValue::String(text), _) if text.as_bytes().len() > 256 => {
            return Err("the namespace is over 256 bytes long".to_owned());
        }
        (LuaValue::String(text), _) => text.to_string_lossy(),
        (_, Some(number)) => number.to_string(),
        (other, _) => return Err(format!("the namespace must be a string or nil, not {}", describe(other))),
    };
    Ok(dependencies::of(&read_template(lua, template, &dependencies::TEMPLATE)?["spec"], &namespace))
}

fn read_template(lua: &Lua, template: &LuaValue, shape: &Shape) -> Result<Value, String> {
    if !template.is_table() {
        return Err(format!("the pod template must be a table, not {}", describe(template)));
    }
    let deadline = lua.app_data_ref::<Deadline>().ok_or("no call is under way")?;
    let read = Reader::new(&[], Vec::new(), &deadline).read(template).and_then(|json| shape.read(&json));
    read.map_err(|fault| format!("template{fault}"))
}

/// The items of a list that may be absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
