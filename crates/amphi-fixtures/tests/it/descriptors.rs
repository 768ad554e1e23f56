//! A server with a low limit on open files.

use std::process::Stdio;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::raw::*;

/// How many of 100 streams are admitted after `ulimit` with these flags. A call must still be served.
async fn streams_under(ulimit: &str) -> usize {
    let script = format!(r#"ulimit {ulimit} && exec "$0" --http 127.0.0.1:0"#);
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_probe-server")]);
    let mut child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let raw = loop {
        if let Some((_, url)) = log.next_line().await.unwrap().unwrap().split_once("serving ") {
            break Raw::new(url);
        }
    };
    let (listen, mut streams) =
        (request(1, "subscriptions/listen", json!({"notifications": {}})), Vec::new());
    for _ in 0..100 {
        match timeout(PATIENCE, raw.modern(&listen)).await.unwrap() {
            stream if stream.status == 200 => streams.push(stream),
            refusal => assert_eq!(refusal.failure().await.0, 503),
        }
    }
    let (newcomer, sum) = (Raw::new(&raw.url), call(1, "add", json!({"a": 12, "b": 30})));
    assert_eq!(timeout(PATIENCE, newcomer.modern(&sum)).await.unwrap().said().await, "42");
    streams.len()
}

#[tokio::test]
async fn a_soft_limit_is_raised() {
    assert_eq!(streams_under("-S -n 64").await, 100);
}

#[tokio::test]
async fn under_a_hard_limit_streams_leave_descriptors_for_calls() {
    assert_eq!(streams_under("-n 64").await, 42);
}
