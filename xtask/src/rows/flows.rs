//! Questions and tasks.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Run, SUM, add};
use crate::{
    load::{self, CALLERS, Cost},
    process::{Program, Running},
    table::{Goal, Group, Row},
    wire::{self, Connection},
};

const TASK_CALLERS: usize = 64;
const STORED: usize = 100_000;

/// With no URL, the default store: SQLite.
fn probe(store: Option<&str>) -> Result<Running> {
    let program = Program::ours("probe-server");
    store.map_or(program.clone(), |store| program.with(&["--store", store])).on_http()
}

pub fn questions(run: &Run) -> Group {
    let time = run.time;
    let plain = move || async move {
        load::same_request(probe(None)?, time, wire::modern("/mcp", "", &add()), SUM).await
    };
    let cpu = |name, goal, store, callers| {
        Row::new(name, "µs", goal)
            .cell(plain)
            .cell(move || async move { Ok(ask_and_retry(store, callers, time).await?.cpu) })
    };
    let rate = |name, callers| {
        Row::new(name, "/s", Goal::None)
            .blank()
            .cell(move || async move { Ok(ask_and_retry(None, callers, time).await?.per_second) })
    };
    let rows = vec![
        cpu("Memory store, CPU", Goal::AtMostTimes(0, 3.0), Some("memory"), CALLERS),
        cpu("SQLite, 1 caller, CPU", Goal::Beside(0), None, 1),
        cpu("SQLite, 32 callers, CPU", Goal::Beside(0), None, CALLERS),
        rate("SQLite, 1 caller, rate", 1),
        rate("SQLite, 32 callers, rate", CALLERS),
    ];
    Group { name: "Ask and retry", columns: &["plain call", "amphi"], rows }
}

async fn ask_and_retry(store: Option<&str>, callers: usize, time: Duration) -> Result<Cost> {
    let call = wire::described(
        wire::call("approve", json!({"name": "staging"})),
        json!({"elicitation": {}}),
    );
    let (server, first) = (probe(store)?, wire::modern("/mcp", "", &call));
    let asked = Connection::open(server.address).await?.result(&first).await?;
    let key = asked["inputRequests"]
        .as_object()
        .and_then(|it| it.keys().next())
        .context("no question")?;
    let length = asked["requestState"].as_str().context("no state")?.len();
    let mut retry = call.clone();
    retry["params"]["inputResponses"] =
        json!({key: {"action": "accept", "content": {"confirm": true}}});
    retry["params"]["requestState"] = "#".repeat(length).into();
    let retry = wire::modern("/mcp", "", &retry);
    let hole = memchr::memchr(b'#', &retry).context("no place for the state")?;
    let job = async |_, connection: &mut Connection| {
        let (reply, mark, mut retry) =
            (connection.send(&first).await?, br#""requestState":""#, retry.clone());
        let at = memchr::memmem::find(reply, mark).context("no state")? + mark.len();
        retry[hole..hole + length]
            .copy_from_slice(reply.get(at..at + length).context("a shorter state")?);
        load::check(connection.send(&retry).await?, r#""text":"done""#)
    };
    load::repeat(&server, callers, time, job).await
}

pub fn tasks(run: &Run) -> Group {
    let time = run.time;
    let stores = [("SQLite", None)]
        .into_iter()
        .chain(run.postgres.clone().map(|url| ("PostgreSQL", Some(url))));
    let rows = stores.flat_map(|(name, url)| {
        let row = |what: &str, unit, goal, gets: bool| {
            [0, STORED].into_iter().fold(
                Row::new(format!("{name}, {what}"), unit, goal),
                |row, stored| {
                    let url = url.clone();
                    row.cell(move || measure_tasks(url.clone(), stored, gets, time))
                },
            )
        };
        [
            row("three-step tasks, 64 callers", "/s", Goal::AtLeastTimes(0, 0.8), false),
            row("CPU of `tasks/get`", "µs", Goal::AtMostTimes(0, 1.25), true),
        ]
    });
    Group {
        name: "Tasks, with 100,000 stored",
        columns: &["empty store", "amphi"],
        rows: rows.collect(),
    }
}

fn about_tasks(message: Value) -> Vec<u8> {
    wire::modern(
        "/mcp",
        "",
        &wire::described(message, json!({"extensions": {"io.modelcontextprotocol/tasks": {}}})),
    )
}

/// Makes a task of `steps`, and waits until it has completed. Gives the request that reads it.
async fn run_task(connection: &mut Connection, steps: u32) -> Result<Vec<u8>> {
    let create = about_tasks(wire::call("job", json!({"name": "n", "steps": steps, "step_ms": 0})));
    let id = connection.result(&create).await?["taskId"].take();
    let get = about_tasks(wire::message("tasks/get", json!({"taskId": id})));
    loop {
        tokio::time::sleep(Duration::from_millis(steps.into())).await;
        let reply = connection.send(&get).await?;
        if wire::holds(reply, "finished n") {
            return Ok(get);
        }
        ensure!(wire::holds(reply, r#""working""#), "{}", String::from_utf8_lossy(reply));
    }
}

async fn measure_tasks(
    url: Option<String>,
    stored: usize,
    gets: bool,
    time: Duration,
) -> Result<f64> {
    if let Some(url) = &url {
        let wipe = "SET client_min_messages = error; DROP TABLE IF EXISTS amphi_records, amphi_messages, amphi_format; \
                    DROP FUNCTION IF EXISTS amphi_now";
        ensure!(
            std::process::Command::new("psql").args([url, "-qc", wipe]).status()?.success(),
            "psql failed"
        );
    }
    let (server, left) = (probe(url.as_deref())?, Cell::new(stored.max(1000)));
    let fill = async |_| {
        let (mut connection, mut made) = (Connection::open(server.address).await?, Vec::new());
        while let Some(rest) = left.get().checked_sub(1) {
            left.set(rest);
            made.push(run_task(&mut connection, 0).await?);
        }
        anyhow::Ok(made)
    };
    let made = try_join_all((0..4 * TASK_CALLERS).map(fill)).await?.concat();
    if !gets {
        return Ok(load::repeat(&server, TASK_CALLERS, 2 * time, async |_, it| {
            run_task(it, 3).await.map(drop)
        })
        .await?
        .per_second);
    }
    // A large odd stride visits the stored tasks in no useful order.
    let next = || &made[left.replace((left.get() + 7919) % made.len())];
    Ok(load::repeat(&server, CALLERS, time, async |_, it| {
        load::check(it.send(next()).await?, "finished n")
    })
    .await?
    .cpu)
}
