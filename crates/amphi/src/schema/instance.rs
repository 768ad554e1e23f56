//! Lets the validator read a value from its index, with no tree built.

use std::{borrow::Cow, sync::OnceLock};

use jsonschema::{
    JsonType,
    json::{self, JsonNumber, NodeIdentity},
};
use jsonschema_value::LazyInstance;
use serde_json::{Number, Value};

use crate::{
    model::Json,
    text::{Children, Node, Tape},
};

pub(super) struct Indexed;

impl json::Json for Indexed {
    type Node<'a> = Node<'a>;
    type PreparedKey = Box<str>;
    type StringBuffer = ();

    // A lookup walks the members, so one walk for all the properties is always the cheaper.
    const MEMBERS_PER_PROPERTY: usize = usize::MAX >> 24;
    const KEYS_PER_LOOKUP: usize = usize::MAX >> 24;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, with: impl FnOnce(Node<'_>) -> T) -> T {
        with(Tape::of_string(Json::string(string).as_str()).root())
    }
}

impl<'a> json::Node<'a, Indexed> for Node<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Digits<'a>;

    #[inline]
    fn as_object(&self) -> Option<Self> {
        (self.first() == b'{').then_some(*self)
    }

    #[inline]
    fn as_array(&self) -> Option<Self> {
        (self.first() == b'[').then_some(*self)
    }

    #[inline]
    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.string()
    }

    #[inline]
    fn as_number(&self) -> Option<Digits<'a>> {
        self.is_number().then(|| Digits(self.raw()))
    }

    #[inline]
    fn as_boolean(&self) -> Option<bool> {
        matches!(self.first(), b't' | b'f').then(|| self.first() == b't')
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.first() == b'n'
    }

    #[inline]
    fn is_number(&self) -> bool {
        matches!(self.first(), b'-' | b'0'..=b'9')
    }

    #[inline]
    fn is_string(&self) -> bool {
        self.first() == b'"'
    }

    #[inline]
    fn string_length_within(&self, least: u64, most: u64) -> Option<bool> {
        // No character is spelled in more than twelve bytes, so most strings need no count.
        let bytes = self.is_string().then(|| self.raw().len() as u64 - 2)?;
        let is_clear = bytes <= most && bytes.div_ceil(12) >= least;
        Some(is_clear || (least..=most).contains(&self.string_length()?))
    }

    #[inline]
    fn json_type(&self) -> JsonType {
        match self.first() {
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b'"' => JsonType::String,
            b't' | b'f' => JsonType::Boolean,
            b'n' => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(match self.first() {
            b'{' => json::Object::members(self)
                .map(|(name, it)| (name.into(), it.to_value().into_owned()))
                .collect::<serde_json::Map<_, _>>()
                .into(),
            b'[' => self.children().map(|item| item.to_value().into_owned()).collect(),
            b'"' => self.string().into(),
            b't' | b'f' | b'n' => self.as_boolean().into(),
            _ => Digits(self.raw()).to_number().into_owned().into(),
        })
    }

    /// No tree is built of a large value that cannot be equal.
    fn equals_value(&self, expected: &Value) -> bool {
        let may_be = match expected {
            Value::Array(items) => self.first() == b'[' && Node::len(*self) == items.len(),
            Value::Object(_) => self.first() == b'{',
            _ => !matches!(self.first(), b'[' | b'{'),
        };
        may_be && json::cmp::equal(&self.to_value(), expected)
    }

    /// Errors are worded without the value, so its tree is as a rule never built.
    fn lazy_value(&self) -> LazyInstance<'a> {
        let make = |text: &[u8], _| serde_json::from_slice(text).unwrap_or_default();
        LazyInstance::Deferred { bytes: self.raw().as_bytes(), tag: 0, make, cell: OnceLock::new() }
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.raw().as_ptr() as usize))
    }
}

impl<'a> json::Object<'a, Indexed> for Node<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    #[inline]
    fn len(&self) -> usize {
        Node::len(*self)
    }

    /// The last of that name, as parsers take it.
    fn get(&self, key: &Box<str>) -> Option<Self> {
        self.members().filter(|(name, _)| **name == **key).last().map(|(_, value)| value)
    }

    #[inline]
    fn members(&self) -> Members<'a> {
        Members(self.children())
    }
}

pub(super) struct Members<'a>(Children<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.member()
    }
}

impl<'a> json::Array<'a, Indexed> for Node<'a> {
    type Node = Self;
    type ElementsIter = Children<'a>;

    #[inline]
    fn len(&self) -> usize {
        Node::len(*self)
    }

    #[inline]
    fn elements(&self) -> Children<'a> {
        self.children()
    }

    /// The library's own check hashes nested arrays alike, and so can take quadratic time.
    fn is_unique(&self) -> bool {
        let mut seen = ahash::HashSet::default();
        self.children().all(|item| {
            let mut spelling = Vec::new();
            item.canonical(&mut spelling, by_value);
            seen.insert(spelling)
        })
    }
}

/// Writes a number so that equal ones, such as `1` and `1.0`, are written alike.
fn by_value(digits: &str, out: &mut Vec<u8>) {
    let float = || Digits(digits).as_f64().unwrap_or_default();
    let whole = || Some(float()).filter(|it| it.fract() == 0.0 && it.abs() < 1e38);
    match digits.parse::<i128>().ok().or_else(|| whole().map(|it| it as i128)) {
        Some(whole) => out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes()),
        None => out.extend([b'.'].into_iter().chain(float().to_le_bytes())),
    }
}

pub(super) struct Digits<'a>(&'a str);

impl JsonNumber for Digits<'_> {
    #[inline]
    fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    #[inline]
    fn as_i64(&self) -> Option<i64> {
        self.0.parse().ok()
    }

    #[inline]
    fn as_f64(&self) -> Option<f64> {
        self.0.parse().ok().map(|number: f64| number.clamp(f64::MIN, f64::MAX))
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        let whole = self.as_u64().map(Number::from).or_else(|| self.as_i64().map(Number::from));
        Cow::Owned(whole.or_else(|| Number::from_f64(self.as_f64()?)).unwrap_or(0.into()))
    }

    #[inline]
    fn is_integer(&self) -> bool {
        self.0.bytes().all(|byte| !matches!(byte, b'.' | b'e' | b'E'))
            || self.as_f64().is_some_and(|it| it.fract() == 0.0)
    }
}
