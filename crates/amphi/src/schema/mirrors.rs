//! Finds and checks the arguments that a schema marks to be repeated in HTTP headers.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;

use crate::model::{Json, Mirror};

/// The arguments marked in `schema`, after those in `declared`. The error says what is wrong.
pub(crate) fn mirrors(schema: &Json, declared: &[Mirror]) -> Result<Vec<Mirror>, String> {
    let mut all = declared.to_vec();
    static KEYWORD: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(Mirror::KEYWORD));
    if all.is_empty() && KEYWORD.find(schema.as_str().as_bytes()).is_none() {
        return Ok(all);
    }
    let root: Value = schema.parse().map_err(|error| error.to_string())?;
    collect(&root, Some(Vec::new()), &mut all)?;
    let mut checked: Vec<Mirror> = Vec::new();
    for mirror in all {
        let (name, argument) = (&mirror.name, mirror.path.join("."));
        let property = mirror.path.iter().fold(&root, |schema, name| &schema["properties"][name]);
        let types = property["type"]
            .as_array()
            .map_or(std::slice::from_ref(&property["type"]), Vec::as_slice);
        let is_plain = |kind: &Value| ["string", "integer", "boolean"].iter().any(|it| kind == it);
        if checked.contains(&mirror) {
            continue;
        } else if http::HeaderName::try_from(name).is_err() {
            return Err(format!("{name:?} cannot be part of a header's name"));
        } else if !types.iter().any(is_plain)
            || !types.iter().all(|it| is_plain(it) || it == "null")
        {
            return Err(format!(
                "`{argument}` must be a string, integer or boolean to go in a header"
            ));
        } else if checked.iter().any(|other| other.name.eq_ignore_ascii_case(name)) {
            return Err(format!("two arguments go in the header {name:?}"));
        }
        checked.push(mirror);
    }
    Ok(checked)
}

/// `path` is `None` below anything other than `properties`.
fn collect(
    schema: &Value,
    path: Option<Vec<String>>,
    found: &mut Vec<Mirror>,
) -> Result<(), String> {
    if let Value::Array(branches) = schema {
        return branches.iter().try_for_each(|branch| collect(branch, None, found));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), &path, value) {
            (Mirror::KEYWORD, Some(path), Value::String(name)) if !path.is_empty() => {
                found.push(Mirror { path: path.clone(), name: name.clone() });
            }
            (Mirror::KEYWORD, ..) => {
                return Err(format!(
                    "`{keyword}` must be a string, on a property reached through `properties` alone"
                ));
            }
            ("properties", _, Value::Object(properties)) => {
                for (name, property) in properties {
                    let path =
                        path.as_ref().map(|path| [&path[..], std::slice::from_ref(name)].concat());
                    collect(property, path, found)?;
                }
            }
            ("const" | "default" | "enum" | "examples", ..) => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}
