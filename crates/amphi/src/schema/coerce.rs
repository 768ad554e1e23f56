//! Reads arguments as models really send them.

use serde_json::Value;

use crate::model::Json;

/// How many schemas may bear on one value; more can only be a loop of references.
const MAX_BRANCHES: usize = 256;

/// Text that holds JSON can hold more such text, so depth is counted here too.
const MAX_DEPTH: usize = 128;

pub(super) fn repair(root: &Value, value: &Json, strict: bool) -> Option<Json> {
    Repair { root, strict }.value(vec![root], value, MAX_DEPTH)
}

struct Repair<'a> {
    root: &'a Value,
    strict: bool,
}

impl<'a> Repair<'a> {
    /// The repaired value, or `None` if it stays as it is.
    fn value(&self, schemas: Vec<&'a Value>, value: &Json, depth: usize) -> Option<Json> {
        let depth = depth.checked_sub(1).filter(|_| !schemas.is_empty())?;
        let takes =
            |kind| schemas.iter().any(|schema| self.takes(schema, kind, &mut { MAX_BRANCHES }));
        if let Some(text) = value.text() {
            if self.strict || takes("string") {
                return None;
            }
            let parsed =
                text.parse::<Json>().ok().filter(|it| !it.is_null() && takes(kind_of(it)))?;
            return Some(self.value(schemas, &parsed, depth).unwrap_or(parsed));
        }
        match kind_of(value) {
            // A value of the wrong type is not worth taking apart.
            kind @ ("object" | "array") if !takes(kind) => None,
            "object" => self.object(&self.branches(schemas), value, depth),
            "array" => self.array(&self.branches(schemas), value, depth),
            // `2.0` is an integer to a schema, and not to serde.
            "integer" if value.as_str().contains(['.', 'e', 'E']) && !takes("number") => {
                let whole =
                    value.parse::<f64>().ok().filter(|it| it.abs() < (1_u64 << 53) as f64)?;
                Some(Json::checked((whole as i64).to_string()))
            }
            _ => None,
        }
    }

    fn object(&self, branches: &[&'a Value], value: &Json, depth: usize) -> Option<Json> {
        let mut changed = false;
        let mut members = value.members();
        members.retain_mut(|(name, member)| {
            let of = |keyword| branches.iter().filter_map(move |schema| schema.get(keyword));
            let mut schemas: Vec<_> = of("properties").filter_map(|it| it.get(&*name)).collect();
            let declared = !schemas.is_empty();
            if !declared {
                schemas.extend(of("additionalProperties").filter(|it| it.is_object()));
            }
            if member.is_null() {
                let absent = declared
                    && !schemas.iter().any(|it| self.takes(it, "null", &mut { MAX_BRANCHES }));
                changed |= absent;
                return !absent;
            }
            if let Some(repaired) = self.value(schemas, member, depth) {
                (*member, changed) = (repaired, true);
            }
            true
        });
        changed.then(|| Json::object(members))
    }

    fn array(&self, branches: &[&'a Value], value: &Json, depth: usize) -> Option<Json> {
        let (mut patched, mut index) = (Patched::new(value), 0);
        value.each_item(|item| {
            let schemas = branches.iter().filter_map(|schema| {
                let tuple = schema.get("prefixItems").or(schema.get("items"));
                tuple
                    .and_then(|it| it.get(index))
                    .or(schema.get("items").filter(|it| it.is_object()))
            });
            if let Some(repaired) = self.value(schemas.collect(), &item, depth) {
                patched.replace(&item, &repaired);
            }
            index += 1;
        });
        patched.finish()
    }

    /// `schemas`, and all that they refer to or combine.
    fn branches(&self, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut next = 0;
        while let Some(&schema) = schemas.get(next).filter(|_| schemas.len() < MAX_BRANCHES) {
            let combined = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|it| list(schema, it));
            for branch in combined.chain(self.target(schema)) {
                if !schemas.iter().any(|seen| std::ptr::eq(*seen, branch)) {
                    schemas.push(branch);
                }
            }
            next += 1;
        }
        schemas
    }

    /// Whether `schema` could admit a value of this type. In doubt it could.
    fn takes(&self, schema: &'a Value, kind: &str, budget: &mut usize) -> bool {
        let Some(left) = budget.checked_sub(1) else { return true };
        *budget = left;
        let fits = |name: &str| name == kind || (name == "number" && kind == "integer");
        let is_kind = |value: &Value| fits(kind_of(&value.clone().into()));
        let typed = match &schema["type"] {
            Value::String(name) => fits(name),
            Value::Array(names) => names.iter().filter_map(Value::as_str).any(fits),
            _ => true,
        };
        typed
            && schema.get("enum").is_none_or(|_| list(schema, "enum").any(is_kind))
            && schema.get("const").is_none_or(is_kind)
            && list(schema, "allOf")
                .chain(self.target(schema))
                .all(|it| self.takes(it, kind, budget))
            && ["anyOf", "oneOf"].into_iter().all(|keyword| {
                schema.get(keyword).is_none()
                    || list(schema, keyword).any(|it| self.takes(it, kind, budget))
            })
    }

    fn target(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
    }
}

/// A value, with some of its parts replaced, in their order.
struct Patched<'a> {
    rest: &'a str,
    done: String,
}

impl<'a> Patched<'a> {
    fn new(value: &'a Json) -> Self {
        Self { rest: value.as_str(), done: String::new() }
    }

    fn replace(&mut self, part: &Json, with: &Json) {
        let start = part.as_str().as_ptr().addr() - self.rest.as_ptr().addr();
        self.done.extend([&self.rest[..start], with.as_str()]);
        self.rest = &self.rest[start + part.as_str().len()..];
    }

    /// `None` if nothing was replaced.
    fn finish(self) -> Option<Json> {
        (!self.done.is_empty()).then(|| Json::checked(self.done + self.rest))
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema[keyword].as_array().into_iter().flatten()
}

fn kind_of(value: &Json) -> &'static str {
    match value.as_str().as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ if value.parse::<f64>().is_ok_and(|number| number.fract() == 0.0) => "integer",
        _ => "number",
    }
}
