use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::rewrite::with_marked_tables;
use trimtab_schemas::quantity::{Quantity, Style, nearest_double};

fn call(call: ScriptCall) -> Result<Value> {
    static POOL: LazyLock<LuaPool> = LazyLock::new(pool);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(POOL.run_script(call)).map(|mut results| results.remove(0))
}

/// Without nulls, and with no list that could give one path both `{}` and `[]`.
fn document() -> impl Strategy<Value = Value> {
    let fraction = any::<f64>().prop_filter("whole", |number| number.is_finite() && number.fract() != 0.0);
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        fraction.prop_map(Value::from),
        any::<String>().prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 48, 4, |inner| {
        prop_oneof![
            (inner.clone(), 0..4_usize).prop_map(|(item, count)| Value::Array(vec![item; count])),
            prop::collection::btree_map(r"[ab1.:*|\\]{0,2}", inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

/// Lua for a value, full of things that look like constructors and are not.
fn expression() -> impl Strategy<Value = String> {
    let leaf = prop::sample::select(vec![
        "1",
        "1e3",
        "0x10",
        "true",
        r#""{""#,
        r#"'}\'{'"#,
        r#""\\""#,
        r#""--{""#,
        "[[{\n]]",
        "[==[]]}]==]",
        "'é{'",
        "\"a\\\n{\"",
        "(...)",
    ]);
    let gap = || prop::sample::select(vec!["", " ", "\n", " -- {\n", " --[[ } ]] ", " --[=[ ]] { \n ]=] ", " --[ {\n"]);
    leaf.prop_map(str::to_owned).prop_recursive(4, 24, 3, move |inner| {
        let fields = (prop::collection::vec((inner.clone(), gap(), any::<bool>()), 1..4), any::<bool>(), gap());
        let table = fields.prop_map(|(fields, named, last)| {
            let field = |(position, (value, gap, computed)): (usize, &(String, &str, bool))| match (named, computed) {
                (false, _) => format!("{gap}{value},"),
                (true, false) => format!("{gap}k{position}{gap}={gap}{value};"),
                (true, true) => format!("{gap}[{gap}'k' .. #{{1}} + {position}0 + 5{gap}] = {value},"),
            };
            format!("{{{}{last}}}", fields.iter().enumerate().map(field).collect::<String>())
        });
        (table, gap(), 0..7).prop_map(|(table, gap, form)| match form {
            0 => format!("id{gap}{table}"),
            1 => format!("box:get{gap}{table}"),
            2 => format!("curry'x'{gap}{table}"),
            3 => format!("curry{{}}{gap}{table}"),
            4 => {
                format!("(function(...) local a, b = {table}{gap}\n(id)(1) if a == b then return end return a end)(2)")
            }
            5 => format!("(#{table} == 9 or {table})"),
            _ => table,
        })
    })
}

fn quantity() -> impl Strategy<Value = Quantity> {
    let style = prop::sample::select(vec![Style::Decimal, Style::Binary, Style::Exponent]);
    (-99_999..99_999_i128, 0..10_u32, 0..12_u32, style).prop_map(|(digits, twos, tens, style)| Quantity {
        nanos: digits * 16_i128.pow(twos) * 10_i128.pow(tens),
        style,
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn json_comes_back_as_it_went(spec in document()) {
        let object = kiln(spec);
        let identity = ScriptCall::new("function F(o) return o end", "F").arguments([object.clone()]).refs([object.clone()]);
        prop_assert_eq!(call(identity), Ok(object));
    }

    #[test]
    fn the_rewrite_keeps_a_scripts_meaning_and_lines(expression in expression()) {
        let source = format!(
            "local function id(x) return x end local box = {{get = function(_, x) return x end}} \
             local function curry() return id end\nfunction G(...) return {expression} end function F() return G(7) end"
        );
        let marked = with_marked_tables(&source).unwrap();
        prop_assert!(crate::compile::compiler().compile(&marked).is_ok(), "{marked}");
        prop_assert_eq!(marked.lines().count(), source.lines().count() + 1);

        let plain = mlua::Lua::new();
        let value: mlua::Value = plain.load(format!("{source} return F()")).eval().unwrap();
        let deadline = crate::engine::Deadline { at: std::time::Instant::now() + Duration::from_secs(120), abandoned: Default::default() };
        let wanted = crate::from_lua::Reader::new(&[], Vec::new(), &deadline).read(&value).unwrap();
        prop_assert_eq!(call(ScriptCall::new(&source, "F")), Ok(wanted));
    }

    #[test]
    fn any_text_can_be_rewritten_or_refused(source in r#"([{}\[\]()=,;'"\\é\n-]|function|end|if| a){0,24}"#) {
        prop_assert!(with_marked_tables(&source).is_none_or(|marked| marked.len() > source.len()));
    }

    #[test]
    fn pairs_agrees_with_a_list_of_first_settings(steps in prop::collection::vec(("[a-f]", any::<bool>()), 0..20)) {
        let (mut order, mut body) = (Vec::<(&str, bool)>::new(), String::new());
        for (key, set) in &steps {
            body += &format!("t.{key} = {} ", if *set { "1" } else { "nil" });
            match order.iter_mut().find(|(known, _)| known == key) {
                Some(entry) => entry.1 = *set,
                None => order.extend(set.then_some((key.as_str(), true))),
            }
        }
        let wanted: Vec<&str> = order.iter().filter(|(_, set)| *set).map(|(key, _)| *key).collect();
        let source = script("F", &format!("{KEYS} local t = {{}} {body} return keys(t)"));
        prop_assert_eq!(call(ScriptCall::new(&source, "F")), Ok(json!(wanted.join(" "))));
    }

    #[test]
    fn a_quantitys_text_reads_back_exactly(a in quantity(), b in quantity()) {
        let text = a.plus(b).unwrap().text().unwrap();
        let read: Quantity = text.parse().unwrap();
        prop_assert_eq!(read.nanos, a.nanos + b.nanos);
        prop_assert_eq!(nearest_double(&text), Ok(format!("{}e-9", read.nanos).parse().unwrap()));
    }

    #[test]
    fn a_written_quantity_is_rounded_up_to_nanos(digits in 0..1_000_000_i128, point in 0..14_u32, suffix in 0..5_usize) {
        let (name, nanos) = [("n", 1), ("m", 1_000_000), ("", 1_000_000_000), ("Mi", 1_000_000_000 << 20), ("e4", 10_i128.pow(13))][suffix];
        let scale = 10_i128.pow(point);
        let fraction = if point == 0 { String::new() } else { format!("{:0width$}", digits % scale, width = point as usize) };
        let read: Quantity = format!("-{}.{fraction}{name}", digits / scale).parse().unwrap();
        prop_assert_eq!(read.nanos, -((digits * nanos + scale - 1) / scale));
    }
}
