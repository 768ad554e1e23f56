//! Each feature, at a usual size and at ten times that, through each interface.

use std::time::Duration;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::Run;
use crate::{
    load,
    process::Program,
    script::{Interface, Request, Script, after},
    table::{Goal, Group, Row},
    wire::{self, Connection},
};

const RMCP: usize = 1;

pub struct Work {
    /// At the usual size.
    pub name: &'static str,
    pub size: usize,
    /// The flag of the servers that takes the size.
    flag: Option<&'static str>,
    pub script: fn(usize) -> Script,
    class: Class,
}

/// Which of the core's goals holds for a work.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Call,
    List,
    Bulk,
    /// Like `Bulk`, with amphi's state in memory, as rmcp's is.
    Stateful,
    /// rmcp has no such feature.
    Alone,
}

impl Work {
    pub fn server(&self, program: Program, size: usize) -> Program {
        self.flag.map_or(program.clone(), |flag| program.with(&[flag, &size.to_string()]))
    }
}

const fn work(name: &'static str, size: usize, class: Class, script: fn(usize) -> Script) -> Work {
    Work { name, size, flag: None, script, class }
}

pub const ORDER: Work = work("Nested, checked arguments: 20 records", 20, Class::Bulk, order);
pub const REPORT: Work = work("Structured result: 100 rows", 100, Class::Bulk, |count| {
    Script::call("report", json!({"count": count}), (880_000 + (count - 1) * 7).to_string())
});
pub const PICTURE: Work = work("Image out: 100 kB", 100_000, Class::Bulk, |count| {
    Script::call("picture", json!({"count": count}), "image/png")
});
pub const LIST: Work = Work {
    flag: Some("--tools"),
    ..work("List of 1,000 tools", 1000, Class::List, |count| {
        Script::new(Request::new("tools/list", json!({})), last_tool(count))
    })
};
pub const PROGRESS: Work = work("Progress: 10 reports", 10, Class::Bulk, |count| {
    Script::call("count", json!({"count": count}), "counted")
});

const ALL: [Work; 16] = [
    ORDER,
    REPORT,
    PICTURE,
    work("Base64 in: 100 kB", 100_000, Class::Bulk, |count| {
        let bytes: Vec<u8> = (0..count).map(|at| (at * at / 7) as u8).collect();
        Script::call(
            "upload",
            json!({"text": BASE64_STANDARD.encode(bytes)}),
            format!("kept {count}"),
        )
    }),
    work("Source code, in and out: 25 kB", 25_000, Class::Bulk, |size| echo(SOURCE, size, false)),
    work("Non-ASCII text, in and out: 25 kB", 25_000, Class::Bulk, |size| echo(WORLD, size, false)),
    work("The same, sent as `\\u` escapes", 25_000, Class::Bulk, |size| echo(WORLD, size, true)),
    LIST,
    Work {
        flag: Some("--tools"),
        ..work("Call among 1,000 tools", 1000, Class::Call, |count| {
            Script::call(&last_tool(count), json!({"query": "harbour", "dry_run": true}), r#""ok""#)
        })
    },
    Work {
        flag: Some("--templates"),
        ..work("Read among 1,000 templates", 1000, Class::Call, |count| {
            let uri = format!("db://main/table{}/a17", count * 2 / 3);
            Script::new(Request::new("resources/read", json!({"uri": uri})), "row a17 of table")
        })
    },
    work("Prompt with 400 bytes of arguments", 400, Class::Call, |size| {
        let arguments = json!({"language": "Rust", "code": repeated(SOURCE, size)});
        let params = json!({"name": "review", "arguments": arguments});
        Script::new(Request::new("prompts/get", params), "Review this Rust code")
    }),
    Work {
        flag: Some("--languages"),
        ..work("Completion: 10 values", 20, Class::Call, |_| {
            let argument = json!({"name": "language", "value": "ru"});
            let params =
                json!({"ref": {"type": "ref/prompt", "name": "review"}, "argument": argument});
            Script::new(Request::new("completion/complete", params), "ruby-17")
        })
    },
    PROGRESS,
    work("Questions: 1 round", 1, Class::Stateful, |count| Script {
        follow: Request::answered,
        capabilities: r#"{"elicitation":{}}"#,
        ..Script::call("approve", json!({"count": count}), "approved")
    }),
    work(TASK, 3, Class::Stateful, |count| Script {
        follow: |_, reply| {
            let id = after(reply, r#""taskId":""#).filter(|_| !wire::holds(reply, "failed"))?;
            Some(Request::new("tasks/get", json!({"taskId": id})))
        },
        capabilities: r#"{"extensions":{"io.modelcontextprotocol/tasks":{}}}"#,
        ..Script::call("job", json!({"count": count}), "finished step")
    }),
    work("Handle of 1 kB in SQLite, kept and fetched", 1000, Class::Alone, |size| Script {
        follow: |_, reply| {
            let handle = after(reply, r#""text":""#).filter(|_| !wire::holds(reply, "isError"))?;
            let params = json!({"name": "fetch", "arguments": {"handle": handle}});
            Some(Request::new("tools/call", params))
        },
        ..Script::call("keep", json!({"text": repeated(SOURCE, size)}), "fn main")
    }),
];

/// rmcp has tasks only in the modern era.
const TASK: &str = "Task of 3 steps, run and read";

const SOURCE: &str = "fn main() {\n\tlet path = \"C:\\\\Users\\\\ci\\\\{}.log\";\n\
    \tfor line in read(path)?.lines() {\n\t\tif line.starts_with(\"error\") {\n\
    \t\t\teprintln!(\"{line}\\n\");\n\t\t}\n\t}\n}\r\n\r\n";

const WORLD: &str = "Паром вышел из гавани в шесть. 渡し船は六時に港を出た。Το πλοίο έφυγε στις έξι. \
    La traversée — « déjà ? » — a duré près d’une heure ⛴️🌫️.\n";

fn repeated(text: &str, bytes: usize) -> String {
    let all = text.repeat(bytes / text.len() + 1);
    all[..all.floor_char_boundary(bytes)].into()
}

/// With `ascii`, as Python's `json` module writes it.
fn echo(text: &str, size: usize, ascii: bool) -> Script {
    let expected = text.split(' ').next().unwrap_or_default();
    let mut script =
        Script::call("echo", json!({"text": repeated(text, size)}), format!(":\"{expected}"));
    if ascii {
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..128) => char::from(byte).into(),
            _ => format!("\\u{unit:04x}"),
        };
        script.first.members = script.first.members.encode_utf16().map(escaped).collect();
    }
    script
}

fn order(count: usize) -> Script {
    let line = |at: usize| {
        let mut line = json!({
            "sku": format!("KTL-{}", 10_000 + at * 13),
            "quantity": at % 9 + 1,
            "price": (at * 731 % 9000) as f64 / 100.0,
            "speed": (["standard", "express", "overnight"][at % 3]),
            "tags": (["fragile", "gift", "bulk"][..at % 4]),
            "to": {"street": format!("{at} Quay Street"), "city": "Tromsø", "country": "NO"},
        });
        if at % 4 == 1 {
            line["note"] = "Leave it at the \"north\" gate".into();
        }
        line
    };
    let lines: Value = (0..count).map(line).collect();
    Script::call("order", json!({"customer": "depot", "lines": lines}), "depot owes")
}

fn last_tool(count: usize) -> String {
    format!("create_issue_{}", count / 100 - 1)
}

pub fn groups(run: &Run) -> [Group; 3] {
    let time = run.time;
    let interfaces = [
        ("Modern HTTP", Interface::Modern, 2.5),
        ("Legacy session", Interface::Session, 3.0),
        ("Modern stdio", Interface::Stdio, 4.0),
    ];
    interfaces.map(|(name, interface, for_calls)| {
        let works = ALL.iter().filter(|it| it.name != TASK || interface != Interface::Session);
        let rows = works.map(|work| {
            let goal = match work.class {
                Class::Call => Goal::TimesLess(RMCP, for_calls),
                Class::List => Goal::TimesLess(RMCP, 4.0),
                Class::Bulk | Class::Stateful => Goal::TimesLess(RMCP, 2.0),
                Class::Alone => Goal::None,
            };
            Row::scaled(work.name, "µs", goal, work.size, |row, size| {
                let cell = |row: Row, program| {
                    let (program, script) = (work.server(program, size), (work.script)(size));
                    row.cell(move || {
                        let (program, script) = (program.clone(), script.clone());
                        async move { script.cpu(&program, interface, time).await }
                    })
                };
                let (rmcp, ours) = (Program::peer("rmcp-work"), Program::ours("work-server"));
                let row = match (interface, work.class) {
                    (Interface::Modern, Class::Call | Class::List | Class::Bulk) => {
                        let (ours, script) = (work.server(ours.clone(), size), (work.script)(size));
                        row.cell(move || {
                            let (ours, script) = (ours.clone(), script.clone());
                            async move { script.floor(&ours, time).await }
                        })
                    }
                    _ => row.blank(),
                };
                match work.class {
                    Class::Alone => cell(row.blank(), ours),
                    Class::Stateful => cell(cell(row, rmcp), ours.with(&["--store", "memory"])),
                    _ => cell(cell(row, rmcp), ours),
                }
            })
        });
        let both = |name, unit, goal, measure: fn(Program, usize, Interface, Duration) -> _| {
            Row::scaled(name, unit, goal, 1000, |row, size| {
                let programs = [Program::peer("rmcp-work"), Program::ours("work-server")];
                programs.into_iter().fold(row.blank(), |row, program| {
                    row.cell(move || measure(program.clone(), size, interface, time))
                })
            })
        };
        let last = match interface {
            Interface::Stdio => both(
                "Start to first reply, 1,000 tools",
                "ms",
                Goal::AtMostTimes(RMCP, 2.0),
                |program, size, _, _| {
                    let program = program.with(&["--tools", &size.to_string()]);
                    Box::pin(std::future::ready(load::start_up(&program)))
                        as crate::table::Measuring
                },
            ),
            _ => both(
                "One notification to 1,000 listeners",
                "µs",
                Goal::TimesLess(RMCP, 2.0),
                |program, size, interface, time| Box::pin(fan_out(program, size, interface, time)),
            ),
        };
        Group { name, columns: &["floor", "rmcp", "amphi"], rows: rows.chain([last]).collect() }
    })
}

/// Microseconds of the server's CPU until every listener has heard of one change.
async fn fan_out(
    program: Program,
    count: usize,
    interface: Interface,
    time: Duration,
) -> Result<f64> {
    let (server, mut listeners) = (program.on_http()?, Vec::new());
    let listen =
        wire::message("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let listen = wire::modern("/mcp", "", &wire::described(listen, json!({})));
    for _ in 0..count {
        let mut listener = Connection::open(server.address).await?;
        match interface {
            Interface::Session => {
                let session = listener.initialize().await?;
                listener.start(&wire::session_stream(&session)).await?;
            }
            _ => listener.open_stream(&listen).await?,
        }
        listeners.push(listener);
    }
    let (listeners, announce) = (
        tokio::sync::Mutex::new(listeners),
        wire::modern("/mcp", "", &load::plain_call("announce", json!({}))),
    );
    let round = async |_, connection: &mut Connection| {
        load::check(connection.send(&announce).await?, "announced")?;
        let mut listeners = listeners.lock().await;
        try_join_all(listeners.iter_mut().map(|it| it.until("list_changed"))).await.map(drop)
    };
    Ok(load::repeat(&server, 1, time * 2, round).await?.cpu)
}
