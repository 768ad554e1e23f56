//! Senders and readers that stall.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::{
    Case,
    client::{Http, same},
    limits::{NEARLY, padded},
    line::{self, Writer},
    server::{Front, Server},
};
use crate::{load::check, wire};

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const SENDERS: usize = 5000;

/// What an HTTP/2 client sends first: the preface, and its settings.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for front in Front::HTTP {
        cases.push(Case::new("slow: senders", front, async |it| senders(it).await));
        cases.push(Case::new("slow: large uploads", front, async |it| uploads(it).await));
        cases.extend(Http::BOTH.map(|http| {
            Case::new(format!("slow: readers, {http}"), front, async move |it| {
                readers(it, http).await
            })
        }));
        cases.push(Case::new("slow: reader, HTTP+SSE", front, reader_of_a_line));
    }
    cases.push(Case::new("slow: reader", Front::Stdio, reader_of_a_line));
    cases
}

fn sum() -> Vec<u8> {
    wire::post("/mcp", "Connection: close\r\n", &wire::call("add", json!({"a": 12, "b": 30})))
}

async fn begin(server: &Server, sent: &[u8]) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(server.running.address).await?;
    stream.set_nodelay(true)?;
    stream.write_all(sent).await?;
    Ok(stream)
}

/// Sends the rest of [`sum`], and checks the reply.
async fn finish(mut stream: TcpStream, sent: usize) -> Result<()> {
    let mut reply = Vec::new();
    stream.write_all(&sum()[sent..]).await?;
    stream.read_to_end(&mut reply).await?;
    check(&reply, r#""text":"42""#)
}

async fn senders(server: &Server) -> Result<String> {
    let (sum, began) = (sum(), Instant::now());
    let starts = [&sum[..0], &sum[..30], &sum[..sum.len() - 9], &GREETING[..24], GREETING];
    let (mut stalled, mut late) = (Vec::new(), Vec::new());
    for start in &starts[..3] {
        late.push((begin(server, start).await?, start.len()));
    }
    for start in starts.iter().cycle().take(SENDERS) {
        stalled.push((begin(server, start).await?, start.len(), Instant::now()));
    }
    let waited = server.bystander().await?;
    sleep_until(began + READ_TIMEOUT - Duration::from_secs(3)).await;
    for (stream, sent) in late {
        finish(stream, sent).await.context("a sender that was just in time")?;
    }
    for (mut stream, sent, since) in stalled {
        // On HTTP/2 the server first asks with a ping, and waits for the answer.
        let (deadline, mut rest) = (since + 2 * READ_TIMEOUT, Vec::new());
        let closed = timeout_at(deadline, stream.read_to_end(&mut rest)).await;
        ensure!(closed.is_ok(), "a sender that stalled after {sent} bytes was not cut off");
    }
    Ok(format!("27 s late is served, and {SENDERS} that stalled were cut off; {waited}"))
}

/// Large bodies that never end must not stop a small one that comes in two pieces.
async fn uploads(server: &Server) -> Result<String> {
    let large = wire::post("/mcp", "", &padded("add", r#""a":1"#, NEARLY));
    let mut stalled = Vec::new();
    // Ever smaller ones, to fill what room the larger leave.
    for (count, size) in [(40, large.len() - 1), (40, 1 << 20), (40, 1 << 15), (80, 1 << 9)] {
        for _ in 0..count {
            let mut stream = begin(server, &large[..300]).await?;
            sleep(Duration::from_millis(2)).await;
            // The server may refuse, and close.
            stream.write_all(&large[300..size]).await.ok();
            stalled.push(stream);
        }
    }
    let sent = sum().len() - 9;
    let stream = begin(server, &sum()[..sent]).await?;
    sleep(Duration::from_millis(500)).await;
    finish(stream, sent).await?;
    server.bystander().await
}

async fn readers(server: &Server, http: Http) -> Result<String> {
    let (mut owner, text) = (server.client(http).await?, "x".repeat(16 << 20));
    let put = owner.post(&wire::call("note_put", json!({"text": text}))).await?.result().await?;
    let get = wire::call("note_get", json!({"handle": put["content"][0]["text"]}));
    let mut unread = Vec::new();
    for _ in 0..100 {
        let mut client = server.client(http).await?;
        unread.push(client.send("POST", &[], get.to_string().into()).await?);
        // Its reply may be a stream that opens before the call has ended.
        sleep(Duration::from_millis(100)).await;
    }
    let waited = server.bystander().await?;
    server.client(http).await?.post(&get).await?.says(&text).await?;
    let peak = server.peak()?;
    ensure!(peak < 1200.0, "1,600 MiB of replies that were not read took {peak:.0} MiB");
    sleep(2 * READ_TIMEOUT + Duration::from_secs(10)).await;
    for reply in unread {
        let whole = reply.bytes().await.is_ok_and(|it| it.len() > text.len());
        ensure!(!whole, "a reader that stalled was not cut off");
    }
    Ok(format!("100 readers of 16 MiB stalled and were cut off; {waited}"))
}

/// The server stops taking requests while their replies are not read, and loses none.
async fn reader_of_a_line(server: &mut Server) -> Result<String> {
    let (mut writer, mut reader) = line::open(server).await?;
    let text = "x".repeat(2000);
    let mut sent = 0;
    loop {
        // One write to a pipe of this size is whole or not at all.
        let echo = line::numbered(sent, wire::call("echo", json!({"text": text})));
        let taken = match &mut writer {
            Writer::Posts(posts) => match posts.post(&echo).await? {
                reply if reply.status == 202 => true,
                reply => reply.unless_shed().await?.is_some(),
            },
            pipe => {
                timeout(Duration::from_secs(2), pipe.send(echo)).await.ok().transpose()?.is_some()
            }
        };
        if !taken {
            break;
        }
        sent += 1;
        ensure!(sent < 50_000, "100 MB of replies wait for a client that does not read");
    }
    let waited = match writer {
        Writer::Posts(_) => format!("; {}", server.bystander().await?),
        Writer::Pipe(_) => String::new(),
    };
    let mut ids = Vec::new();
    for _ in 0..sent {
        let reply = reader.reply().await?;
        same(&reply["result"]["content"][0]["text"], &text)?;
        ids.push(reply["id"].as_u64().context("no id")?);
    }
    ids.sort_unstable();
    ensure!(ids.into_iter().eq(0..sent as u64), "replies were lost or doubled");
    line::add(&mut writer, &mut reader, 12, 30).await?;
    Ok(format!("held back after {sent} requests, all answered later{waited}"))
}
