//! The front matter of a `SKILL.md`, as JSON of a bounded size. A client reads it from any server.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::model::quoted;

/// The YAML parser takes time that grows with the square of the nesting, before any is refused.
const MAX_BYTES: usize = 16 << 10;

/// Values and bytes of text, with each alias counted as all that it stands for.
const MAX_EXPANDED: usize = 4 * MAX_BYTES;

/// It must fit within the levels that a message may have.
const MAX_DEPTH: usize = 64;

/// The YAML between the first two `---` lines of a `SKILL.md`.
pub(super) fn read(bytes: &[u8]) -> Result<Value, String> {
    let text = std::str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as that")?;
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().collect();
    let is_fence = |line: &&str| line.trim_end() == "---";
    if text.contains('\r') && !text.contains('\n') {
        return Err("its lines end in CR; save it with LF or CRLF".into());
    } else if !lines.first().is_some_and(is_fence) {
        return Err("its first line must be `---`, which opens the front matter".into());
    }
    let length =
        lines[1..].iter().position(is_fence).ok_or("no `---` line ends its front matter")?;
    // The opening fence stays, so that an error's line is the file's.
    let yaml = lines[..=length].join("\n") + "\n";
    if yaml.len() > MAX_BYTES {
        return Err(format!("its front matter has over {} KiB", MAX_BYTES >> 10));
    }
    let hint = if yaml.contains('\u{a0}') {
        "; a no-break space in it is not a space to YAML"
    } else {
        ""
    };
    Bounded { depth: MAX_DEPTH, room: &Cell::new(MAX_EXPANDED) }
        .deserialize(serde_norway::Deserializer::from_str(&yaml))
        .map_err(|why| format!("its front matter cannot be read as YAML: {why}{hint}"))
}

/// Reads one value, within what is left of the bounds.
#[derive(Clone, Copy)]
struct Bounded<'a> {
    depth: usize,
    room: &'a Cell<usize>,
}

impl Bounded<'_> {
    fn spend<E: Error>(self, size: usize) -> Result<(), E> {
        let left = self.room.get().checked_sub(size);
        left.map(|left| self.room.set(left)).ok_or_else(|| E::custom("its aliases repeat too much"))
    }

    fn inner<E: Error>(self) -> Result<Self, E> {
        match self.depth.checked_sub(1) {
            Some(depth) => Ok(Self { depth, ..self }),
            None => Err(E::custom(format_args!("it nests over {MAX_DEPTH} levels"))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.spend(1).and_then(|()| from.deserialize_any(self))
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        std::iter::from_fn(|| items.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut given: A) -> Result<Value, A::Error> {
        let (inner, mut members) = (self.inner()?, Map::new());
        while let Some(name) = given.next_key::<String>()? {
            self.spend(name.len())?;
            // Of two, some hosts take the first, some the last, and some neither.
            if members.contains_key(&name) {
                return Err(Error::custom(format_args!("{} is given twice", quoted(&name))));
            }
            members.insert(name, given.next_value_seed(inner)?);
        }
        Ok(members.into())
    }
}
