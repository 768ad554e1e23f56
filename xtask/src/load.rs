//! The ways in which a server is put under load. Every reply is checked.

use std::{
    cell::Cell,
    io::{BufRead, BufReader, Write},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    process::{Program, Running},
    table::median,
    wire::{self, Connection, holds},
};

pub const CALLERS: usize = 32;
pub const IN_FLIGHT: usize = 64;

pub struct Cost {
    /// Microseconds of the server's CPU for each job.
    pub cpu: f64,
    pub per_second: f64,
}

/// Has each of `callers` connections do `job` over and over: for a fifth of `time` to warm up,
/// and then for `time`.
pub async fn repeat(
    server: &Running,
    callers: usize,
    time: Duration,
    job: impl AsyncFn(usize, &mut Connection) -> Result<()>,
) -> Result<Cost> {
    let mut connections =
        try_join_all((0..callers).map(|_| Connection::open(server.address))).await?;
    let mut cost = Cost { cpu: 0.0, per_second: 0.0 };
    for time in [time / 5, time] {
        let (done, before, began) = (Cell::new(0.0), server.cpu()?, Instant::now());
        let callers = connections.iter_mut().enumerate().map(async |(index, connection)| {
            while began.elapsed() < time || done.get() == 0.0 {
                job(index, connection).await?;
                done.set(done.get() + 1.0);
            }
            anyhow::Ok(())
        });
        try_join_all(callers).await?;
        cost = Cost {
            cpu: (server.cpu()? - before) / done.get(),
            per_second: done.get() / began.elapsed().as_secs_f64(),
        };
    }
    Ok(cost)
}

pub fn check(reply: &[u8], expected: &str) -> Result<()> {
    ensure!(
        holds(reply, expected),
        "no {expected} in {}",
        String::from_utf8_lossy(&reply[..reply.len().min(600)])
    );
    Ok(())
}

/// CPU for each sending of one request.
pub async fn same_request(
    server: Running,
    time: Duration,
    request: Vec<u8>,
    expected: &str,
) -> Result<f64> {
    Ok(repeat(&server, CALLERS, time, async |_, it| check(it.send(&request).await?, expected))
        .await?
        .cpu)
}

/// The same, with each caller in a session of its own.
pub async fn in_sessions(
    server: Running,
    time: Duration,
    message: Value,
    expected: &str,
) -> Result<f64> {
    let (mut connection, mut requests) = (Connection::open(server.address).await?, Vec::new());
    for _ in 0..CALLERS {
        requests.push(wire::in_session(&connection.initialize().await?, &message));
    }
    Ok(repeat(&server, CALLERS, time, async |index, it| {
        check(it.send(&requests[index]).await?, expected)
    })
    .await?
    .cpu)
}

/// CPU for each message on stdio, after `opening`. Each reply that comes lets another go out.
pub fn on_stdio(
    program: &Program,
    time: Duration,
    opening: &[Value],
    message: &Value,
    expected: &str,
) -> Result<f64> {
    let mut server = program.on_stdio()?;
    let mut input = server.child.stdin.take().context("stdin")?;
    let mut output =
        BufReader::with_capacity(1 << 20, server.child.stdout.take().context("stdout")?);
    let mut line = Vec::new();
    for message in opening {
        writeln!(input, "{message}")?;
        if message.get("id").is_some() {
            output.read_until(b'\n', &mut line)?;
        }
    }
    let text = message.to_string();
    let (head, tail) = text.split_once(r#""id":1"#).context("id")?;
    let (mut sent, mut owed, mut cpu) = (1_u64, IN_FLIGHT, 0.0);
    for time in [time / 5, time] {
        let (first, before, began) = (sent, server.cpu()?, Instant::now());
        while began.elapsed() < time {
            let mut batch = Vec::new();
            for _ in 0..std::mem::take(&mut owed) {
                sent += 1;
                writeln!(batch, r#"{head}"id":{sent}{tail}"#)?;
            }
            input.write_all(&batch)?;
            while owed == 0 || !output.buffer().is_empty() {
                line.clear();
                output.read_until(b'\n', &mut line)?;
                check(&line, expected)?;
                owed += 1;
            }
        }
        cpu = (server.cpu()? - before) / (sent - first) as f64;
    }
    Ok(cpu)
}

/// Milliseconds from the start of the process to its first reply.
pub fn start_up(program: &Program) -> Result<f64> {
    let began = Instant::now();
    let starts = (0..31).take_while(|start| *start < 3 || began.elapsed() < Duration::from_secs(1));
    let times = starts.map(|_| {
        let (mut server, mut line) = (program.on_stdio()?, String::new());
        writeln!(server.child.stdin.as_ref().context("stdin")?, "{}", wire::initialize())?;
        BufReader::new(server.child.stdout.as_mut().context("stdout")?).read_line(&mut line)?;
        let elapsed = server.began.elapsed();
        check(line.as_bytes(), "result").map(|()| elapsed.as_secs_f64() * 1e3)
    });
    median(times.collect::<Result<_>>()?).context("no times")
}

/// KiB for each thing that `open` leaves behind, beyond what the first thousand cost.
pub async fn memory<T>(
    program: &Program,
    count: usize,
    mut open: impl AsyncFnMut(&Running) -> Result<T>,
) -> Result<f64> {
    // With huge pages, memory would grow 2 MiB at a time.
    let server = program.on_http_with(&[("MIMALLOC_ALLOW_THP", "0")])?;
    let (mut kept, mut readings) = (Vec::new(), Vec::new());
    for count in [1000, count] {
        for _ in 0..count {
            kept.push(open(&server).await?);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        readings.push(server.memory()?);
    }
    Ok(((readings[1] - readings[0]) / count as f64).max(0.0))
}

/// A modern request for `tool`, from a client that can do nothing more.
pub fn plain_call(tool: &str, arguments: Value) -> Value {
    wire::described(wire::call(tool, arguments), json!({}))
}
