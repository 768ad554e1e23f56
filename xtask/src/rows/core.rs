//! The server core, against bare hyper and the fastest other library.

use serde_json::{Value, json};

use super::{Run, SUM, add};
use crate::{
    load,
    process::Program,
    table::{Goal, Group, Row},
    wire::{self, Connection},
};

const RMCP: usize = 1;

pub fn group(run: &Run) -> Group {
    let time = run.time;
    let programs =
        || [Program::peer("floor"), Program::peer("rmcp"), Program::ours("bench-server")];
    let over_http =
        |name: &str, times, floor_path: &'static str, message: Value, expected: &'static str| {
            programs().into_iter().enumerate().fold(
                Row::new(name, "µs", Goal::TimesLess(RMCP, times)),
                |row, (index, program)| {
                    let request =
                        wire::modern(if index == 0 { floor_path } else { "/mcp" }, "", &message);
                    row.cell(move || {
                        let (server, request) = (program.on_http(), request.clone());
                        async move { load::same_request(server?, time, request, expected).await }
                    })
                },
            )
        };
    let over_stdio = |name: &str, opening: Vec<Value>, message: Value| {
        programs().into_iter().fold(
            Row::new(name, "µs", Goal::TimesLess(RMCP, 4.0)),
            |row, program| {
                let (opening, message) = (opening.clone(), message.clone());
                row.cell(move || {
                    std::future::ready(load::on_stdio(&program, time, &opening, &message, SUM))
                })
            },
        )
    };
    let legacy_add = || wire::call("add", json!({"a": 12, "b": 30}));
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let list = wire::described(wire::message("tools/list", json!({})), json!({}));

    let floor = Row::new("Call in a legacy session", "µs", Goal::TimesLess(RMCP, 3.0)).cell(
        move || async move {
            load::same_request(
                Program::peer("floor").on_http()?,
                time,
                wire::in_session("0", &legacy_add()),
                SUM,
            )
            .await
        },
    );
    let legacy = programs().into_iter().skip(1).fold(floor, |row, program| {
        row.cell(move || {
            let server = program.on_http();
            async move { load::in_sessions(server?, time, legacy_add(), SUM).await }
        })
    });
    let idle = Row::new("Idle legacy session", "KiB", Goal::AtMostTimes(RMCP, 0.001)).blank();
    let idle = programs()
        .into_iter()
        .skip(1)
        .fold(idle, |row, program| row.cell(move || idle_session(program.clone())));
    let streams = Row::new("Open listen stream", "KiB", Goal::AtMostTimes(0, 1.25));
    let streams = programs()
        .into_iter()
        .zip(["/stream", "/mcp", "/mcp"])
        .fold(streams, |row, (program, path)| {
            row.cell(move || listen_stream(program.clone(), path))
        });
    let start =
        Row::new("stdio start to first reply, 102 tools", "ms", Goal::AtMostTimes(RMCP, 2.0));
    let start = programs()
        .into_iter()
        .fold(start, |row, program| row.cell(move || std::future::ready(load::start_up(&program))));

    let rows = vec![
        over_http("Modern call", 2.5, "/", add(), SUM),
        legacy,
        over_http("List of 102 tools", 4.0, "/list", list, "search_issue"),
        over_http(
            "256 KiB of text, in and out",
            2.0,
            "/echo",
            load::plain_call("echo", json!({"text": prose()})),
            "harbour",
        ),
        over_stdio("stdio call, 64 in flight, modern", Vec::new(), add()),
        over_stdio(
            "stdio call, 64 in flight, legacy",
            vec![wire::initialize(), initialized],
            legacy_add(),
        ),
        idle,
        streams,
        start,
    ];
    Group { name: "Core", columns: &["floor", "rmcp", "amphi"], rows }
}

/// 256 KiB of English, in lines, with some quotes.
fn prose() -> String {
    let paragraph = "The ferry left the harbour at six, and by seven the fog had closed in behind it.\n\
        \"We will be late again,\" said the mate, who had said so on every crossing that year.\n\
        Nobody answered him. The engine kept its slow beat, and the gulls turned back to land.\n\n";
    paragraph.chars().cycle().take(256 * 1024).collect()
}

async fn idle_session(program: Program) -> anyhow::Result<f64> {
    let mut connection = None;
    load::memory(&program, 5000, async |server| {
        if connection.is_none() {
            connection = Some(Connection::open(server.address).await?);
        }
        anyhow::Context::context(connection.as_mut(), "connection")?.initialize().await.map(drop)
    })
    .await
}

async fn listen_stream(program: Program, path: &str) -> anyhow::Result<f64> {
    let listen =
        wire::message("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let request = wire::modern(path, "", &wire::described(listen, json!({})));
    load::memory(&program, 4000, async |server| {
        let mut connection = Connection::open(server.address).await?;
        connection.open_stream(&request).await.map(|()| connection)
    })
    .await
}
