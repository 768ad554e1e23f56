//! JSON as `serde_json` reads it, with the digits, the order and the repeats that `Value` drops.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// How deep a message may nest.
const MAX_DEPTH: usize = 128;

/// One value.
#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// As it is spelled.
    Number(String),
    /// With U+FFFD for half of a surrogate pair.
    String(String),
    /// The items.
    Array(Vec<Tree>),
    /// The members.
    Object(Vec<(String, Tree)>),
}

/// Why text gives no [`Tree`].
#[derive(Debug, PartialEq)]
pub enum Unread {
    /// It is not JSON.
    Syntax,
    /// It nests deeper than a message may, JSON or not.
    Deep,
}

/// How many brackets are open at most, outside strings.
pub fn depth(text: &[u8]) -> usize {
    let (mut bytes, mut quoted, mut open, mut most) = (text.iter(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, quoted) {
            (b'"', _) => quoted = !quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => open += 1,
            (b']' | b'}', false) => open = open.saturating_sub(1),
            _ => {}
        }
        most = most.max(open);
    }
    most
}

impl Tree {
    /// Reads one value.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self, Unread> {
        if depth(text.as_ref()) > MAX_DEPTH {
            return Err(Unread::Deep);
        }
        let text = str::from_utf8(text.as_ref()).map_err(|_| Unread::Syntax)?;
        serde_json::from_str(text).map(Self::of).map_err(|_| Unread::Syntax)
    }

    fn of(raw: &RawValue) -> Self {
        let (text, mut reader) = (raw.get(), serde_json::Deserializer::from_str(raw.get()));
        match text.as_bytes()[0] {
            b'n' => Self::Null,
            first @ (b't' | b'f') => Self::Bool(first == b't'),
            // As bytes, so that half of a pair is not refused.
            b'"' => reader.deserialize_bytes(Parts).unwrap(),
            b'{' => reader.deserialize_map(Parts).unwrap(),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).unwrap();
                Self::Array(items.into_iter().map(Self::of).collect())
            }
            _ => Self::Number(text.into()),
        }
    }

    /// The members, if it is an object.
    pub fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    /// The last member of this name, or null.
    pub fn get(&self, name: &str) -> &Self {
        self.members().iter().rfind(|it| it.0 == name).map_or(&Self::Null, |it| &it.1)
    }

    /// How many members have this name.
    pub fn count(&self, name: &str) -> usize {
        self.members().iter().filter(|it| it.0 == name).count()
    }

    /// Whether any object in it has two members of one name.
    pub fn has_repeats(&self) -> bool {
        match self {
            Self::Array(items) => items.iter().any(Self::has_repeats),
            _ => self.members().iter().any(|it| self.count(&it.0) > 1 || it.1.has_repeats()),
        }
    }

    /// The content, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The same value, with every character escaped and white space wherever it may be.
    pub fn respelled(&self) -> String {
        let escaped = |text: &str| {
            let units: String = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
            format!("\"{units}\"")
        };
        self.spelled(&escaped, " \r\n\t")
    }

    fn spelled(&self, quote: &dyn Fn(&str) -> String, gap: &str) -> String {
        let list = |parts: Vec<String>| [gap, &parts.join(&[gap, ",", gap].concat()), gap].concat();
        let value = |value: &Self| value.spelled(quote, gap);
        let member = |it: &(String, Self)| [&quote(&it.0), gap, ":", gap, &value(&it.1)].concat();
        match self {
            Self::Null => "null".into(),
            Self::Bool(truth) => truth.to_string(),
            Self::Number(digits) => digits.clone(),
            Self::String(text) => quote(text),
            Self::Array(items) => format!("[{}]", list(items.iter().map(value).collect())),
            Self::Object(members) => format!("{{{}}}", list(members.iter().map(member).collect())),
        }
    }
}

/// With no white space, and no escape that is not needed.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(&|text| serde_json::to_string(text).unwrap(), ""))
    }
}

struct Parts;

impl<'de> Visitor<'de> for Parts {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an object")
    }

    /// Half of a pair comes as three bytes that are not UTF-8, of which the first is 0xed.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Tree, E> {
        let parts = bytes
            .utf8_chunks()
            .flat_map(|it| [it.valid(), if it.invalid() == [0xed] { "\u{fffd}" } else { "" }]);
        Ok(Tree::String(parts.collect()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry()? {
            members.push((Tree::of(name).as_str().unwrap().into(), Tree::of(value)));
        }
        Ok(Tree::Object(members))
    }
}
