//! Turns `NAME=VALUE` words into arguments, typed by a schema.

use amphi::{Json, Result};
use serde_json::Value;

use crate::{mistake, terminal::note};

/// How far `$ref`, `anyOf` and their like are followed.
const MAX_DEPTH: usize = 8;

pub fn pairs(words: &[String]) -> Result<Vec<(&str, &str)>> {
    let pair = |word| {
        str::split_once(word, '=')
            .filter(|(name, _)| !name.is_empty())
            .ok_or_else(|| mistake(format!("An argument is NAME=VALUE, which {word:?} is not")))
    };
    words.iter().map(|word| pair(word)).collect()
}

/// The arguments that `words` stand for. A list is given as JSON, or by repeating its name.
pub fn typed(words: &[String], schema: &Json) -> Result<Json> {
    let (pairs, root) = (pairs(words)?, schema.parse::<Value>()?);
    let mut members: Vec<(&str, Json)> = Vec::new();
    for (name, text) in &pairs {
        if members.iter().any(|(earlier, _)| earlier == name) {
            continue;
        }
        let texts: Vec<_> = pairs.iter().filter(|it| it.0 == *name).map(|it| it.1).collect();
        let forms = inner(&branches(&root, &root, 0), &root, |it| &it["properties"][name]);
        if !root["properties"].is_null() && forms.iter().all(|form| form.is_null()) {
            note(&format!("amphi: the tool's schema has no argument {name:?}; it is sent anyway"));
        }
        let whole = value(name, text, &forms);
        let value = if texts.len() == 1 && whole.is_ok() {
            whole?
        } else if types(&forms).contains(&"array") {
            let items = inner(&forms, &root, |it| &it["items"]);
            let items = texts.iter().map(|text| value(name, text, &items));
            Json::array(items.collect::<Result<Vec<_>>>()?)
        } else {
            whole?;
            return Err(mistake(format!("`{name}` is given twice, and is not a list")));
        };
        members.push((name, value));
    }
    Ok(Json::object(members))
}

fn value(name: &str, text: &str, forms: &[&Value]) -> Result<Json> {
    let (types, parsed) = (types(forms), text.parse::<Json>().ok());
    let kind = parsed.as_ref().and_then(|it| it.parse::<Value>().ok()).map(|it| type_of(&it));
    let fits = kind.is_some_and(|kind| match kind {
        _ if types.is_empty() => true,
        // Where text is allowed, `null` is a word like any other, and quotes are part of it.
        "string" | "null" if types.contains(&"string") => false,
        "integer" => types.contains(&"integer") || types.contains(&"number"),
        kind => types.contains(&kind),
    });
    match parsed {
        Some(json) if fits => Ok(json),
        _ if types.is_empty() || types.contains(&"string") => Ok(Json::string(text)),
        _ => Err(mistake(format!("`{name}` takes {}, which {text:?} is not", types.join(" or ")))),
    }
}

/// `schema`, and all that it refers to or is made of.
fn branches<'a>(schema: &'a Value, root: &'a Value, depth: usize) -> Vec<&'a Value> {
    let referred = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
    let parts = ["anyOf", "oneOf", "allOf"].map(|key| schema[key].as_array());
    let mut all = vec![schema];
    for part in referred.into_iter().chain(parts.into_iter().flatten().flatten()) {
        if depth < MAX_DEPTH && all.len() < 256 {
            all.extend(branches(part, root, depth + 1));
        }
    }
    all
}

fn inner<'a>(
    forms: &[&'a Value],
    root: &'a Value,
    pick: impl Fn(&'a Value) -> &'a Value,
) -> Vec<&'a Value> {
    forms.iter().flat_map(|form| branches(pick(form), root, 0)).collect()
}

fn types<'a>(forms: &[&'a Value]) -> Vec<&'a str> {
    let mut all = Vec::new();
    for form in forms {
        let several = form["type"].as_array().into_iter().flatten();
        all.extend(several.chain([&form["type"]]).filter_map(Value::as_str));
        let values = form["enum"].as_array().into_iter().flatten();
        all.extend(values.chain(form.get("const")).map(|it| -> &str { type_of(it) }));
    }
    all.sort_unstable();
    all.dedup();
    all
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
