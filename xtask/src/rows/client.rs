//! The client against rmcp's, and the command line from start to exit.

use std::{
    io::{BufRead, BufReader, Read, Write},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    Run,
    work::{LIST, PICTURE, REPORT, Work},
};
use crate::{
    load,
    process::{Program, Running},
    table::{Goal, Group, Row, median},
    wire,
};

const RMCP: usize = 0;

type Measure = fn(&Program, &Program, Duration) -> Result<f64>;

pub fn group(run: &Run) -> Group {
    let time = run.time;
    let cells = |row: Row, measure: Measure, server: Program, flags: &[&str], more: &[&str]| {
        let clients = [Program::peer("rmcp-client").with(more), Program::ours("bench-client")];
        clients.into_iter().fold(row, |row, client| {
            let (client, server) = (client.with(flags), server.clone());
            row.cell(move || std::future::ready(measure(&client, &server, time)))
        })
    };
    let goal = Goal::TimesLess(RMCP, 2.0);
    let adds = |name: &str, measure, flags, more| {
        cells(Row::new(name, "µs", goal), measure, Program::ours("bench-server"), flags, more)
    };
    let mut rows = vec![
        adds("Call over HTTP, with rmcp's defaults", over_http, &[], &[]),
        adds("Call over HTTP", over_http, &[], POOLED),
        adds("Call in a legacy session", over_http, &["--legacy"], POOLED),
        adds("Call over stdio", over_stdio, &[], &[]),
    ];
    for (work, job) in [(REPORT, "report"), (PICTURE, "picture"), (LIST, "list")] {
        for (way, measure) in [("HTTP", over_http as Measure), ("stdio", over_stdio)] {
            let name = format!("{}, over {way}", work.name);
            rows.push(Row::scaled(name, "µs", goal, work.size, |row, size| {
                let flags = ["--job", job, "--count", &size.to_string(), "--callers", "4"];
                cells(row, measure, work_server(&work, size), &flags, POOLED)
            }));
        }
    }
    Group { name: "Client", columns: &["rmcp", "amphi"], rows }
}

/// Has rmcp keep its connections.
const POOLED: &[&str] = &["--pooled"];

pub fn command_line() -> Group {
    let run = |row: Row, server: Program, words: Vec<String>, expected: &'static str| {
        row.cell(move || std::future::ready(start_to_exit(&server, &words, expected)))
    };
    let words = |text: &str| text.split(' ').map(String::from).collect();
    let scaled = |name, work: Work, command: fn(usize) -> String, expected| {
        Row::scaled(name, "ms", Goal::None, work.size, |row, size| {
            run(row, work_server(&work, size), words(&command(size)), expected)
        })
    };
    let add = Row::new("`amphi call`", "ms", Goal::AtMost(20.0));
    let rows = vec![
        run(add, Program::ours("bench-server"), words("call add a=1 b=2"), "3"),
        scaled(
            "`amphi call`, 100 rows",
            REPORT,
            |size| format!("call report count={size}"),
            "880007",
        ),
        scaled("`amphi list`, 1,000 tools", LIST, |_| "list".into(), "create_issue_9"),
        scaled("`amphi check`, 1,000 tools", LIST, |_| "check".into(), wire::MODERN),
    ];
    Group { name: "Command line, start to exit", columns: &["amphi"], rows }
}

fn work_server(work: &Work, size: usize) -> Program {
    work.server(Program::ours("work-server"), size)
}

fn over_http(client: &Program, server: &Program, time: Duration) -> Result<f64> {
    let server = server.on_http()?;
    cpu_per_call(&client.with(&[&url(&server)]), time)
}

fn over_stdio(client: &Program, server: &Program, time: Duration) -> Result<f64> {
    cpu_per_call(&client.with(&[&server.words().join(" ")]), time)
}

/// Microseconds of the client's own CPU. It answers each line with its count of calls.
fn cpu_per_call(client: &Program, time: Duration) -> Result<f64> {
    let mut client = client.on_stdio()?;
    let mut input = client.child.stdin.take().context("stdin")?;
    let mut counts = BufReader::new(client.child.stdout.take().context("stdout")?).lines();
    let mut after = |wait| {
        std::thread::sleep(wait);
        writeln!(input)?;
        let calls: f64 = counts.next().context("the client has exited")??.parse()?;
        anyhow::Ok((calls, client.cpu()?))
    };
    // A slow job gets the time for enough of them to be counted.
    let mut once = |wait, calls| loop {
        match after(wait) {
            Ok(reading) if reading.0 < calls => {}
            reading => break reading,
        }
    };
    let warm = once(time / 5, 1.0)?;
    let last = once(time, warm.0 + 12.0)?;
    Ok((last.1 - warm.1) / (last.0 - warm.0))
}

/// Milliseconds for one whole run.
fn start_to_exit(server: &Program, words: &[String], expected: &str) -> Result<f64> {
    let (server, words) = (server.on_http()?, words.iter().map(String::as_str).collect::<Vec<_>>());
    let call = Program::ours("amphi").with(&[words[0], &url(&server)]).with(&words[1..]);
    let began = Instant::now();
    let runs = (0..31).take_while(|run| *run == 0 || began.elapsed() < Duration::from_secs(1));
    let times = runs.map(|_| {
        let (mut run, mut output) = (call.on_stdio()?, Vec::new());
        run.child.stdout.take().context("stdout")?.read_to_end(&mut output)?;
        ensure!(run.child.wait()?.success(), "`amphi {}` failed", words[0]);
        let elapsed = run.began.elapsed();
        load::check(&output, expected).map(|()| elapsed.as_secs_f64() * 1e3)
    });
    median(times.collect::<Result<_>>()?).context("no times")
}

fn url(server: &Running) -> String {
    format!("http://{}/mcp", server.address)
}
