//! Blocks of content. A kind that a revision lacks goes out as text that says what it was.

use super::{
    Codec, Frame,
    shape::{Field, Wire},
    values::member,
};
use crate::model::{
    Content, ContentKind, Json, Media, Outcome, ResourceBody, ResourceContents, ToolOutput, ToolUse,
};

impl Wire for Content {
    fn write(&self, codec: &Codec, out: &mut Frame) {
        write_block(self, codec.content_types, codec, out);
    }

    // Any kind is read in any revision: servers do send newer ones, and none may be lost.
    fn read(json: &Json, codec: &Codec) -> Option<Self> {
        let mut block = Self::default();
        let (mut kind, mut text) = (None, None);
        json.each_member(|name, value| match name {
            "type" => kind = Some(value),
            "text" => text = String::read(&value, codec),
            _ => codec.block.read_member(&mut block, name, &value, codec),
        });
        let media = || {
            let [base64, mime_type] = json.texts(["data", "mimeType"]);
            Some(Media { base64: base64?, mime_type: mime_type? })
        };
        let known = || match &*kind?.text()? {
            "text" => text.map(ContentKind::Text),
            "image" => media().map(ContentKind::Image),
            "audio" => media().map(ContentKind::Audio),
            "resource" => Some(ContentKind::Resource(Box::new(member(json, "resource", codec)?))),
            "resource_link" => {
                let shape = if codec.link.has("uri") { codec.link } else { codec.resource };
                Some(ContentKind::Link(Box::new(shape.read(json, codec)?)))
            }
            "tool_use" => Some(ContentKind::ToolUse(Box::new(ToolUse {
                id: member(json, "id", codec)?,
                name: member(json, "name", codec)?,
                arguments: json.member("input").unwrap_or_default(),
            }))),
            "tool_result" => Some(ContentKind::ToolOutput(Box::new(ToolOutput {
                id: member(json, "toolUseId", codec)?,
                result: codec.tool_result.read(json, codec)?,
            }))),
            _ => None,
        };
        block.kind = known().unwrap_or_else(|| ContentKind::Text(json.to_string()));
        Some(block)
    }
}

/// Writes `block` where only `allowed` types may stand.
pub(super) fn write_block(block: &Content, allowed: &[&str], codec: &Codec, out: &mut Frame) {
    let name = type_name(&block.kind);
    out.nested(|out| {
        let typed = |out: &mut Frame| out.key("type").string(name);
        match &block.kind {
            ContentKind::Text(text) => {
                out.literal(r#""type":"text","text":"#);
                out.string(text);
            }
            _ if !allowed.contains(&name) => {
                out.literal(r#""type":"text","text":"#);
                out.string(&block.describe());
            }
            ContentKind::Image(media) | ContentKind::Audio(media) => {
                typed(out);
                out.key("data").string(&media.base64);
                out.key("mimeType").string(&media.mime_type);
            }
            ContentKind::Link(link) => {
                typed(out);
                codec.link.write_members(link, codec, out);
            }
            ContentKind::Resource(contents) => {
                typed(out);
                contents.write(codec, out.key("resource"));
            }
            ContentKind::ToolUse(call) => {
                typed(out);
                out.key("id").string(&call.id);
                out.key("name").string(&call.name);
                out.key("input").json(&call.arguments);
                return META.write_members(block, codec, out);
            }
            ContentKind::ToolOutput(output) => {
                typed(out);
                out.key("toolUseId").string(&output.id);
                codec.tool_result.write_members(&output.result, codec, out);
                return META.write_members(block, codec, out);
            }
        }
        codec.block.write_members(block, codec, out);
    });
}

impl Codec {
    /// The kinds of the blocks in `outcome` that go out as text.
    pub(crate) fn lacks(&self, outcome: &Outcome) -> Vec<&'static str> {
        let blocks: Vec<&Content> = match outcome {
            Outcome::Tool(result) => result.content.iter().collect(),
            Outcome::Prompt(result) => {
                result.messages.iter().map(|message| &message.content).collect()
            }
            _ => Vec::new(),
        };
        blocks
            .iter()
            .map(|block| type_name(&block.kind))
            .filter(|kind| !self.content_types.contains(kind))
            .collect()
    }
}

fn type_name(kind: &ContentKind) -> &'static str {
    match kind {
        ContentKind::Text(_) => "text",
        ContentKind::Image(_) => "image",
        ContentKind::Audio(_) => "audio",
        ContentKind::Link(_) => "resource_link",
        ContentKind::Resource(_) => "resource",
        ContentKind::ToolUse(_) => "tool_use",
        ContentKind::ToolOutput(_) => "tool_result",
    }
}

/// The blocks about tools take no annotations.
static META: super::shape::Shape<Content> = shape!(Content, { "_meta": meta });

pub(super) const TEXT: Field<ResourceContents> = Field {
    name: "text",
    write: |it, _, out| {
        if let ResourceBody::Text(text) = &it.body {
            out.key("text").string(text);
        }
    },
    read: |it, json, codec| {
        if let Some(text) = String::read(json, codec) {
            it.body = ResourceBody::Text(text);
        }
    },
};

pub(super) const BLOB: Field<ResourceContents> = Field {
    name: "blob",
    write: |it, _, out| {
        if let ResourceBody::Base64(data) = &it.body {
            out.key("blob").string(data);
        }
    },
    read: |it, json, codec| {
        if let Some(data) = String::read(json, codec) {
            it.body = ResourceBody::Base64(data);
        }
    },
};
