//! Limits on one request: just below, it is served in linear time; far above, it is refused.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    Case,
    client::Http,
    line,
    server::{Front, Server},
};
use crate::{load::check, wire};

pub const MESSAGE: usize = 32 << 20;

/// Leaves room in a message for what the gateway adds to it.
pub const NEARLY: usize = MESSAGE - 1024;

/// Milliseconds of CPU that a refusal may take, and that are too few to compare.
const REFUSAL: f64 = 1000.0;
const NOISE: f64 = 100.0;

/// A legacy request that grows with a number.
#[derive(Clone, Copy)]
struct Probe {
    name: &'static str,
    body: fn(usize) -> String,
    /// A size that is within the limit, and what its reply holds.
    below: (usize, &'static str),
    /// The same for one beyond the limit, if it has another than the size of a message.
    above: Option<(usize, &'static str)>,
}

const SUM: &str = r#""text":"42""#;

const PROBES: &[Probe] = &[
    Probe {
        name: "size of a body",
        body: |size| padded("add", r#""a":12,"b":30"#, size),
        below: (NEARLY, SUM),
        above: Some((8 * MESSAGE, "A body may hold 33554432 bytes")),
    },
    Probe {
        name: "size of a reply",
        body: |size| call("echo", &format!(r#""text":"{}end""#, "x".repeat(size))),
        below: (NEARLY, r#"xend""#),
        above: None,
    },
    Probe {
        name: "size of a handle",
        body: |size| call("note_put", &format!(r#""text":"{}""#, "x".repeat(size))),
        below: (NEARLY, r#""result":{"content""#),
        above: None,
    },
    Probe {
        name: "depth",
        // The message, its parameters and the arguments are three levels.
        body: |depth| sum(&format!(r#""x":{}{}"#, "[".repeat(depth - 3), "]".repeat(depth - 3))),
        below: (128, SUM),
        above: Some((10_000_000, "128 levels")),
    },
    Probe {
        name: "batch",
        body: |count| {
            let last = r#"{"jsonrpc":"2.0","id":"last","method":"ping"}"#;
            format!("[{}{last}]", (sum(r#""x":0"#) + ",").repeat(count - 1))
        },
        below: (1000, r#""id":"last","result""#),
        above: Some((200_000, "A batch may hold 1000")),
    },
    Probe {
        name: "URI against a template",
        body: |size| {
            message("resources/read", &format!(r#""uri":"probe://items/{}""#, "x".repeat(size)))
        },
        below: ((64 << 10) - "probe://items/".len(), r#""text":"item xxx"#),
        above: Some((NEARLY, "-32002")),
    },
    Probe {
        name: "journal",
        body: |steps| call("job", &format!(r#""name":"long","steps":{steps},"step_ms":0"#)),
        below: (150_000, "finished long"),
        above: Some((4_000_000_000, "more than 16777216 bytes")),
    },
    Probe {
        name: "many keys",
        body: |count| sum(&keys(count)),
        below: (2_500_000, SUM),
        above: None,
    },
    Probe {
        name: "many keys beside a bad one",
        body: |count| call("add", &format!(r#""a":"x","b":30,{}"#, keys(count))),
        below: (2_500_000, "`a` is not of type"),
        above: None,
    },
    Probe {
        name: "many keys in _meta",
        body: |count| message("ping", &format!(r#""_meta":{{{}}}"#, keys(count))),
        below: (2_500_000, r#""result":{}"#),
        above: None,
    },
    Probe {
        name: "duplicate keys",
        body: |count| call("add", &format!(r#"{}"b":30"#, r#""a":12,"#.repeat(count))),
        below: (4_500_000, "duplicate field"),
        above: None,
    },
    Probe {
        name: "a long array for a number",
        body: |count| call("add", &format!(r#""b":30,"a":[{}0]"#, "0,".repeat(count))),
        below: (NEARLY / 2, "`a` is not of type"),
        above: None,
    },
    Probe {
        name: "a long number",
        body: |count| call("add", &format!(r#""b":30,"a":{}"#, "9".repeat(count))),
        below: (NEARLY, "Invalid arguments"),
        above: None,
    },
];

fn message(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{params}}}}}"#)
}

fn call(tool: &str, arguments: &str) -> String {
    message("tools/call", &format!(r#""name":"{tool}","arguments":{{{arguments}}}"#))
}

fn sum(more: &str) -> String {
    call("add", &format!(r#""a":12,"b":30,{more}"#))
}

fn keys(count: usize) -> String {
    (0..count).map(|key| format!(r#""k{key}":0"#)).collect::<Vec<_>>().join(",")
}

/// A call of exactly `size` bytes.
pub fn padded(tool: &str, arguments: &str, size: usize) -> String {
    let with = |padding: &str| call(tool, &format!(r#"{arguments},"padding":"{padding}""#));
    with(&"x".repeat(size - with("").len()))
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (front, http) in [(Front::Direct, Http::One), (Front::Gateway, Http::Two)] {
        cases.extend(PROBES.iter().map(|probe| {
            Case::new(format!("limit: {}, {http}", probe.name), front, async move |it| {
                grow(it, http, probe).await
            })
        }));
        cases.push(Case::new("limit: subscriptions", front, async move |it| {
            subscriptions(it, http).await
        }));
    }
    cases.push(Case::new("limit: size of headers", Front::Direct, async |it| headers(it).await));
    cases.push(Case::new("limit: size of a line", Front::Stdio, lines));
    cases
}

async fn grow(server: &Server, http: Http, probe: &Probe) -> Result<String> {
    server.bystander().await?;
    let cost = async |(size, expected): (usize, &str)| {
        let (mut client, body) = (server.client(http).await?, (probe.body)(size));
        let send =
            async { check(&client.send("POST", &[], body.into()).await?.bytes().await?, expected) };
        server.cost(send).await.with_context(|| format!("at {size}"))
    };
    let (size, expected) = probe.below;
    let (eighth, whole) = (cost((size / 8, expected)).await?, cost(probe.below).await?);
    let mut seen = format!("{size}: {whole:.0} ms, an eighth of it {eighth:.0} ms");
    ensure!(whole <= 3.0 * 8.0 * eighth + 3.0 * NOISE, "not linear: {seen}");
    if let Some(above) = probe.above {
        let refusal = cost(above).await?;
        seen += &format!("; {}: refused in {refusal:.0} ms", above.0);
        ensure!(refusal <= REFUSAL, "a slow refusal: {seen}");
    }
    server.bystander().await.map(|_| seen)
}

async fn subscriptions(server: &Server, http: Http) -> Result<String> {
    let uri = |index: usize, width: usize| format!("probe://items/{index:x<width$}");
    let listen = async |uris: Vec<String>| {
        let wanted = json!({"notifications": {"resourceSubscriptions": uris}});
        server.client(http).await?.modern(&wire::message("subscriptions/listen", wanted)).await
    };
    for (count, width) in [(1000, 0), (1, 8192 - uri(0, 0).len() + 1)] {
        let uris: Vec<_> = (0..count).map(|index| uri(index, width)).collect();
        let granted = listen(uris.clone()).await?.message().await?;
        let granted = &granted["params"]["notifications"]["resourceSubscriptions"];
        ensure!(*granted == json!(uris), "{count} URIs were not all granted");
    }
    for (count, width, why) in [(200_000, 0, "At most 1000"), (1, 60_000, "more than 8192 bytes")] {
        let uris = (0..count).map(|index| uri(index, width)).collect();
        check(&listen(uris).await?.bytes().await?, why)?;
    }
    for (count, width, why) in [(1000, 0, "At most 1000"), (16, 8000, "may hold 131072 bytes")] {
        let mut client = server.client(http).await?;
        client.initialize(wire::LEGACY).await?;
        for index in 0..count + 100 {
            let subscribe = wire::message("resources/subscribe", json!({"uri": uri(index, width)}));
            let expected = if index < count { r#""result":{}"# } else { why };
            check(&client.post(&subscribe).await?.bytes().await?, expected)?;
        }
    }
    Ok("1,000 for a stream or session, 8 KiB for a URI, 128 KiB for a session; more are refused"
        .into())
}

async fn headers(server: &Server) -> Result<String> {
    for (http, below, above) in [(Http::One, 400_000, 1_000_000), (Http::Two, 60_000, 200_000)] {
        let send = async |size| {
            let headers = [("x-padding", &*"x".repeat(size))];
            server.client(http).await?.send("POST", &headers, sum(r#""x":0"#).into()).await
        };
        send(below).await?.says("42").await?;
        // The connection may close before the refusal has been read.
        if let Ok(reply) = send(above).await {
            reply.has_status(431).await?;
        }
    }
    server.bystander().await?;
    Ok("400,000 bytes pass on HTTP/1.1 and 60,000 on HTTP/2; far more are refused".into())
}

async fn lines(server: &mut Server) -> Result<String> {
    let (mut writer, mut reader) = line::open(server).await?;
    let mut seen = Vec::new();
    let refusal = "A line may hold 33554432 bytes";
    for (size, expected) in [(MESSAGE, SUM), (MESSAGE + 1, refusal), (16 * MESSAGE, refusal)] {
        let exchange = async {
            writer.send(padded("add", r#""a":12,"b":30"#, size)).await?;
            check(reader.reply().await?.to_string().as_bytes(), expected)
        };
        let verdict = if expected == SUM { "served" } else { "refused" };
        seen.push(format!("{size}: {verdict} in {:.0} ms", server.cost(exchange).await?));
    }
    line::add(&mut writer, &mut reader, 12, 30).await?;
    ensure!(server.peak()? < 256.0, "a line that was too long was kept");
    Ok(seen.join("; "))
}
