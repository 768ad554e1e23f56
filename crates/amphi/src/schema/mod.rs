//! JSON Schemas: derived from types, checked at start-up, and applied to arguments and output.

mod coerce;
mod derive;
mod explain;
mod instance;
mod mirrors;

use std::{
    borrow::Cow,
    collections::HashSet,
    sync::{LazyLock, OnceLock},
};

pub(crate) use derive::{Derived, form, input, output};
use jsonschema::{Draft, PatternCache, PatternOptions, Validator};
pub(crate) use mirrors::mirrors;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

use self::instance::Indexed;
use crate::{
    model::Json,
    text::{Node, Tape},
};

/// How deep a schema may nest, and how many objects it may hold.
const MAX_DEPTH: usize = 64;
const MAX_OBJECTS: usize = 20_000;

/// How many patterns are shared between schemas before the cache starts anew.
const MAX_PATTERNS: usize = 1024;

/// The patterns that are known to compile, and their compiled forms.
static PATTERNS: LazyLock<Mutex<(HashSet<String>, PatternCache)>> =
    LazyLock::new(|| Mutex::new((HashSet::new(), PatternCache::new())));

/// A schema that has been checked, and can check values.
pub(crate) struct Schema {
    source: Json,
    /// Built on first use where building cannot fail: most tools of a large server are never called.
    validator: OnceLock<Result<Validator<Indexed>, String>>,
    boolean_property: Option<String>,
}

/// What a walk over a schema finds.
struct Survey {
    objects_left: usize,
    /// It has keywords or patterns that only building it can check.
    is_intricate: bool,
}

impl Schema {
    /// Checks `source`. The error says what is wrong with it.
    pub(crate) fn compile(source: &Json) -> Result<Self, String> {
        let mut survey = Survey { objects_left: MAX_OBJECTS, is_intricate: false };
        if !source.is_object() {
            return Err("it must be a JSON object".into());
        }
        let tape = Tape::bounded(source.as_str(), MAX_DEPTH, usize::MAX).ok();
        let Some(tape) = tape.filter(|tape| survey.walk(tape.root())) else {
            return Err(format!("it may nest {MAX_DEPTH} levels and hold {MAX_OBJECTS} objects"));
        };
        let properties = members(tape.root()).filter(|(keyword, _)| keyword == "properties");
        let mut properties = properties.flat_map(|(_, properties)| members(properties));
        let boolean_property =
            properties.find(|(_, it)| matches!(it.first(), b't' | b'f')).map(|it| it.0.into());
        let schema = Self { source: source.clone(), validator: OnceLock::new(), boolean_property };
        match survey.is_intricate {
            true => schema.validator().map(drop).map_err(String::clone)?,
            false => jsonschema::meta::validate_for::<Indexed>(tape.root())
                .map_err(|error| explain::schema_fault(&error))?,
        }
        Ok(schema)
    }

    fn validator(&self) -> Result<&Validator<Indexed>, &String> {
        self.validator
            .get_or_init(|| build(&self.source.parse().map_err(|it| it.to_string())?))
            .as_ref()
    }

    /// A property of the root whose schema is `true` or `false`.
    pub(crate) fn boolean_property(&self) -> Option<&str> {
        self.boolean_property.as_deref()
    }

    pub(crate) fn source(&self) -> &Json {
        &self.source
    }

    pub(crate) fn admits(&self, value: Node<'_>) -> bool {
        self.validator().is_ok_and(|validator| validator.is_valid(value))
    }

    /// The index of `value`, or the fields that break a rule, with the rules.
    pub(crate) fn check<'a>(&self, value: &'a Json) -> Result<Tape<'a>, String> {
        let tape = Tape::new(value.as_str()).map_err(|_| "it nests too deep")?;
        if self.admits(tape.root()) {
            return Ok(tape);
        }
        let validator = self.validator()?;
        // Finding every fault costs more than a large value is worth.
        Err(match value.as_str().len() < 16 * 1024 {
            true => explain::faults(validator.iter_errors(tape.root())),
            false => explain::faults(validator.validate(tape.root()).err()),
        })
    }

    /// `value` as its sender meant it, if that differs: without nulls for optional fields, and
    /// unless `strict`, with JSON text read where the schema takes no string.
    pub(crate) fn repair(&self, value: &Json, strict: bool) -> Option<Json> {
        coerce::repair(&self.source.parse().ok()?, value, strict)
    }
}

fn build(tree: &Value) -> Result<Validator<Indexed>, String> {
    let draft = Draft::Draft202012.detect(tree);
    if draft == Draft::Unknown {
        return Err(format!("its dialect {} is unknown; use 2020-12 or draft-07", tree["$schema"]));
    }
    let patterns = PATTERNS.lock().1.clone();
    let options = jsonschema::options_for::<Indexed>().with_draft(draft).offline();
    let options =
        options.with_pattern_options(PatternOptions::regex()).with_pattern_cache(patterns);
    options.build(tree).map_err(|error| explain::schema_fault(&error))
}

impl Survey {
    /// Says whether `value` is within the bounds.
    fn walk(&mut self, value: Node<'_>) -> bool {
        match value.first() {
            b'{' if self.objects_left == 0 => false,
            b'{' => {
                self.objects_left -= 1;
                members(value).all(|(keyword, value)| {
                    self.is_intricate |= match &*keyword {
                        "pattern" => value.string().is_some_and(|pattern| !compiles(&pattern)),
                        keyword => keyword.starts_with('$') || keyword == "patternProperties",
                    };
                    self.walk(value)
                })
            }
            b'[' => value.children().all(|item| self.walk(item)),
            _ => true,
        }
    }
}

/// Anything but an object has none.
fn members(value: Node<'_>) -> impl Iterator<Item = (Cow<'_, str>, Node<'_>)> {
    let mut children = (value.first() == b'{').then(|| value.children());
    std::iter::from_fn(move || children.as_mut()?.member())
}

fn compiles(pattern: &str) -> bool {
    if PATTERNS.lock().0.contains(pattern) {
        return true;
    }
    let compiles =
        jsonschema_regex::to_standard_regex(pattern).is_ok_and(|it| Regex::new(&it).is_ok());
    let mut known = PATTERNS.lock();
    if known.0.len() > MAX_PATTERNS {
        *known = (HashSet::new(), PatternCache::new());
    }
    known.0.extend(compiles.then(|| pattern.into()));
    compiles
}
