//! One job, described once, and driven through each interface.

use std::{
    io::{BufRead, BufReader, Write},
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use memchr::memmem;
use serde_json::{Value, json};

use crate::{
    load::{self, CALLERS},
    process::{Program, Running},
    wire::{self, Connection, holds},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Modern,
    /// A legacy session over HTTP.
    Session,
    /// Modern, on stdio.
    Stdio,
}

#[derive(Clone)]
pub struct Script {
    pub first: Request,
    /// What the last reply holds.
    pub expected: String,
    /// The request that a reply without that leads to.
    pub follow: fn(&Request, &[u8]) -> Option<Request>,
    /// The client's, as JSON.
    pub capabilities: &'static str,
}

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    /// What `Mcp-Name` repeats.
    pub name: String,
    /// The members of `params`, each followed by a comma.
    pub members: String,
}

const ACCEPTED: &str = r#"{"action":"accept","content":{"confirm":true}}"#;
const ASKS: &str = "elicitation/create";

impl Request {
    pub fn new(method: &'static str, params: Value) -> Self {
        let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str());
        let members = params.as_object().into_iter().flatten();
        let members = members.map(|(key, value)| format!(r#""{key}":{value},"#)).collect();
        Self { method, name: name.unwrap_or_default().into(), members }
    }

    /// This request again, with a yes to the question in `reply`.
    pub fn answered(&self, reply: &[u8]) -> Option<Self> {
        let (state, key) =
            (after(reply, r#""requestState":""#)?, after(reply, r#""inputRequests":{""#)?);
        let answer =
            format!(r#""requestState":"{state}","inputResponses":{{"{key}":{ACCEPTED}}},"#);
        Some(Self { members: self.members.clone() + &answer, name: self.name.clone(), ..*self })
    }
}

/// The rest of the string that starts with `mark`.
pub fn after<'a>(bytes: &'a [u8], mark: &str) -> Option<&'a str> {
    let rest = &bytes[memmem::find(bytes, mark.as_bytes())? + mark.len()..];
    std::str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

impl Script {
    pub fn new(first: Request, expected: impl Into<String>) -> Self {
        Self { first, expected: expected.into(), follow: |_, _| None, capabilities: "{}" }
    }

    pub fn call(tool: &str, arguments: Value, expected: impl Into<String>) -> Self {
        Self::new(
            Request::new("tools/call", json!({"name": tool, "arguments": arguments})),
            expected,
        )
    }

    /// Microseconds of the server's CPU for each job.
    pub async fn cpu(
        &self,
        program: &Program,
        interface: Interface,
        time: Duration,
    ) -> Result<f64> {
        match interface {
            Interface::Stdio => self.on_stdio(program, time),
            _ => self.on_http(&program.on_http()?, interface == Interface::Session, time).await,
        }
    }

    /// Microseconds of bare hyper's CPU to take the request, and send as many bytes as `ours` does.
    pub async fn floor(&self, ours: &Program, time: Duration) -> Result<f64> {
        let (ours, request) = (ours.on_http()?, self.post("/mcp", &self.first, None));
        let size = Connection::open(ours.address).await?.send(&request).await?.len();
        let (floor, request) =
            (Program::peer("floor").on_http()?, self.post(&format!("/{size}"), &self.first, None));
        let job = async |_, connection: &mut Connection| {
            anyhow::ensure!(connection.send(&request).await?.len() == size, "a reply is cut short");
            Ok(())
        };
        Ok(load::repeat(&floor, in_flight(size + request.len(), CALLERS), time, job).await?.cpu)
    }

    async fn on_http(&self, server: &Running, in_session: bool, time: Duration) -> Result<f64> {
        let caller = async |_| {
            let mut side = Connection::open(server.address).await?;
            let session = match in_session {
                true => Some(side.initialize_with(serde_json::from_str(self.capabilities)?).await?),
                false => None,
            };
            let first = self.post("/mcp", &self.first, session.as_deref());
            anyhow::Ok((session, first, tokio::sync::Mutex::new(side)))
        };
        let callers = try_join_all((0..CALLERS).map(caller)).await?;
        let job = async |index: usize, connection: &mut Connection| {
            let ((session, first, side), mut later) = (&callers[index], None);
            loop {
                let request = later.as_ref().unwrap_or(first);
                let reply = match session.as_deref().filter(|_| self.capabilities != "{}") {
                    None => connection.send(request).await?,
                    Some(session) => {
                        let answer = async |event: &[u8]| {
                            let answer = wire::in_session(session, &answer(event)?);
                            side.lock().await.send(&answer).await.map(drop)
                        };
                        connection.send_and_answer(request, ASKS, answer).await?
                    }
                };
                match self.next(reply)? {
                    Some(next) => later = Some(self.post("/mcp", &next, session.as_deref())),
                    None => return Ok(()),
                }
            }
        };
        let mut trial = Connection::open(server.address).await?;
        job(0, &mut trial).await?;
        let callers = in_flight(trial.received() + callers[0].1.len(), CALLERS);
        Ok(load::repeat(server, callers, time, job).await?.cpu)
    }

    fn on_stdio(&self, program: &Program, time: Duration) -> Result<f64> {
        let mut server = program.on_stdio()?;
        let mut input = server.child.stdin.take().context("stdin")?;
        let mut output =
            BufReader::with_capacity(1 << 20, server.child.stdout.take().context("stdout")?);
        // A thread writes, as a large request may not fit in the pipe until replies are read.
        let (batches, queue) = mpsc::channel::<String>();
        std::thread::spawn(move || queue.iter().try_for_each(|it| input.write_all(it.as_bytes())));
        let (mut sent, mut line, mut batch) = (0, Vec::new(), String::new());
        let mut send = |request: &Request, batch: &mut String| {
            sent += 1;
            self.write(request, sent, true, batch);
            batch.push('\n');
        };
        send(&self.first, &mut batch);
        let (mut cpu, mut is_first) = (0.0, true);
        for time in [time / 5, time] {
            let (mut done, before, began) = (0.0, server.cpu()?, Instant::now());
            while began.elapsed() < time || done == 0.0 {
                if output.buffer().is_empty() && !batch.is_empty() {
                    batches.send(std::mem::take(&mut batch))?;
                }
                line.clear();
                output.read_until(b'\n', &mut line)?;
                if holds(&line[..line.len().min(60)], r#""method":"notifications/"#) {
                    continue;
                }
                let next = self.next(&line)?;
                done += f64::from(next.is_none());
                send(next.as_ref().unwrap_or(&self.first), &mut batch);
                if std::mem::take(&mut is_first) {
                    let count = in_flight(line.len() + self.first.members.len(), load::IN_FLIGHT);
                    (1..count).for_each(|_| send(&self.first, &mut batch));
                }
            }
            cpu = (server.cpu()? - before) / done;
        }
        Ok(cpu)
    }

    /// `None` once the job is done.
    fn next(&self, reply: &[u8]) -> Result<Option<Request>> {
        load::check(reply, &self.expected)
            .map(|()| None)
            .or_else(|error| (self.follow)(&self.first, reply).map(Some).ok_or(error))
    }

    fn post(&self, path: &str, request: &Request, session: Option<&str>) -> Vec<u8> {
        let mut body = String::new();
        self.write(request, 1, session.is_none(), &mut body);
        match session {
            Some(session) => wire::in_session(session, &body),
            None => wire::post(path, &wire::mirrors(request.method, &request.name), &body),
        }
    }

    fn write(&self, request: &Request, id: u64, modern: bool, out: &mut String) {
        let Request { method, members, name } = request;
        let mut meta = match modern {
            true => wire::introduction(self.capabilities),
            false => String::new(),
        };
        if name == "count" {
            meta = format!(r#""progressToken":{id}{}{meta}"#, if modern { "," } else { "" });
        }
        *out += &format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{"#);
        *out += members;
        *out += &format!(r#""_meta":{{{meta}}}}}}}"#);
    }
}

/// A yes to the question that `event` holds.
fn answer(event: &[u8]) -> Result<String> {
    let rest = &event[memmem::find(event, br#""id":"#).context("a question has no id")? + 5..];
    let id = std::str::from_utf8(&rest[..memchr::memchr(b',', rest).context("id")?])?;
    Ok(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{ACCEPTED}}}"#))
}

/// Few jobs of many bytes are in flight at a time.
fn in_flight(bytes: usize, usual: usize) -> usize {
    if bytes > 64 * 1024 { 4 } else { usual }
}
