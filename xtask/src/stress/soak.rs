//! Lasting mixed load from both eras, much of it abandoned halfway.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};

use super::{
    Case,
    client::{Client, Http, SENT, same},
    line,
    server::{Front, Server},
};
use crate::{load::check, table::median, wire};

/// Each caller begins a visit this often.
const CALLERS: u64 = 8;
const PACE: Duration = Duration::from_millis(200);

/// Each caller makes each kind of visit in turn.
const KINDS: u64 = 13;

/// The run is cut into this many parts, and each part's figures are the median of as many readings.
const PARTS: u32 = 10;

/// The MiB and the descriptors by which the last part may exceed the seventh. Streams that have
/// ended are kept for five minutes, so memory may rise for that long.
const DRIFT: (f64, f64) = (2.0, 16.0);

/// The gateway may rise by this many MiB more: it keeps up to 1,024 upstream calls whose questions
/// are open, each for ten minutes.
const PARKED: f64 = 8.0;

const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

pub fn cases(time: Duration) -> Vec<Case> {
    let case = |front| Case::new("soak", front, async move |it| soak(it, front, time).await);
    Front::HTTP.map(|front| Case { patience: time + Duration::from_secs(60), ..case(front) }).into()
}

async fn soak(server: &Server, front: Front, time: Duration) -> Result<String> {
    let (began, before) = (Instant::now(), (SENT.load(Ordering::Relaxed), server.descriptors()?));
    let callers = (0..CALLERS).map(async |caller| {
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for turn in caller.. {
            if pace.tick().await > began + time {
                break;
            }
            let (kind, number) = (turn % KINDS, turn * CALLERS + caller);
            let visit = timeout(Duration::from_secs(30), visit(server, kind, turn / KINDS, number));
            let outcome = visit.await.unwrap_or_else(|late| Err(late.into()));
            outcome.with_context(|| format!("visit {kind}, after {:.0?}", began.elapsed()))?;
        }
        anyhow::Ok(())
    });
    let (_, parts) = tokio::try_join!(try_join_all(callers), readings(server, began, time))?;
    let row =
        |pick: fn(&(f64, f64)) -> String| parts.iter().map(pick).collect::<Vec<_>>().join(" ");
    let seen = format!(
        "{} requests; by tenths, MiB {}; descriptors {}",
        SENT.load(Ordering::Relaxed) - before.0,
        row(|it| format!("{:.1}", it.0)),
        row(|it| format!("{:.0}", it.1)),
    );
    let (settled, last) = (parts[6], parts[PARTS as usize - 1]);
    let drift = DRIFT.0 + if front == Front::Gateway { PARKED } else { 0.0 };
    ensure!(last.0 <= settled.0 + drift && last.1 <= settled.1 + DRIFT.1, "it grows: {seen}");
    server.settles(before.1).await.map(|()| seen)
}

/// The MiB and the descriptors in each part of the run.
async fn readings(server: &Server, began: Instant, time: Duration) -> Result<Vec<(f64, f64)>> {
    let mut parts = Vec::new();
    for part in 0..PARTS {
        let (mut memory, mut descriptors) = (Vec::new(), Vec::new());
        for reading in 1..=PARTS {
            sleep_until(began + time * (part * PARTS + reading) / (PARTS * PARTS)).await;
            memory.push(server.memory()?);
            descriptors.push(server.descriptors()? as f64);
        }
        parts.push(median(memory).zip(median(descriptors)).context("no readings")?);
    }
    Ok(parts)
}

/// One client's dealings with the server. `round` varies them, and `number` is theirs alone.
async fn visit(server: &Server, kind: u64, round: u64, number: u64) -> Result<()> {
    let (http, version) = (Http::BOTH[round as usize % 2], LEGACY[round as usize / 2 % 4]);
    let (mut client, name) = (server.client(http).await?, format!("visit {number}"));
    let (approve, yes) = (wire::call("approve", json!({"name": name})), yes());
    match kind {
        0 => plain_calls(&mut client, number).await?,
        1 => {
            client.initialize(version).await?;
            plain_calls(&mut client, number).await?;
        }
        2 => session_with_stream(server, &mut client, version, round.is_multiple_of(3)).await?,
        3 => drop(client.listen().await?.until("notifications/subscriptions/acknowledged").await?),
        4 => {
            let (mut writer, mut reader) = line::open_events(server).await?;
            line::add(&mut writer, &mut reader, number, round).await?;
            writer.send(wire::call("sleep", json!({"ms": 2000}))).await?;
        }
        5 | 6 => {
            let asked = client.modern(&approve).await?.result().await?;
            let key = question(&asked, &name)?;
            if kind == 5 {
                let mut retry = approve;
                retry["params"]["inputResponses"] = json!({key: yes});
                retry["params"]["requestState"] = asked["requestState"].clone();
                client.modern(&retry).await?.says("done").await?;
            }
        }
        7 | 8 => {
            client.initialize(LEGACY[2 + round as usize / 2 % 2]).await?;
            let mut call = client.post(&approve).await?;
            let asked = call.until("elicitation/create").await?;
            same(&asked["params"]["message"], &format!("Approve {name}?"))?;
            if kind == 7 {
                let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": yes});
                beside(server, &client).await?.post(&answer).await?.has_status(202).await?;
                call.says("done").await?;
            }
        }
        9 | 10 => task(&mut client, &name, round % 3, kind == 9).await?,
        11 => {
            let put = client
                .modern(&wire::call("note_put", json!({"text": name})))
                .await?
                .result()
                .await?;
            let get = wire::call("note_get", json!({"handle": put["content"][0]["text"]}));
            client.post(&get).await?.says(&name).await?;
        }
        _ => {
            let long = wire::call("sleep", json!({"ms": 3000}));
            let cut = timeout(Duration::from_millis(20), client.modern(&long)).await;
            ensure!(cut.is_err(), "a long call ended at once");
            let mut client = server.client(http).await?;
            client.initialize(version).await?;
            ensure!(client.post(&long).await?.status == 200, "a long call was refused");
        }
    }
    Ok(())
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"confirm": true}})
}

/// The key of the one question in `result`, which must be about `name`.
fn question(result: &Value, name: &str) -> Result<String> {
    let questions = result["inputRequests"].as_object();
    let (key, asked) =
        questions.and_then(|it| it.iter().next()).with_context(|| result.to_string())?;
    check(asked.to_string().as_bytes(), &format!("{name}?")).map(|()| key.clone())
}

/// Another connection in the same session.
async fn beside(server: &Server, client: &Client) -> Result<Client> {
    let mut other = server.client(Http::One).await?;
    other.session = client.session.clone();
    Ok(other)
}

async fn plain_calls(client: &mut Client, number: u64) -> Result<()> {
    for other in 0..20 {
        client.add(number, other).await?;
    }
    let text = format!("{number} é").repeat(1 << (number % 12));
    let cases = [
        (wire::call("echo", json!({"text": text})), format!(r#""text":"{text}""#)),
        (wire::call("add", json!({"a": "x"})), "Invalid arguments".into()),
        (wire::call("missing", json!({})), "-32602".into()),
        (wire::message("tools/list", json!({})), r#""name":"note_get""#.into()),
        (wire::message("prompts/get", json!({"name": "every_shape"})), "Every shape".into()),
        (
            wire::message("resources/read", json!({"uri": format!("probe://items/{number}")})),
            format!(r#""text":"item {number}""#),
        ),
    ];
    for (message, expected) in cases {
        let reply = match client.session {
            Some(_) => client.post(&message).await?,
            None => client.modern(&message).await?,
        };
        check(&reply.bytes().await?, &expected)?;
    }
    Ok(())
}

async fn session_with_stream(
    server: &Server,
    client: &mut Client,
    version: &str,
    ends: bool,
) -> Result<()> {
    client.initialize(version).await?;
    let subscribe = wire::message("resources/subscribe", json!({"uri": "probe://note"}));
    client.post(&subscribe).await?.result().await?;
    let mut stream = beside(server, client).await?.get().await?;
    client.post(&wire::call("touch_note", json!({}))).await?.says("touched").await?;
    same(&stream.until("notifications/resources/updated").await?["params"]["uri"], "probe://note")?;
    if ends {
        client.end_session().await?;
        stream.bytes().await?;
        client.post(&subscribe).await?.has_status(404).await?;
    }
    Ok(())
}

/// A task that runs through (0), asks (1) or is cancelled (2).
async fn task(client: &mut Client, name: &str, way: u64, is_followed: bool) -> Result<()> {
    let step_ms = if way == 2 { 3000 } else { 5 };
    let job = json!({"name": name, "steps": 3, "step_ms": step_ms, "ask": way == 1});
    let id = client.modern(&wire::call("job", job)).await?.result().await?["taskId"].take();
    ensure!(id.is_string(), "no task was made");
    if !is_followed {
        return Ok(());
    }
    if way == 2 {
        client
            .modern(&wire::message("tasks/cancel", json!({"taskId": id})))
            .await?
            .result()
            .await?;
    }
    loop {
        sleep(Duration::from_millis(40)).await;
        let get = wire::message("tasks/get", json!({"taskId": id}));
        let task = client.modern(&get).await?.result().await?;
        match (task["status"].as_str(), way) {
            (Some("working"), _) => {}
            (Some("input_required"), 1) => {
                let answers =
                    json!({"taskId": id, "inputResponses": {question(&task, name)?: yes()}});
                client.modern(&wire::message("tasks/update", answers)).await?.result().await?;
            }
            (_, 2) => return same(&task["status"], "cancelled"),
            _ => return same(&task["result"]["content"][0]["text"], &format!("finished {name}")),
        }
    }
}
