//! Revision 2025-03-26: batches, audio, tool annotations.

use super::{
    Codec, Revision,
    opening::COMPLETIONS,
    shape::{Field, Shape},
    v2024_11_05::CODEC as BEFORE,
};
use crate::model::{Progress, ServerInfo, ToolInfo};

pub(super) static CODEC: Codec = Codec {
    revision: Revision::V2025_03_26,
    name: "2025-03-26",
    batches: true,
    origin_is_issuer: true,
    server_capabilities: shape!(ServerInfo, BEFORE.server_capabilities + {} + [COMPLETIONS]),
    tool: shape!(ToolInfo, BEFORE.tool + {} + [ANNOTATIONS]),
    content_types: &["text", "image", "resource", "audio"],
    progress: shape!(Progress, BEFORE.progress + { "message": message }),
    sampling_types: &["text", "image", "audio"],
    ..BEFORE
};

/// This is the only place for a tool's title until tools get one of their own.
pub(super) static TOOL_ANNOTATIONS: Shape<ToolInfo> = shape!(ToolInfo, {
    "title": title, "readOnlyHint": hints.read_only, "destructiveHint": hints.destructive,
    "idempotentHint": hints.idempotent, "openWorldHint": hints.open_world,
});

pub(super) const ANNOTATIONS: Field<ToolInfo> = Field {
    name: "annotations",
    write: |it, codec, out| {
        if it.title.is_some() || it.hints != Default::default() {
            TOOL_ANNOTATIONS.write(it, codec, out.key("annotations"));
        }
    },
    read: |it, json, codec| {
        if let Some(read) = TOOL_ANNOTATIONS.read(json, codec) {
            it.hints = read.hints;
            it.title = it.title.take().or(read.title);
        }
    },
};
