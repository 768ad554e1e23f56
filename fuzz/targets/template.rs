//! The input is a URI template, and then the value of one variable on each line. The URI that
//! RFC 6570 makes of them must match, and give the values back.

#![no_main]

use std::sync::LazyLock;

use amphi::{Catalog, Json, Resource, Server};
use amphi_fuzz::{Endpoint, dice, request};
use regex::Regex;
use serde_json::{Map, Value, json};

const RESERVED: &str = ":/?#[]@!$&'()*+,;=";

static SERVER: LazyLock<(Catalog, Endpoint)> = LazyLock::new(|| {
    let server = Server::new("fuzz", "1").resource(Resource::new("other://", "other", async || ""));
    (server.catalog(), Endpoint::start(server))
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut lines = input.split('\n');
    let template = format!("a://{}", lines.next().unwrap_or_default());
    let resource = Resource::new(&template, "r", async |variables: Json| variables.to_string());
    let (added, parts) = (SERVER.0.add_resource(resource), parse(&template));
    assert!(added.is_ok() || parts.is_none(), "{added:?}");
    if let Some(parts) = parts {
        check(&parts, lines.clone());
    }
    let rest: String = lines.collect();
    read(&format!("a://{rest}"));
    // At this length, time that is not linear runs into the fuzzer's `-timeout`.
    if dice(input).is_multiple_of(256) {
        read(&format!("a://{}", rest.repeat(60_000 / rest.len().max(1))));
    }
    SERVER.0.remove_resource(&template);
});

fn read(uri: &str) -> Option<Value> {
    let reply = SERVER.1.send(&request("resources/read", json!({"uri": uri})));
    let text = reply.json()["result"]["contents"][0]["text"].clone();
    assert!(text.is_string() || reply.code() == Some(-32002), "{reply:?}");
    Some(text.as_str()?.parse().unwrap())
}

fn check<'a>(parts: &[Part<'_>], mut values: impl Iterator<Item = &'a str>) {
    let (mut given, mut is_clear) = (Map::new(), true);
    let mut expand = |part: &Part<'_>, is_last: bool| {
        let mut expanded = Vec::new();
        for &Variable { name, explode, most } in &part.variables {
            let Some(value) = values.next() else {
                is_clear &= is_last && !["", "+"].contains(&part.operator);
                break;
            };
            let value: String = value.chars().take(most).collect();
            let items: Vec<_> = if explode { value.split('|').collect() } else { vec![&value] };
            is_clear &= items.iter().all(|item| part.keeps(item));
            is_clear &= !explode || part.is_named() || part.variables.last().unwrap().name == name;
            expanded.extend(items.iter().map(|item| part.expand(name, item)));
            let value = if explode { json!(items) } else { json!(value) };
            is_clear &= given.insert(name.into(), value).is_none();
        }
        (!expanded.is_empty()).then(|| expanded.join(part.separator()))
    };
    let bodies: Vec<_> = (parts.iter().enumerate())
        .map(|(index, part)| expand(part, index + 1 == parts.len() && part.literal.is_empty()))
        .collect();
    let mut uri = String::new();
    for (index, (part, body)) in parts.iter().zip(&bodies).enumerate() {
        uri.extend(body.iter().flat_map(|body| [part.prefix(), body]));
        uri += part.literal;
        // An expression has a clear end if a delimiter follows it which no expansion holds.
        let next = parts.get(index + 1).filter(|_| index > 0);
        is_clear &= next.is_none_or(|next| {
            let delimiter = part.literal.chars().chain(next.prefix().chars()).next();
            delimiter.is_some_and(|delimiter| {
                !delimiter.is_ascii_alphanumeric()
                    && delimiter != '%'
                    && bodies.iter().flatten().all(|body| !body.contains(delimiter))
            })
        });
    }
    let found = read(&uri);
    if is_clear {
        assert_eq!(found, Some(given.into()), "{uri}");
    }
    for name in found.iter().flat_map(|it| it.as_object().unwrap().keys()) {
        assert!(parts.iter().flat_map(|it| &it.variables).any(|it| it.name == name));
    }
}

/// An expression and the text after it. The first has only text.
#[derive(Default)]
struct Part<'a> {
    operator: &'a str,
    variables: Vec<Variable<'a>>,
    literal: &'a str,
}

struct Variable<'a> {
    name: &'a str,
    explode: bool,
    most: usize,
}

/// The parts of a template that is well-formed, and whose text needs no escapes.
fn parse(template: &str) -> Option<Vec<Part<'_>>> {
    static GRAMMAR: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let variable = r"(?-u)^(\w+(?:\.\w+)*)(?:(\*)|:([1-9]\d{0,3}))?$";
        [r"^([+#./;?&]?)([^}]+)\}(.*)$", variable].map(|it| Regex::new(it).unwrap())
    });
    let [expression, variable] = &*GRAMMAR;
    let mut pieces = template.split('{');
    let mut parts = vec![Part { literal: pieces.next()?, ..Part::default() }];
    for piece in pieces {
        let (_, [operator, list, literal]) = expression.captures(piece)?.extract();
        let variables = list.split(',').map(|text| {
            let found = variable.captures(text)?;
            let most = found.get(3).map_or(usize::MAX, |it| it.as_str().parse().unwrap());
            Some(Variable { name: found.get(1)?.as_str(), explode: found.get(2).is_some(), most })
        });
        parts.push(Part { operator, variables: variables.collect::<Option<_>>()?, literal });
    }
    parts.iter().all(|part| encode(part.literal, true) == part.literal).then_some(parts)
}

impl Part<'_> {
    fn prefix(&self) -> &str {
        self.operator.trim_start_matches('+')
    }

    fn separator(&self) -> &str {
        match self.operator {
            "" | "+" | "#" => ",",
            "?" => "&",
            operator => operator,
        }
    }

    fn is_named(&self) -> bool {
        [";", "?", "&"].contains(&self.operator)
    }

    fn is_reserved(&self) -> bool {
        ["+", "#"].contains(&self.operator)
    }

    /// Whether `value` can be told from what is around it, once it is expanded.
    fn keeps(&self, value: &str) -> bool {
        let is_alone = matches!(self.variables[..], [Variable { explode: false, .. }]);
        let has_separator = encode(value, self.is_reserved()).contains(self.separator());
        let is_parted = has_separator && (!is_alone || self.operator == ".");
        (self.is_named() || !value.is_empty()) && !is_parted
    }

    fn expand(&self, name: &str, value: &str) -> String {
        match (self.is_named(), encode(value, self.is_reserved())) {
            (true, value) if value.is_empty() && self.operator == ";" => name.into(),
            (true, value) => format!("{name}={value}"),
            (false, value) => value,
        }
    }
}

fn encode(text: &str, reserved: bool) -> String {
    let encode = |byte: u8| match char::from(byte) {
        it if it.is_ascii_alphanumeric() || "-._~".contains(it) => it.into(),
        it if reserved && RESERVED.contains(it) => it.into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
