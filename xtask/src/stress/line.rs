//! A connection that carries all of a client's messages: stdio, or HTTP+SSE.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout},
};

use super::{
    client::{self, Client, Http, Reply, same},
    server::Server,
};
use crate::wire;

pub enum Writer {
    Pipe(ChildStdin),
    Posts(Client),
}

pub enum Reader {
    Pipe(Box<Lines<BufReader<ChildStdout>>>),
    Events(Box<Reply>),
}

/// Opens a session on the server's standard streams if it serves those, and otherwise on HTTP+SSE.
pub async fn open(server: &mut Server) -> Result<(Writer, Reader)> {
    let child = &mut server.running.child;
    let Some((input, output)) = child.stdin.take().zip(child.stdout.take()) else {
        return open_events(server).await;
    };
    let lines = BufReader::new(ChildStdout::from_std(output)?).lines();
    greet(Writer::Pipe(ChildStdin::from_std(input)?), Reader::Pipe(lines.into())).await
}

pub async fn open_events(server: &Server) -> Result<(Writer, Reader)> {
    let mut events = server.client(Http::One).await?.get().await?;
    let mut posts = server.client(Http::One).await?;
    posts.path = events.data().await?.context("no endpoint event")?;
    greet(Writer::Posts(posts), Reader::Events(events.into())).await
}

async fn greet(mut writer: Writer, mut reader: Reader) -> Result<(Writer, Reader)> {
    writer.send(client::initialize("2024-11-05")).await?;
    same(&reader.reply().await?["result"]["protocolVersion"], "2024-11-05")?;
    Ok((writer, reader))
}

pub fn numbered(id: usize, mut message: Value) -> Value {
    message["id"] = id.into();
    message
}

pub async fn add(writer: &mut Writer, reader: &mut Reader, a: u64, b: u64) -> Result<()> {
    writer.send(wire::call("add", json!({"a": a, "b": b}))).await?;
    same(&reader.reply().await?["result"]["content"][0]["text"], &(a + b).to_string())
}

impl Writer {
    pub async fn send(&mut self, message: impl ToString) -> Result<()> {
        match self {
            Self::Pipe(pipe) => Ok(pipe.write_all((message.to_string() + "\n").as_bytes()).await?),
            Self::Posts(posts) => {
                posts.send("POST", &[], message.to_string().into()).await?.has_status(202).await
            }
        }
    }
}

impl Reader {
    /// The next message that is not a notification.
    pub async fn reply(&mut self) -> Result<Value> {
        loop {
            let message: Value = match self {
                Self::Pipe(lines) => {
                    serde_json::from_str(&lines.next_line().await?.context("the output ended")?)?
                }
                Self::Events(events) => events.message().await?,
            };
            if message["method"].is_null() {
                return Ok(message);
            }
        }
    }
}
