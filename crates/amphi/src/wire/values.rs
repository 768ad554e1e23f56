//! The wire forms of plain values, which no revision has changed.

use std::time::{Duration, SystemTime};

use super::{Codec, Frame, shape::Wire};
use crate::model::{
    Annotations, CacheScope, Completion, Icon, Implementation, Interests, Json, LogLevel, Message,
    Meta, PromptArgument, ResourceContents, Role, Root, TaskStatus, TaskSupport, Theme, ToolChoice,
    ToolInfo,
};

shaped! {
    Annotations => annotations unless Annotations::default(),
    Completion => completion,
    Icon => icon,
    Implementation => implementation,
    Interests => interests,
    Message => prompt_message,
    PromptArgument => prompt_argument,
    ResourceContents => resource_contents,
    Root => root,
    ToolInfo => tool,
}

words!(Role { User: "user", Assistant: "assistant" });
words!(Theme { Light: "light", Dark: "dark" });
words!(CacheScope { Private: "private", Public: "public" });
words!(ToolChoice { Auto: "auto", Required: "required", None: "none" });
words!(TaskSupport { Forbidden: "forbidden", Optional: "optional", Required: "required" });
words!(TaskStatus {
    Working: "working",
    InputRequired: "input_required",
    Completed: "completed",
    Failed: "failed",
    Cancelled: "cancelled",
});
words!(LogLevel {
    Debug: "debug",
    Info: "info",
    Notice: "notice",
    Warning: "warning",
    Error: "error",
    Critical: "critical",
    Alert: "alert",
    Emergency: "emergency",
});

impl Wire for String {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.string(self);
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        json.text().map(Into::into)
    }
}

impl Wire for bool {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.literal(if *self { "true" } else { "false" });
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        json.parse().ok()
    }

    fn is_absent(&self) -> bool {
        !self
    }
}

impl Wire for u64 {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.integer(*self);
    }

    fn read(json: &Json, codec: &Codec) -> Option<Self> {
        json.parse().ok().or_else(|| Some(f64::read(json, codec)? as Self))
    }
}

impl Wire for f64 {
    fn write(&self, _: &Codec, out: &mut Frame) {
        if self.fract() == 0.0 && self.abs() < 1e15 {
            out.integer(*self as i64);
        } else {
            out.literal(serde_json::Value::from(*self).to_string());
        }
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        json.parse().ok()
    }

    fn is_absent(&self) -> bool {
        !self.is_finite()
    }
}

/// Whole milliseconds, within what JavaScript counts exactly.
impl Wire for Duration {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.integer(self.as_millis().min((1 << 53) - 1));
    }

    fn read(json: &Json, codec: &Codec) -> Option<Self> {
        u64::read(json, codec).map(Self::from_millis)
    }
}

impl Wire for SystemTime {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.string(&humantime::format_rfc3339_millis(*self).to_string());
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        humantime::parse_rfc3339_weak(&json.text()?).ok()
    }
}

impl Wire for Json {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.json(self);
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        Some(json.clone())
    }
}

impl Wire for Meta {
    fn write(&self, _: &Codec, out: &mut Frame) {
        out.nested(|out| self.iter().for_each(|(key, value)| out.any_key(key).json(value)));
    }

    fn read(json: &Json, _: &Codec) -> Option<Self> {
        Some(Self(json.members()))
    }

    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn write(&self, codec: &Codec, out: &mut Frame) {
        match self {
            Some(value) => value.write(codec, out),
            None => out.literal("null"),
        }
    }

    fn read(json: &Json, codec: &Codec) -> Option<Self> {
        if json.is_null() { None } else { T::read(json, codec).map(Some) }
    }

    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn write(&self, codec: &Codec, out: &mut Frame) {
        out.array(self, |out, item| item.write(codec, out));
    }

    fn read(json: &Json, codec: &Codec) -> Option<Self> {
        let mut items = Vec::new();
        json.each_item(|item| items.extend(T::read(&item, codec)));
        Some(items)
    }

    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

/// Writes a member that holds a number, if there is one that JSON can hold.
pub(super) fn number(name: &str, value: Option<f64>, codec: &Codec, out: &mut Frame) {
    if let Some(value) = value.filter(|value| value.is_finite()) {
        value.write(codec, out.key(name));
    }
}

/// Like [`number`], for one from 0 to 1.
pub(super) fn fraction(name: &str, value: Option<f64>, codec: &Codec, out: &mut Frame) {
    number(name, value.map(|value| value.clamp(0.0, 1.0)), codec, out);
}

/// Reads one member of an object.
pub(super) fn member<T: Wire>(json: &Json, name: &str, codec: &Codec) -> Option<T> {
    T::read(&json.member(name)?, codec)
}
