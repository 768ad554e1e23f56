//! The gateway against two from npm, each in front of a fixture on stdio.
//!
//! The figures are the gateway's own, without its children. `interop/install` brings the others.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{
    Run, SUM, add,
    work::{LIST, ORDER, PICTURE, PROGRESS, REPORT},
};
use crate::{
    load,
    process::{Program, root},
    script::Interface,
    table::{Goal, Group, Row},
    wire,
};

pub fn group(run: &Run) -> Group {
    let (time, path) = (run.time, Program::ours("bench-server").path);
    let (upstream, interop) = (path.to_string_lossy(), root().join("interop"));
    let from_npm = |name: &str| {
        let script = interop.join("peers/gateways/node_modules/.bin").join(name);
        Program::at(interop.join("node_modules/.bin/node")).with(&[&script.to_string_lossy()])
    };
    let serve = Program::ours("amphi").with(&["serve", "--http", "{address}", "--"]);
    let proxy = from_npm("mcp-proxy").with(&["--host", "127.0.0.1", "--port", "{port}", "--"]);
    let ours = serve.with(&[&upstream]);
    let gateways = [
        from_npm("supergateway")
            .with(&["--stdio", &upstream, "--outputTransport", "streamableHttp", "--stateful"])
            .with(&["--logLevel", "none", "--port", "{port}"]),
        proxy.with(&[&upstream]),
        ours.clone(),
    ];
    let in_session = |name: &str, rival| {
        let row = Row::new(name, "µs", Goal::TimesLess(rival, 10.0));
        gateways.iter().cloned().enumerate().fold(row, |row, (index, gateway)| {
            if index != rival && index != 2 {
                return row.blank();
            }
            row.cell(move || {
                let (server, call) =
                    (gateway.on_http(), wire::call("add", json!({"a": 12, "b": 30})));
                async move { load::in_sessions(server?, time * 2, call, SUM).await }
            })
        })
    };
    let ours_alone = |name: &str, unit, most, ours: Program, pick: fn((f64, f64)) -> f64| {
        Row::new(name, unit, Goal::AtMost(most)).blank().blank().cell(move || {
            let ours = ours.clone();
            async move { modern(&ours, time).await.map(pick) }
        })
    };
    let to_legacy = ours.with(&["--revisions", wire::LEGACY]);
    let mut rows = vec![
        in_session("Legacy call, beside supergateway", 0),
        in_session("Legacy call, beside mcp-proxy", 1),
        ours_alone("Modern call, modern upstream", "µs", 60.0, ours.clone(), |it| it.0),
        ours_alone("Modern call, legacy upstream", "µs", 60.0, to_legacy, |it| it.0),
        ours_alone("Resident after load", "MiB", 20.0, ours, |it| it.1),
    ];
    for work in [ORDER, REPORT, PICTURE, LIST, PROGRESS] {
        let name = format!("{}, legacy", work.name);
        rows.push(Row::scaled(name, "µs", Goal::TimesLess(1, 2.0), work.size, |row, size| {
            let upstream = work.server(Program::ours("work-server"), size).words();
            let upstream: Vec<_> = upstream.iter().map(String::as_str).collect();
            [&proxy, &serve].into_iter().fold(row.blank(), |row, gateway| {
                let (gateway, script) = (gateway.with(&upstream), (work.script)(size));
                row.cell(move || {
                    let (gateway, script) = (gateway.clone(), script.clone());
                    async move { script.cpu(&gateway, Interface::Session, time).await }
                })
            })
        }));
    }
    Group { name: "Gateway", columns: &["supergateway", "mcp-proxy", "amphi"], rows }
}

/// Microseconds of CPU for each call, and the MiB that are resident after them.
async fn modern(gateway: &Program, time: Duration) -> Result<(f64, f64)> {
    let (server, request) = (gateway.on_http()?, wire::modern("/mcp", "", &add()));
    let call = async |_, connection: &mut wire::Connection| {
        load::check(connection.send(&request).await?, SUM)
    };
    let cost = load::repeat(&server, load::CALLERS, time, call).await?;
    Ok((cost.cpu, server.memory()? / 1024.0))
}
