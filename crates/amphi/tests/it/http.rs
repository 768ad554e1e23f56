//! HTTP as real clients, browsers and proxies speak it, and its limits.

use std::time::Duration;

use amphi::{Headers, Tool, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::*;

fn sum() -> serde_json::Value {
    call(1, "add", json!({"a": 12, "b": 30}))
}

#[tokio::test]
async fn a_reply_takes_a_form_that_the_client_accepts() {
    let raw = listen(server(&Effects::default())).await;
    let (json, events) = ("application/json", "text/event-stream");
    let cases = [
        ("", json),
        ("*/*", json),
        (json, json),
        (events, events),
        ("TEXT/*;q=0.1", events),
        ("application/json;q=0, */*", events),
    ];
    for (accept, expected) in cases {
        for reply in [
            raw.with("accept", accept).modern(&sum()).await,
            raw.with("accept", accept).post(&sum()).await,
        ] {
            assert_eq!(reply.header("content-type"), expected, "{accept}");
            assert_eq!(reply.said().await, "42");
        }
    }
    let chatty = request(
        1,
        "tools/call",
        json!({"name": "chatter", "arguments": {"times": 2}, "_meta": {"progressToken": 1}}),
    );
    assert_eq!(raw.with("accept", json).post(&chatty).await.messages().await.len(), 1);
    assert_eq!(raw.with("accept", "text/html").post(&sum()).await.status, 406);
    for (content_type, status) in
        [("text/plain", 415), ("", 415), ("Application/JSON; charset=utf-8", 200)]
    {
        assert_eq!(raw.with("content-type", content_type).post(&sum()).await.status, status);
    }
    for (suffix, status) in [("/", 200), ("?team=blue", 200), ("x", 404)] {
        assert_eq!(raw.at(&format!("{}{suffix}", raw.url)).post(&sum()).await.status, status);
    }
}

#[tokio::test]
async fn what_is_not_json_rpc_is_refused_with_its_cause() {
    let raw = listen(server(&Effects::default())).await;
    let cases: [(&[u8], _); 9] = [
        (b"", (400, -32700)),
        (b"{\"jsonrpc\":", (400, -32700)),
        (b"\"\xff\"", (400, -32700)),
        (b"7", (400, -32600)),
        (br#"{"id":1,"method":"ping"}"#, (400, -32600)),
        (br#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, (400, -32600)),
        (br#"{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/list"}"#, (400, -32600)),
        (br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["add"]}"#, (200, -32602)),
        (br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":5}}"#, (200, -32602)),
    ];
    for (body, expected) in cases {
        assert_eq!(
            raw.send("POST", body).await.failure().await,
            expected,
            "{}",
            body.escape_ascii()
        );
    }
    let huge_id = "\u{feff} {\"jsonrpc\":\"2.0\",\r\n\"id\":123456789012345678901234567890,\"method\":\"ping\"}\r\n";
    assert!(
        raw.send("POST", huge_id).await.text().await.contains(":123456789012345678901234567890,")
    );
    let separators =
        raw.post(&call(1, "echo", json!({"text": "\u{2028}\u{2029}\u{85}"}))).await.text().await;
    assert!(separators.contains(r"\u2028\u2029\u0085"));
}

#[tokio::test]
async fn limits_hold_just_below_and_refuse_above() {
    let effects = Effects::default();
    let limited =
        server(&effects).limits(|it| (it.message_size, it.calls, it.streams) = (10_000, 1, 1));
    let raw = listen(limited).await;
    let sized = |size: usize| sum().to_string() + &" ".repeat(size - sum().to_string().len());
    for (size, status) in [(10_000, 200), (10_001, 413), (5_000_000, 413)] {
        assert_eq!(raw.send("POST", sized(size)).await.status, status);
    }
    // The message, its parameters and the arguments are three levels.
    let nested = |depth: usize| {
        sum().to_string().replace(
            "12",
            &format!("12,\"x\":{}\"[[\"{}", "[".repeat(depth - 3), "]".repeat(depth - 3)),
        )
    };
    assert_eq!(raw.send("POST", nested(128)).await.said().await, "42");
    for depth in [129, 4000] {
        assert!(raw.send("POST", nested(depth)).await.why().await.contains("128 levels"));
    }

    let listen = request(1, "subscriptions/listen", json!({"notifications": {}}));
    let _stream = raw.modern(&listen).await;
    assert_eq!(raw.modern(&listen).await.status, 503);
    let slow = raw.post(&call(1, "sleep", json!({"ms": 300}))).await;
    let refused = raw.modern(&sum()).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1".into()));
    assert_eq!(slow.said().await, "slept");
    assert_eq!(raw.modern(&sum()).await.status, 200);
}

#[tokio::test]
async fn a_sender_that_stalls_is_cut_off() {
    let raw = listen(
        server(&Effects::default()).limits(|it| it.read_timeout = Duration::from_millis(100)),
    )
    .await;
    let address = raw.url.split('/').nth(2).unwrap();
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{";
    for sent in ["", &head[..30], head] {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(sent.as_bytes()).await.unwrap();
        tokio::time::timeout(PATIENCE, stream.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert!(sent != head || reply.starts_with("HTTP/1.1 408"), "{reply}");
    }
}

#[tokio::test]
async fn web_pages_are_kept_out_unless_allowed() {
    let allowing = server(&Effects::default())
        .allow_origin("https://App.example.com:443/")
        .public_url("https://mcp.example.com/mcp");
    let raw = listen(allowing).await;
    for (name, value, setting) in [
        ("origin", "https://evil.example", "AMPHI_ALLOWED_ORIGINS"),
        ("origin", "http://localhost.evil.example", "AMPHI_ALLOWED_ORIGINS"),
        ("origin", "null", "AMPHI_ALLOWED_ORIGINS"),
        ("host", "evil.example:80", "AMPHI_PUBLIC_URL"),
    ] {
        let reply = raw.with(name, value).post(&sum()).await;
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (403, String::new())
        );
        assert!(reply.why().await.contains(setting));
    }
    for (name, value) in
        [("origin", "http://localhost:6274"), ("host", "[::1]:9"), ("host", "MCP.example.com")]
    {
        assert_eq!(raw.with(name, value).post(&sum()).await.status, 200);
    }
    let page = raw.with("origin", "https://app.example.com");
    let preflight = page
        .with("access-control-request-headers", "mcp-method, mcp-param-region")
        .send("OPTIONS", "")
        .await;
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-headers")),
        (204, "mcp-method, mcp-param-region".into())
    );
    let reply = page.post(&sum()).await;
    assert_eq!(reply.header("access-control-allow-origin"), "https://app.example.com");
    assert!(
        ["Mcp-Session-Id", "WWW-Authenticate"]
            .iter()
            .all(|it| reply.header("access-control-expose-headers").contains(it))
    );
}

#[tokio::test]
async fn http2_is_served_on_the_same_port() {
    let team =
        Tool::new("team", async |headers: Headers| headers["x-team"].to_str().map(String::from));
    let url = listen(server(&Effects::default()).tool(team)).await.url;
    let raw =
        Raw::using(reqwest::Client::builder().http2_prior_knowledge(), &url).with("x-team", "blue");
    let reply = raw.modern(&call(1, "team", json!({}))).await;
    assert_eq!(reply.response.version(), reqwest::Version::HTTP_2);
    assert_eq!(reply.said().await, "blue");
    assert_eq!(
        raw.session("2025-11-25")
            .await
            .post(&call(1, "sleep", json!({"ms": 50})))
            .await
            .said()
            .await,
        "slept"
    );
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

#[tokio::test]
async fn http2_takes_a_header_as_large_as_a_token_may_be() {
    let url = listen(server(&Effects::default())).await.url;
    let raw = Raw::using(reqwest::Client::builder().http2_prior_knowledge(), &url);
    let raw = raw.with("authorization", &format!("Bearer {}", "x".repeat(32 << 10)));
    assert_eq!(raw.modern(&call(1, "echo", json!({"text": "hi"}))).await.said().await, "hi");
}

#[tokio::test]
async fn cancelling_many_fresh_requests_leaves_their_connection_open() {
    let (headers, reset, settings, go_away) = (1, 3, 4, 7);
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    // GET http://localhost/, with the flags that end both the headers and the stream.
    let get = |stream| frame(headers, 5, stream, b"\x82\x86\x84\x01\x09localhost");
    let cancelled = |stream| [get(stream), frame(reset, 0, stream, &[0, 0, 0, 8])].concat();
    let mut sent = [PREFACE, &frame(settings, 0, 0, &[])].concat();
    sent.extend((1..200).step_by(2).flat_map(cancelled).chain(get(201)));

    let raw = listen(server(&Effects::default())).await;
    let mut stream = TcpStream::connect(raw.url.split('/').nth(2).unwrap()).await.unwrap();
    stream.write_all(&sent).await.unwrap();
    let mut head = [0; 9];
    while (head[3], head[8]) != (headers, 201) {
        tokio::time::timeout(PATIENCE, stream.read_exact(&mut head)).await.unwrap().unwrap();
        assert_ne!(head[3], go_away);
        let length = u16::from_be_bytes([head[1], head[2]]);
        stream.read_exact(&mut vec![0; length.into()]).await.unwrap();
    }
}

#[tokio::test]
async fn http2_waits_no_longer_for_a_first_request_than_for_headers() {
    let server =
        server(&Effects::default()).limits(|it| it.read_timeout = Duration::from_millis(300));
    let url = listen(server).await.url;
    let mut stream = TcpStream::connect(url.split('/').nth(2).unwrap()).await.unwrap();
    stream.write_all(PREFACE).await.unwrap();
    // Well before an unanswered ping would end it.
    let closed =
        tokio::time::timeout(PATIENCE / 2, stream.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed);

    let raw = Raw::using(reqwest::Client::builder().http2_prior_knowledge(), &url);
    assert_eq!(raw.modern(&call(1, "sleep", json!({"ms": 700}))).await.said().await, "slept");
}

#[tokio::test]
async fn mounted_in_axum_it_keeps_its_checks() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = server(&Effects::default()).store("memory").into_service(address).await.unwrap();
    tokio::spawn(
        axum::serve(listener, axum::Router::new().nest_service("/crew/mcp", service)).into_future(),
    );
    let raw = Raw::new(&format!("http://{address}/crew/mcp"));
    assert_eq!(raw.modern(&sum()).await.said().await, "42");
    assert_eq!(raw.with("host", "evil.example").post(&sum()).await.status, 403);

    let mut stream = raw.get().await;
    let posts = reqwest::Url::parse(&raw.url)
        .unwrap()
        .join(&stream.event().await.unwrap().data.unwrap())
        .unwrap();
    assert_eq!(raw.at(posts.as_str()).post(&sum()).await.status, 202);
    assert_eq!(stream.message().await.unwrap()["result"]["content"][0]["text"], "42");
}
