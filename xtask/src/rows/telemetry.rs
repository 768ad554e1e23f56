//! What metrics and usage counts cost a call.

use serde_json::json;

use super::{Run, SUM, add};
use crate::{
    load,
    process::Program,
    table::{Goal, Group, Row},
    wire,
};

pub fn group(run: &Run) -> Group {
    let (time, off) = (run.time, Program::ours("bench-server"));
    let on = off.with(&["--admin", "0"]);
    let row = |name| Row::new(name, "µs", Goal::AtMostTimes(0, 1.1));
    let (mut modern, mut legacy) =
        (row("Modern call, counted"), row("Call in a legacy session, counted"));
    for program in [off, on] {
        let other = program.clone();
        modern = modern.cell(move || {
            let (server, request) = (program.on_http(), wire::modern("/mcp", "", &add()));
            async move { load::same_request(server?, time, request, SUM).await }
        });
        legacy = legacy.cell(move || {
            let (server, call) = (other.on_http(), wire::call("add", json!({"a": 12, "b": 30})));
            async move { load::in_sessions(server?, time, call, SUM).await }
        });
    }
    Group { name: "Telemetry", columns: &["no `--admin`", "amphi"], rows: vec![modern, legacy] }
}
