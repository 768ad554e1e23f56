//! The input is a tool's argument. The server must read it as `serde_json` does.

#![no_main]

use std::{
    collections::BTreeMap,
    fmt,
    sync::{LazyLock, Mutex},
};

use amphi::{Json, Server, Tool};
use amphi_fuzz::{Endpoint, Reply, Tree, Unread, depth, dice};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(text) = str::from_utf8(input) {
        assert_eq!(call("text", Value::from(text).to_string()).said().as_deref(), Ok(text));
    }
    match (Tree::parse(message("raw", input)), Tree::parse(input)) {
        (Err(Unread::Deep), _) => assert!(call("raw", input).code().is_some()),
        (Err(Unread::Syntax), _) => assert_eq!(call("raw", input).code(), Some(-32700)),
        // It closes the brackets around it, and so is more than an argument.
        (Ok(_), Err(_)) => {}
        (Ok(_), Ok(tree)) => {
            let text = str::from_utf8(input).unwrap().trim_ascii();
            assert_eq!(call("raw", input).said().as_deref(), Ok(text));
            check_parts(&text.parse().unwrap(), &tree);
            check_equality(text, &tree);
            check_index(text, &tree);
            check_types(text, &tree);
            check_validation(text, &tree);
        }
    }
});

static SERVER: LazyLock<Endpoint> = LazyLock::new(|| {
    let tools = [
        Tool::new("raw", async |it: Argument<Json>| it.value.to_string()),
        Tool::new("text", async |it: Argument<String>| it.value),
        Tool::new("walk", async |_: Argument<Walked>| "walked"),
        Tool::new("typed", async |it: Argument<Typed>| format!("{:?}", it.value)),
    ];
    // With this schema nothing is refused or repaired before it is read.
    let tools = tools.map(|tool| tool.input_schema(json!({"type": "object"})));
    let checked = Tool::new("checked", async |_: Json| "valid").input_schema(schema());
    let server = Server::new("fuzz", "1").strict_arguments().tool(checked);
    Endpoint::start(tools.into_iter().fold(server, Server::tool))
});

#[derive(Deserialize, JsonSchema)]
struct Argument<T> {
    value: T,
}

fn message(tool: &str, value: &[u8]) -> Vec<u8> {
    // Strings are read in blocks, so they should start and end at any place in one.
    let [before, after] = [0, 1].map(|side| " ".repeat(dice((side, value)) % 64));
    let head = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"#;
    let head = format!(r#"{head}"{tool}","arguments":{{"value":{before}"#);
    [head.as_bytes(), value, after.as_bytes(), b"}}}"].concat()
}

fn call(tool: &str, value: impl AsRef<[u8]>) -> Reply {
    let reply = SERVER.post(message(tool, value.as_ref()));
    assert!(!reply.text.contains(['\n', '\r', '\u{2028}', '\u{2029}']), "{reply:?}");
    reply
}

/// `Json` comes apart into the same members and items.
fn check_parts(json: &Json, tree: &Tree) {
    let (members, items) = (json.members(), json.items());
    let expected = if let Tree::Array(items) = tree { &items[..] } else { &[] };
    assert_eq!((members.len(), items.len()), (tree.members().len(), expected.len()));
    items.iter().zip(expected).for_each(|(item, tree)| check_parts(item, tree));
    for ((name, member), expected) in members.iter().zip(tree.members()) {
        assert_eq!(*name, expected.0);
        check_parts(member, &expected.1);
    }
    if let Some((name, _)) = members.first() {
        let found = json.member(name).map(|it| Tree::parse(it.as_str()).unwrap());
        assert_eq!(found.as_ref(), Some(tree.get(name)).filter(|it| **it != Tree::Null));
    } else if items.is_empty() {
        assert_eq!(Tree::parse(json.as_str()).as_ref(), Ok(tree));
    }
}

fn check_equality(text: &str, tree: &Tree) {
    let json: Json = text.parse().unwrap();
    assert_eq!(json, tree.respelled().parse().unwrap());
    let mut other = text.to_owned();
    other.remove(text.floor_char_boundary(dice(text) % text.len()));
    if let Ok(changed) = Tree::parse(&other) {
        assert_eq!(json == other.parse().unwrap(), changed == *tree, "{other}");
    }
}

/// A type of the value's own shape gets all of its parts.
fn check_index(text: &str, tree: &Tree) {
    *EXPECTED.lock().unwrap() = tree.clone();
    assert_eq!(call("walk", text).said().as_deref(), Ok("walked"));
}

/// A derived type gets the same value, or is refused by both.
fn check_types(text: &str, tree: &Tree) {
    let expected = serde_json::from_str::<Typed>(text).map(|it| format!("{it:?}"));
    match (call("typed", text).said(), expected) {
        (Ok(read), Ok(expected)) => assert_eq!(read, expected),
        // Only the server takes half of a surrogate pair.
        (Ok(read), Err(_)) => {
            assert_eq!(
                read,
                format!("{:?}", serde_json::from_str::<Typed>(&tree.to_string()).unwrap())
            )
        }
        // Only `serde_json` takes a list for a struct.
        (Err(why), Ok(_)) => assert!(why.contains("sequence, expected struct"), "{why}"),
        (Err(_), Err(_)) => {}
    }
}

/// The validator decides on the text as it does on a `Value`.
fn check_validation(text: &str, tree: &Tree) {
    static VALIDATOR: LazyLock<jsonschema::Validator> =
        LazyLock::new(|| jsonschema::validator_for(&schema()).unwrap());
    if let Ok(value) = serde_json::from_str::<Value>(text)
        && !tree.has_repeats()
        && depth(text.as_bytes()) < 32
    {
        let said = call("checked", text).said();
        assert_eq!(said.is_ok(), VALIDATOR.is_valid(&json!({"value": value})), "{said:?}");
    }
}

fn schema() -> Value {
    let any = json!({"$ref": "#/$defs/any"});
    let rules = json!({
        "maxLength": 70, "minimum": -1000, "exclusiveMaximum": 1e19,
        "maxItems": 6, "uniqueItems": true, "items": any,
        "maxProperties": 6, "propertyNames": {"maxLength": 8}, "additionalProperties": any,
        "dependentRequired": {"text": ["list"]},
        "not": {"enum": [7, "é\n", [null], {"a": true}]},
    });
    json!({"type": "object", "additionalProperties": any, "$defs": {"any": rules}})
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Typed {
    text: String,
    letter: char,
    flag: bool,
    unit: (),
    byte: u8,
    signed: i64,
    unsigned: u64,
    wide: i128,
    single: f32,
    real: f64,
    maybe: Option<String>,
    texts: Vec<String>,
    reals: Vec<Option<f64>>,
    pair: (i32, String),
    three: [u8; 3],
    names: BTreeMap<String, i32>,
    numbers: BTreeMap<i16, bool>,
    wrapped: Option<Wrapped>,
    choice: Option<Choice>,
    tagged: Option<Tagged>,
    flat: Option<Flat>,
    any: Value,
    list: Vec<Typed>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "it is read through `Debug`")]
struct Wrapped(Vec<u16>);

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "it is read through `Debug`")]
enum Choice {
    None,
    One(String),
    Two(u8, u8),
    Named { text: String },
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", deny_unknown_fields)]
#[expect(dead_code, reason = "it is read through `Debug`")]
enum Tagged {
    None,
    Named { text: String, real: f64 },
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "it is read through `Debug`")]
struct Flat {
    byte: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

static EXPECTED: Mutex<Tree> = Mutex::new(Tree::Null);

/// Reads [`EXPECTED`], with objects as structs.
#[derive(JsonSchema)]
struct Walked;

impl<'de> Deserialize<'de> for Walked {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Shape(&EXPECTED.lock().unwrap()).deserialize(from).map(|()| Self)
    }
}

struct Shape<'a>(&'a Tree);

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        match self.0 {
            Tree::Null => assert!(Option::<IgnoredAny>::deserialize(from)?.is_none()),
            Tree::Bool(truth) => assert_eq!(bool::deserialize(from)?, *truth),
            Tree::String(text) => assert_eq!(String::deserialize(from)?, *text),
            Tree::Number(digits) => match (digits.parse::<u64>(), digits.parse::<i64>()) {
                (Ok(whole), _) => assert_eq!(u64::deserialize(from)?, whole),
                (_, Ok(whole @ ..0)) => assert_eq!(i64::deserialize(from)?, whole),
                _ => match serde_json::from_str::<f64>(digits) {
                    Ok(real) => assert_eq!(f64::deserialize(from)?.to_bits(), real.to_bits()),
                    Err(_) => assert_eq!(Json::deserialize(from)?.as_str(), digits),
                },
            },
            Tree::Array(_) => from.deserialize_seq(self)?,
            Tree::Object(_) => from.deserialize_struct("Shape", &[], self)?,
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut given: A) -> Result<(), A::Error> {
        let Tree::Array(items) = self.0 else { panic!("a list for {}", self.0) };
        for item in items {
            assert!(given.next_element_seed(Shape(item))?.is_some());
        }
        assert!(given.next_element::<IgnoredAny>()?.is_none());
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut given: A) -> Result<(), A::Error> {
        let Tree::Object(members) = self.0 else { panic!("an object for {}", self.0) };
        for (name, value) in members {
            assert_eq!(given.next_key::<String>()?.as_ref(), Some(name));
            given.next_value_seed(Shape(value))?;
        }
        assert!(given.next_key::<IgnoredAny>()?.is_none());
        Ok(())
    }
}
