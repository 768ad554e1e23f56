//! More than the server takes: the rest is shed, other callers are served, and it recovers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{
    Case,
    client::{Client, Http, Reply, same},
    limits::{NEARLY, padded},
    line,
    server::{Front, Server},
};
use crate::{load, wire};

const CALLS: usize = 10_000;
const STREAMS: usize = 50_000;
const RUNNING_TASKS: usize = 1024;
const QUEUED_TASKS: usize = 100_000;

/// How many more than a limit are tried.
const EXCESS: usize = 2000;

/// The limit on open files, where the server is to run out of them.
const FILES: u32 = 256;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for front in Front::HTTP {
        for http in Http::BOTH {
            cases.extend([
                Case::new(format!("overload: calls, {http}"), front, async move |it| {
                    calls(it, http).await
                }),
                Case::new(
                    format!("overload: 10,000 open streams, {http}"),
                    front,
                    async move |it| open_streams(it, http).await,
                ),
                Case::new(format!("overload: large bodies, {http}"), front, async move |it| {
                    bodies(it, http).await
                }),
            ]);
        }
        cases.push(Case::new("overload: calls, HTTP+SSE", front, calls_on_a_line));
        let short = |case| Case { files: Some(FILES), ..case };
        let call = wire::modern("/mcp", "", &load::plain_call("add", json!({"a": 1, "b": 2})));
        let hogs = [
            ("silence", 0),
            ("half a head", 30),
            ("half a body", call.len() - 9),
            ("idleness", call.len()),
        ];
        for (hog, length) in hogs {
            let sent = call[..length].to_vec();
            let name = format!("overload: descriptors taken by {hog}");
            cases.push(short(Case::new(name, front, async move |it| descriptors(it, &sent).await)));
        }
        for http in Http::BOTH {
            let name = format!("overload: descriptors taken by streams, {http}");
            cases.push(short(Case::new(name, front, async move |it| last_streams(it, http).await)));
        }
    }
    cases.push(Case::new("overload: calls", Front::Stdio, calls_on_a_line));
    cases
        .push(Case::new("overload: limit of streams", Front::Direct, async |it| streams(it).await));
    cases.push(Case::new("overload: limit of tasks", Front::Direct, async |it| tasks(it).await));
    cases
}

/// Has each client send a request, some at a time, and gives the replies that were not shed.
async fn admitted(
    clients: Vec<Client>,
    send: impl AsyncFn(usize, &mut Client) -> Result<Reply>,
) -> Result<Vec<Reply>> {
    let sending = stream::iter(clients)
        .enumerate()
        .map(async |(index, mut client)| send(index, &mut client).await?.unless_shed().await);
    let replies: Vec<_> = sending.buffer_unordered(500).try_collect().await?;
    Ok(replies.into_iter().flatten().collect())
}

/// A client in a new session. Ending that cancels its calls.
async fn in_session(server: &Server) -> Result<Client> {
    let mut client = server.client(Http::One).await?;
    client.initialize(wire::LEGACY).await.map(|()| client)
}

/// Ends the calls of `owner`'s session, which then have no replies.
async fn cancel(server: &Server, owner: Client, calls: Vec<Reply>) -> Result<()> {
    let mut client = server.client(Http::One).await?;
    client.session = owner.session;
    client.end_session().await?;
    for mut call in calls {
        let data = call.data().await?;
        ensure!(data.is_none(), "a call that was to go on got {data:?}");
    }
    // Behind the gateway, the cancellations are still on their way.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(())
}

async fn calls(server: &Server, http: Http) -> Result<String> {
    let (owner, before) = (in_session(server).await?, server.descriptors()?);
    let sleep = async |id, client: &mut Client| {
        client.session = owner.session.clone();
        client.post(&line::numbered(id, wire::call("sleep", json!({"ms": 600_000})))).await
    };
    let running = admitted(server.clients(http, CALLS + EXCESS).await?, sleep).await?;
    ensure!(running.len() == CALLS, "{} calls were admitted", running.len());
    cancel(server, owner, running).await?;
    server.settles(before).await?;
    Ok(format!("{CALLS} admitted, {EXCESS} shed; afterwards {}", server.bystander().await?))
}

async fn calls_on_a_line(server: &mut Server) -> Result<String> {
    let (mut writer, mut reader) = line::open(server).await?;
    for id in 0..CALLS + EXCESS {
        writer.send(line::numbered(id, wire::call("sleep", json!({"ms": 600_000})))).await?;
        if id >= CALLS {
            let reply = reader.reply().await?;
            ensure!(reply["id"] == id && reply["error"]["data"]["retryable"] == true, "{reply}");
        }
    }
    for id in 0..CALLS {
        let params = json!({"requestId": id});
        writer
            .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}))
            .await?;
    }
    line::add(&mut writer, &mut reader, 12, 30).await?;
    Ok(format!("{CALLS} admitted, {EXCESS} shed; afterwards a call was served"))
}

/// Opens a stream of one of the three kinds.
async fn open_stream(kind: usize, client: &mut Client) -> Result<Reply> {
    match kind {
        0 => client.initialize(wire::LEGACY).await?,
        1 => {}
        _ => return client.listen().await,
    }
    client.get().await
}

async fn open_streams(server: &Server, http: Http) -> Result<String> {
    server.bystander().await?;
    let before = server.descriptors()?;
    let open = async |index, client: &mut Client| {
        let mut stream = open_stream(index % 3, client).await?;
        if index % 3 == 1 {
            let mut posts = server.client(http).await?;
            posts.path = stream.data().await?.context("no endpoint event")?;
            posts.post(&wire::initialize()).await?.has_status(202).await?;
        }
        if index % 3 != 0 {
            stream.message().await?;
        }
        Ok(stream)
    };
    let streams = admitted(server.clients(http, 10_000).await?, open).await?;
    ensure!(streams.len() == 10_000, "{} streams were admitted", streams.len());
    let (waited, memory) = (server.bystander().await?, server.memory()?);
    server
        .client(http)
        .await?
        .post(&wire::call("touch_tools", json!({})))
        .await?
        .says("added")
        .await?;
    for mut stream in streams {
        stream.until("notifications/tools/list_changed").await?;
    }
    server.settles(before).await?;
    Ok(format!("all heard a change, in {memory:.0} MiB; {waited}"))
}

async fn streams(server: &Server) -> Result<String> {
    let open = async |index, client: &mut Client| open_stream(index % 10, client).await;
    let streams = admitted(server.clients(Http::Two, STREAMS + EXCESS).await?, open).await?;
    ensure!(streams.len() == STREAMS, "{} streams were admitted", streams.len());
    let waited = server.bystander().await?;
    drop(streams);
    while server.client(Http::One).await?.listen().await?.unless_shed().await?.is_none() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(format!("{STREAMS} admitted, {EXCESS} shed; {waited}"))
}

async fn bodies(server: &Server, http: Http) -> Result<String> {
    let owner = in_session(server).await?;
    let body = Bytes::from(padded("sleep", r#""ms":600000"#, NEARLY));
    let mut running = Vec::new();
    // The last wave comes all at once.
    for wave in [8, 8, 8, 8, 8, 64] {
        let send = async |_, client: &mut Client| {
            client.session = owner.session.clone();
            client.send("POST", &[], body.clone()).await
        };
        running.extend(admitted(server.clients(http, wave).await?, send).await?);
    }
    let (count, waited) = (running.len(), server.bystander().await?);
    ensure!((16..=17).contains(&count), "{count} bodies of 32 MiB were admitted");
    cancel(server, owner, running).await?;
    let large = padded("add", r#""a":12,"b":30"#, NEARLY);
    server.client(http).await?.send("POST", &[], large.into()).await?.says("42").await?;
    Ok(format!("{count} of 104 bodies of 32 MiB admitted; {waited}"))
}

async fn tasks(server: &Server) -> Result<String> {
    let job = wire::call("job", json!({"name": "long", "steps": 1, "step_ms": 600_000}));
    let fill = async |mut client: Client| {
        let mut made = Vec::new();
        while let Some(reply) = client.modern(&job).await?.unless_shed().await? {
            made.push(reply.result().await?["taskId"].take());
        }
        anyhow::Ok(made)
    };
    let filling = server.clients(Http::One, 200).await?.into_iter().map(fill);
    let made = futures_util::future::try_join_all(filling).await?.concat();
    // The count of waiting tasks is approximate.
    let off = made.len().abs_diff(RUNNING_TASKS + QUEUED_TASKS);
    ensure!(off <= QUEUED_TASKS / 50, "{} tasks were admitted", made.len());
    let (mut client, waited) = (server.client(Http::One).await?, server.bystander().await?);
    for id in made.iter().step_by(1000) {
        let task = client.modern(&wire::message("tasks/get", json!({"taskId": id}))).await?;
        same(&task.result().await?["status"], "working")?;
    }
    Ok(format!("{} admitted, then shed; {waited}", made.len()))
}

/// Twice as many connections as there are descriptors each send `sent`, and then nothing.
async fn descriptors(server: &Server, sent: &[u8]) -> Result<String> {
    server.bystander().await?;
    let (before, mut hogs) = (server.descriptors()?, Vec::new());
    for _ in 0..2 * FILES {
        let mut hog = TcpStream::connect(server.running.address).await?;
        hog.write_all(sent).await?;
        hogs.push(hog);
    }
    let waited = server.bystander().await?;
    drop(hogs);
    server.settles(before).await.map(|()| waited)
}

async fn last_streams(server: &Server, http: Http) -> Result<String> {
    server.bystander().await?;
    let (before, mut streams) = (server.descriptors()?, Vec::new());
    for index in 0..2 * FILES as usize {
        let open = async { open_stream(index % 3, &mut server.client(http).await?).await };
        let stream = tokio::time::timeout(Duration::from_secs(5), open).await;
        streams.extend(stream.context("a stream got no answer")??.unless_shed().await?);
    }
    let (count, waited) = (streams.len(), server.bystander().await?);
    ensure!(count >= FILES as usize / 2, "only {count} streams were admitted");
    drop(streams);
    server.settles(before).await?;
    server.client(http).await?.listen().await?.message().await?;
    Ok(format!("{count} admitted with {FILES} descriptors, the rest shed; {waited}"))
}
