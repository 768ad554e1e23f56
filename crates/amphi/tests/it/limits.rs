//! Limits, overload, and callers that stall.

use std::{collections::HashSet, time::Duration};

use amphi::{Context, Handle, Json, Server, Tool, json};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use crate::support::*;

const LEGACY: &str = "2025-11-25";

fn sum() -> Value {
    call(1, "add", json!({"a": 12, "b": 30}))
}

fn watching(count: usize) -> Value {
    let wanted = json!({"resourceSubscriptions": vec!["app://note"; count]});
    request(1, "subscriptions/listen", json!({"notifications": wanted}))
}

/// A client with connections of its own, on each version of HTTP.
fn newcomers(raw: &Raw) -> [Raw; 2] {
    let http2 = reqwest::Client::builder().http2_prior_knowledge();
    [Raw::new(&raw.url), Raw::using(http2.http2_initial_stream_window_size(1 << 16), &raw.url)]
}

/// With a tool whose reply is larger than any socket's buffers.
fn flooding() -> Server {
    server(&Effects::default()).tool(Tool::new("flood", async || "x".repeat(16 << 20)))
}

async fn is_whole(reply: Reply) -> bool {
    reply.response.bytes().await.is_ok_and(|bytes| bytes.len() > 16 << 20)
}

#[tokio::test]
async fn counts_hold_at_their_limit_and_are_refused_above() {
    let raw = listen(server(&Effects::default())).await;
    let batch = async |count| raw.post(&json!(vec![sum(); count])).await;
    assert_eq!(batch(1000).await.last().await.as_array().unwrap().len(), 1000);
    assert!(raw.modern(&watching(1000)).await.message().await.unwrap()["method"].is_string());
    for count in [1001, 20_000] {
        assert_eq!(batch(count).await.why().await, "A batch may hold 1000 messages");
        assert!(raw.modern(&watching(count)).await.why().await.starts_with("At most 1000"));
    }
}

#[tokio::test]
async fn a_handle_holds_as_much_as_a_message() {
    #[amphi::tool]
    async fn keep(cx: Context, size: usize) -> amphi::Result<usize> {
        Ok(Handle::new(&cx, &"x".repeat(size)).await?.get(&cx).await?.len())
    }
    let limited = Server::new("test", "1").tool(keep).limits(|it| it.message_size = 10_000);
    for client in clients(limited).await {
        let keep = async |size| client.call("keep", json!({"size": size})).await;
        assert_eq!(keep(9990).await.unwrap().text(), "9990");
        assert_eq!(keep(1_000_000).await.unwrap_err().message(), "A handle may hold 10000 bytes");
    }
}

#[tokio::test]
async fn a_schema_may_be_as_deep_and_as_large_as_stated() {
    let deep = |levels| (2..levels).fold(json!({}), |inner, _| json!({"not": inner}));
    let deep = |levels| json!({"type": "object", "additionalProperties": deep(levels)});
    let wide = |objects| {
        let properties = Value::from_iter((2..objects).map(|it| (format!("p{it}"), json!({}))));
        json!({"type": "object", "properties": properties})
    };
    let cases = [(deep(64), true), (deep(65), false), (wide(20_000), true), (wide(20_001), false)];
    for (schema, fits) in cases {
        let tool = Tool::new("raw", async |_: Json| "ok").input_schema(schema);
        match amphi::testing::clients(Server::new("test", "1").tool(tool)).await {
            Ok(clients) => {
                assert!(fits);
                assert_eq!(clients[0].call("raw", json!({"p2": 1})).await.unwrap().text(), "ok");
            }
            Err(error) => assert!(!fits && error.message().contains("20000 objects"), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_long_array_is_checked_for_duplicates() {
    #[amphi::tool]
    async fn count(items: HashSet<u32>) -> usize {
        items.len()
    }
    let (raw, mut items) =
        (listen(Server::new("test", "1").tool(count)).await, Vec::from_iter(0..100_000));
    assert_eq!(raw.modern(&call(1, "count", json!({"items": items}))).await.said().await, "100000");
    items.push(0);
    let refusal = raw.modern(&call(1, "count", json!({"items": items}))).await.text().await;
    assert!(refusal.contains("uniqueItems") && refusal.len() < 1000, "{refusal}");
}

#[tokio::test]
async fn a_legacy_stream_takes_one_place() {
    let raw = listen(server(&Effects::default()).limits(|it| it.streams = 2)).await;
    let session = raw.session(LEGACY).await;
    let (own, mut line) = (session.get().await, raw.get().await);
    let posts =
        reqwest::Url::parse(&raw.url).unwrap().join(&line.event().await.unwrap().data.unwrap());
    raw.at(posts.unwrap().as_str()).post(&initialize("2024-11-05")).await;
    assert!(own.status == 200 && line.message().await.unwrap()["result"].is_object());

    let refused = [session.get().await, raw.get().await, raw.modern(&watching(1)).await];
    assert_eq!(refused.map(|it| it.status), [503; 3]);
    drop(own);
    let again = async || Some(session.get().await).filter(|it| it.status == 200);
    eventually("the session's stream to open again", again).await;
}

#[tokio::test]
async fn a_stream_that_has_been_read_to_its_end_is_not_resumed() {
    let session = listen(server(&Effects::default())).await.session(LEGACY).await;
    let mut stream = session.post(&call(1, "sleep", json!({"ms": 200}))).await;
    let ids = [stream.event().await, stream.event().await].map(|it| it.unwrap().id.unwrap());
    assert!(stream.event().await.is_none());
    assert_eq!(session.with("last-event-id", &ids[1]).get().await.status, 204);
    assert_eq!(session.with("last-event-id", &ids[0]).get().await.said().await, "slept");
}

#[tokio::test]
async fn silent_connections_make_way_for_a_caller() {
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
    let stall = async |sent: &str| {
        let raw = listen(server(&Effects::default()).limits(|it| it.connections = 8)).await;
        let mut stream = raw.modern(&watching(1)).await;
        let mut hogs = Vec::new();
        for _ in 0..10 {
            let mut hog = TcpStream::connect(raw.url.split('/').nth(2).unwrap()).await.unwrap();
            hog.write_all(sent.as_bytes()).await.unwrap();
            hogs.push(hog);
        }
        let touched = timeout(PATIENCE, raw.post(&call(1, "touch", json!({})))).await;
        assert_eq!(touched.unwrap().status, 200, "{sent}");
        stream.message().await.unwrap();
        assert_eq!(stream.message().await.unwrap()["method"], "notifications/resources/updated");
    };
    tokio::join!(stall(""), stall(&head[..30]), stall(&head[..head.len() - 1]), stall(head));
}

#[tokio::test]
async fn streams_leave_connections_for_calls() {
    let raw = listen(server(&Effects::default()).limits(|it| it.connections = 16)).await;
    let mut streams = Vec::new();
    for client in (0..7).flat_map(|_| newcomers(&raw)) {
        streams.push(client.modern(&watching(1)).await);
    }
    assert!(streams.iter().all(|it| it.status == 200));
    for client in newcomers(&raw) {
        let session = client.session(LEGACY).await;
        assert_eq!(client.modern(&watching(1)).await.failure().await.0, 503);
        assert_eq!(client.get().await.failure().await.0, 503);
        assert_eq!(session.get().await.failure().await.0, 503);
        assert_eq!(session.post(&sum()).await.said().await, "42");
    }
}

#[tokio::test]
async fn large_requests_in_progress_are_bounded_together() {
    let raw = listen(server(&Effects::default()).limits(|it| it.buffered = 150_000)).await;
    let large = |id, ms| call(id, "sleep", json!({"ms": ms, "padding": "x".repeat(100_000)}));
    let session = raw.session(LEGACY).await;
    let running = [session.post(&large(1, 60_000)).await, session.post(&large(2, 60_000)).await];
    assert!(running.iter().all(|it| it.status == 200));

    let refused = raw.modern(&large(3, 0)).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1".into()));
    assert_eq!(raw.modern(&sum()).await.said().await, "42");
    session.post(&cancel(1)).await;
    eventually("room", async || (raw.modern(&large(3, 0)).await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn stalled_uploads_do_not_stop_a_small_body() {
    let limited =
        server(&Effects::default()).limits(|it| (it.message_size, it.buffered) = (1 << 20, 0));
    let raw = listen(limited).await;
    let begin = async |length: usize, sent: &str| {
        let mut stream = TcpStream::connect(raw.url.split('/').nth(2).unwrap()).await.unwrap();
        let head = format!(
            "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
        );
        for piece in [&head, &sent[..9], &sent[9..]] {
            stream.write_all(piece.as_bytes()).await.unwrap();
            pause(30).await;
        }
        stream
    };
    let status = async |mut stream: TcpStream| {
        let mut line = [0; 12];
        timeout(PATIENCE, tokio::io::AsyncReadExt::read_exact(&mut stream, &mut line))
            .await
            .unwrap()
            .unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    let (small, large) = (sum().to_string(), " ".repeat((1 << 20) - 1));
    let _stalled = [begin(1 << 20, &large).await, begin(1 << 20, &large[..1000]).await];
    assert_eq!(status(begin(1 << 20, &large).await).await, "503");
    assert_eq!(status(begin(small.len(), &small).await).await, "200");
}

#[tokio::test]
async fn readiness_fails_while_calls_are_still_served() {
    let delaying = server(&Effects::default()).admin(0).limits(|it| it.shutdown_delay = PATIENCE);
    let bound = delaying.bind_http("127.0.0.1:0").await.unwrap();
    let raw = Raw::new(&bound.url());
    let ready = raw.at(&format!("http://{}/readyz", bound.admin_address().unwrap()));
    assert_eq!(ready.get().await.status, 200);
    tokio::spawn(bound.serve_until(async {}));
    eventually("not ready", async || (ready.get().await.status == 503).then_some(())).await;
    assert_eq!(raw.modern(&sum()).await.said().await, "42");
}

#[tokio::test]
async fn unread_replies_are_bounded_together_and_the_oldest_goes() {
    let raw = listen(flooding().limits(|it| it.buffered = 20 << 20)).await;
    for client in newcomers(&raw) {
        let oldest = client.modern(&call(1, "flood", json!({}))).await;
        let newest = client.modern(&call(1, "flood", json!({}))).await;
        assert!(is_whole(newest).await && !is_whole(oldest).await);
    }
}

#[tokio::test]
async fn a_reader_that_stalls_is_cut_off_and_frees_its_call() {
    let limited =
        flooding().limits(|it| (it.calls, it.read_timeout) = (1, Duration::from_millis(400)));
    let raw = listen(limited).await;
    let mut chatter = call(1, "chatter", json!({"times": 1_000_000}));
    chatter["params"]["_meta"] = json!({"progressToken": 1});
    for client in newcomers(&raw) {
        let stalled = client.modern(&chatter).await;
        assert_eq!(Raw::new(&raw.url).modern(&sum()).await.status, 503);
        let is_served = async || Raw::new(&raw.url).modern(&sum()).await.status == 200;
        eventually("room", async || is_served().await.then_some(())).await;
        assert!(!stalled.text().await.contains(r#""result""#));
    }
}
