//! Progress, logs, notifications, resumption, cancellation and shutdown.

use std::time::Duration;

use amphi::json;
use serde_json::Value;

use crate::support::*;

fn chatter(times: u32, more: Value) -> Value {
    let mut message = call(5, "chatter", json!({"times": times, "release": more["release"]}));
    message["params"]["_meta"] =
        json!({"progressToken": more["token"], "io.modelcontextprotocol/logLevel": more["level"]});
    message
}

fn methods(messages: &[Value]) -> Vec<&str> {
    messages
        .iter()
        .map(|it| {
            it["method"].as_str().map_or("result", |it| it.trim_start_matches("notifications/"))
        })
        .collect()
}

fn touch() -> Value {
    call(9, "touch", json!({}))
}

#[tokio::test]
async fn progress_and_logs_go_only_to_those_who_asked() {
    let raw = listen(server(&Effects::default())).await;
    let modern = async |more| raw.modern(&chatter(2, more)).await.messages().await;
    assert_eq!(methods(&modern(json!({})).await), ["result"]);
    assert_eq!(
        methods(&modern(json!({"token": "t", "level": "info"})).await),
        ["message", "progress", "progress", "result"]
    );
    assert_eq!(
        raw.modern(&chatter(1, json!({"level": "loud"}))).await.failure().await,
        (200, -32602)
    );

    for (version, has_message) in [("2024-11-05", false), ("2025-03-26", true)] {
        let session = raw.session(version).await;
        let messages =
            session.post(&chatter(1, json!({"token": 3, "level": "debug"}))).await.messages().await;
        assert_eq!(methods(&messages), ["message", "progress", "result"]);
        assert_eq!(messages[1]["params"]["message"].is_string(), has_message);
        session
            .post(&request(1, "logging/setLevel", json!({"level": "debug"})))
            .await
            .result()
            .await;
        assert_eq!(
            methods(&session.post(&chatter(1, json!({}))).await.messages().await),
            ["message", "message", "result"]
        );
    }
}

#[tokio::test]
async fn a_slow_reader_holds_its_handler_back() {
    let effects = Effects::default();
    let raw = listen(server(&effects)).await;
    let (flood, session) = (chatter(30_000, json!({"token": 1})), raw.session("2025-11-25").await);
    let (modern, legacy) = (raw.modern(&flood).await, session.post(&flood).await);
    pause(500).await;
    assert!(effects.take().is_empty());
    for reply in [modern, legacy] {
        assert_eq!(reply.text().await.matches("notifications/progress").count(), 30_000);
    }
}

#[tokio::test]
async fn a_disconnect_cancels_a_modern_call_and_not_a_legacy_one() {
    let effects = Effects::default();
    let (raw, sleep) = (listen(server(&effects)).await, call(2, "sleep", json!({"ms": 300})));
    tokio::select! {
        _ = raw.modern(&sleep) => panic!("it was to be cut off"),
        () = effects.wait_for("sleeping") => {}
    }
    pause(450).await;
    assert_eq!(effects.take(), ["sleeping"]);

    let (session, other) = (raw.session("2025-06-18").await, raw.session("2025-06-18").await);
    drop(session.post(&sleep).await);
    assert_eq!(other.post(&cancel(2)).await.status, 202);
    effects.wait_for("slept").await;
    effects.take();

    let pending = session.post(&sleep).await;
    session.post(&cancel(2)).await;
    assert!(pending.messages().await.is_empty());
    pause(400).await;
    assert_eq!(effects.take(), ["sleeping"]);
}

#[tokio::test]
async fn a_listen_stream_carries_what_was_granted() {
    let raw = listen(server(&Effects::default())).await;
    let wanted =
        json!({"promptsListChanged": true, "resourceSubscriptions": ["app://note", "app://none"]});
    let mut stream =
        raw.modern(&request(4, "subscriptions/listen", json!({"notifications": wanted}))).await;
    assert_eq!(stream.header("x-accel-buffering"), "no");
    let meta = json!({"io.modelcontextprotocol/subscriptionId": 4});
    let granted =
        json!({"_meta": meta, "notifications": {"resourceSubscriptions": ["app://note"]}});
    assert_eq!(stream.message().await.unwrap()["params"], granted);
    raw.result(&touch()).await;
    assert_eq!(
        stream.message().await.unwrap()["params"],
        json!({"_meta": meta, "uri": "app://note"})
    );
    assert!(stream.is_quiet().await);
}

#[tokio::test]
async fn a_quiet_stream_gets_a_comment_at_once_and_every_15_seconds() {
    let session = listen(server(&Effects::default())).await.session("2025-06-18").await;
    let mut stream = session.get().await.response;
    assert!(stream.chunk().await.unwrap().unwrap().starts_with(b":"));
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(15)).await;
    tokio::time::resume();
    assert!(
        tokio::time::timeout(PATIENCE / 4, stream.chunk())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
            .starts_with(b":")
    );
}

#[tokio::test]
async fn each_notification_of_a_session_goes_to_one_stream_and_none_is_lost() {
    let session = listen(server(&Effects::default())).await.session(MODERN).await;
    let (mut older, mut newer) = (session.get().await, session.get().await);
    let primed = newer.event().await.unwrap();
    session.post(&touch()).await;
    assert_eq!(
        newer.message().await.unwrap(),
        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {}})
    );
    assert!(older.is_quiet().await && newer.is_quiet().await);
    drop((older, newer));

    session
        .post(&request(1, "resources/subscribe", json!({"uri": "app://note"})))
        .await
        .result()
        .await;
    session.post(&touch()).await;
    let mut resumed = session.with("last-event-id", &primed.id.unwrap()).get().await;
    let missed = [resumed.message().await, resumed.message().await, resumed.message().await]
        .map(Option::unwrap);
    assert_eq!(methods(&missed), ["tools/list_changed", "tools/list_changed", "resources/updated"]);
    session
        .post(&request(1, "resources/unsubscribe", json!({"uri": "app://note"})))
        .await
        .result()
        .await;
    session.post(&touch()).await;
    assert!(resumed.message().await.is_some() && resumed.is_quiet().await);
}

#[tokio::test]
async fn two_streams_of_a_session_share_no_ids_and_no_replay() {
    let session = listen(server(&Effects::default())).await.session("2025-11-25").await;
    let (mut older, mut newer) = (session.get().await, session.get().await);
    let primed = [older.event().await, newer.event().await].map(|it| it.unwrap().id.unwrap());
    assert_ne!(primed[0], primed[1]);
    session.post(&touch()).await;
    let sent = newer.event().await.unwrap();
    drop((older, newer));

    assert!(session.with("last-event-id", &primed[0]).get().await.is_quiet().await);
    let mut resumed = session.with("last-event-id", &primed[1]).get().await;
    let again = resumed.event().await.unwrap();
    assert_eq!((again.id, again.data), (sent.id, sent.data));
    assert!(resumed.is_quiet().await);
}

#[tokio::test]
async fn only_2025_11_25_primes_and_releases_a_stream() {
    let raw = listen(server(&Effects::default())).await;
    let releasing = chatter(1, json!({"release": true, "token": 1}));
    let mut older = raw.session("2025-06-18").await.post(&releasing).await;
    let mut count = 0;
    while let Some(event) = older.event().await {
        assert!(event.retry.is_none() && event.id.is_some() && !event.data.unwrap().is_empty());
        count += 1;
    }
    assert_eq!(count, 3);

    let session = raw.session("2025-11-25").await;
    let mut first = session.post(&releasing).await;
    let primed = first.event().await.unwrap();
    assert_eq!(primed.data.as_deref(), Some(""));
    assert_eq!(first.event().await.unwrap().retry.as_deref(), Some("70"));
    assert!(first.event().await.is_none());
    let id = primed.id.unwrap();
    assert_eq!(raw.session("2025-11-25").await.with("last-event-id", &id).get().await.status, 400);
    assert_eq!(
        methods(&session.with("last-event-id", &id).get().await.messages().await),
        ["message", "progress", "result"]
    );
}

#[tokio::test]
async fn http_and_sse_share_the_endpoint() {
    let raw = listen(server(&Effects::default())).await;
    let mut stream = raw.with("accept", "text/event-stream").get().await;
    let endpoint = stream.event().await.unwrap();
    assert_eq!(endpoint.name, "endpoint");
    let posts = raw.at(&raw.url.replace("/mcp", &endpoint.data.unwrap()));
    for message in [initialize("2024-11-05"), touch()] {
        assert_eq!(posts.post(&message).await.status, 202);
    }
    let messages = [stream.message().await, stream.message().await, stream.message().await]
        .map(Option::unwrap);
    assert_eq!(messages[0]["result"]["protocolVersion"], "2024-11-05");
    assert!(methods(&messages).contains(&"tools/list_changed"));
    drop(stream);
    eventually("the stream's end", async || {
        (posts.post(&touch()).await.status == 404).then_some(())
    })
    .await;
    assert_eq!(raw.with("accept", "*/*").get().await.status, 405);
}

#[tokio::test]
async fn at_shutdown_calls_finish_and_listeners_are_told() {
    let bound = server(&Effects::default()).bind_http("127.0.0.1:0").await.unwrap();
    let (raw, (stop, stopped)) = (Raw::new(&bound.url()), tokio::sync::oneshot::channel::<()>());
    let serving = tokio::spawn(bound.serve_until(async { stopped.await.unwrap() }));
    let session = raw.session("2025-11-25").await;
    let (own, sse) = (session.get().await, raw.get().await);
    let listening =
        raw.modern(&request(4, "subscriptions/listen", json!({"notifications": {}}))).await;
    let sleeping = session.post(&call(2, "sleep", json!({"ms": 200}))).await;
    stop.send(()).unwrap();
    assert_eq!(listening.result().await["_meta"]["io.modelcontextprotocol/subscriptionId"], 4);
    assert_eq!(sleeping.said().await, "slept");
    tokio::join!(own.text(), sse.text());
    tokio::time::timeout(PATIENCE / 4, serving).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn a_call_that_still_waits_for_an_answer_at_shutdown_gets_a_reply() {
    let effects = Effects::default();
    let server = server(&effects).limits(|it| it.shutdown_grace = Duration::from_millis(50));
    let bound = server.bind_http("127.0.0.1:0").await.unwrap();
    let (raw, (stop, stopped)) = (Raw::new(&bound.url()), tokio::sync::oneshot::channel::<()>());
    tokio::spawn(bound.serve_until(async { stopped.await.unwrap() }));
    let session = raw.session("2025-11-25").await;
    let mut asking = session.post(&call(2, "approve", json!({"name": "x"}))).await;
    assert_eq!(asking.message().await.unwrap()["method"], "elicitation/create");
    stop.send(()).unwrap();
    let result = asking.result().await;
    assert_eq!(result["isError"], true);
    assert!(result["content"][0]["text"].as_str().unwrap().contains("the server stopped"));
    assert!(effects.take().is_empty());
}
