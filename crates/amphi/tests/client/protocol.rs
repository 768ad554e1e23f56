//! What the protocol asks of a client: to keep to what was declared, to check what comes back, and
//! to wait for nothing without end.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use amphi::{
    Client, ErrorKind, Revision,
    client::Started,
    json,
    model::{CompletionRequest, Interests, Operation, Reference},
};
use axum::body::Body;
use futures_util::stream;
use serde_json::Value;

use crate::support::*;

fn task(status: &str) -> Value {
    let now = "2026-01-01T00:00:00Z";
    json!({"taskId": "t", "status": status, "createdAt": now, "lastUpdatedAt": now, "ttl": null})
}

fn progress(token: &Value, done: u32) -> String {
    let params = json!({"progressToken": token, "progress": done});
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
    format!("data: {notice}\n\n")
}

fn reply_event(sent: &Sent, result: &Value) -> String {
    format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": sent.body["id"], "result": result}))
}

#[tokio::test]
async fn what_a_server_did_not_declare_is_not_asked_of_it() {
    let proxy = Proxy::editing("initialize", |_, reply| {
        reply["result"]["capabilities"] = json!({
            "tools": {"listChanged": true},
            "prompts": {},
            "resources": {},
            "tasks": {"requests": {"tools": {"call": {}}}},
        });
    })
    .await;
    let completion = || CompletionRequest::new(Reference::Prompt("greet".into()), "x", "");
    let client = pinned(&proxy.url, LEGACY).await;
    assert!(client.complete(completion()).await.unwrap().values.is_empty());
    assert_eq!(client.cancel("t").await.unwrap_err().kind(), ErrorKind::UnknownMethod);
    assert_eq!(client.tasks().await.unwrap_err().kind(), ErrorKind::UnknownMethod);
    let changes = client.listen(Interests::lists().resource("app://note")).await.unwrap();
    let Interests { tools, prompts, resources, uris, .. } = changes.granted();
    assert_eq!((*tools, *prompts, *resources, uris.len()), (true, false, false, 0));
    for method in ["completion/complete", "tasks/cancel", "tasks/list", "resources/subscribe"] {
        assert_eq!(proxy.count(method), 0, "{method}");
    }

    // This revision has no way to declare completions.
    pinned(&proxy.url, Revision::V2024_11_05).await.complete(completion()).await.unwrap();
    assert_eq!(proxy.count("completion/complete"), 1);
}

#[tokio::test]
async fn a_listener_learns_what_was_granted() {
    let (url, wanted) =
        (serve(tools().resource(note)).await, Interests::lists().resource("app://note"));
    let mut granted = wanted.clone();
    granted.prompts = false;
    for &revision in Revision::ALL {
        let changes = pinned(&url, revision).await.listen(wanted.clone()).await.unwrap();
        assert_eq!(changes.granted(), &granted, "{revision}");
    }
}

#[tokio::test]
async fn a_subscription_ends_with_its_last_listener() {
    let proxy = Proxy::plain(server()).await;
    let client = pinned(&proxy.url, LEGACY).await;
    let listen = async || client.listen(Interests::default().resource("app://note")).await.unwrap();
    let (first, mut second) = (listen().await, listen().await);
    drop(first);
    client.call("touch", ()).await.unwrap();
    assert!(soon(second.next()).await.is_some());
    assert_eq!(proxy.count("resources/unsubscribe"), 0);
    drop(second);
    until(|| proxy.count("resources/unsubscribe") == 1).await;
}

#[tokio::test]
async fn a_task_goes_on_reporting_under_its_calls_token() {
    let token = Arc::new(Mutex::new(Value::Null));
    let proxy = Proxy::new(&serve(server()).await, move |sent| {
        let mut token = token.lock().unwrap();
        let own = match sent.method() {
            "tools/call" => {
                *token = sent.body["params"]["_meta"]["progressToken"].clone();
                Some(sent.result(json!({"task": task("working")})))
            }
            "tasks/get" => Some(sent.result(task("working"))),
            "tasks/result" => Some(events(progress(&token, 7) + &reply_event(&sent, &json!({})))),
            _ => None,
        };
        async move { if let Some(response) = own { response } else { sent.forward().await } }
    })
    .await;
    let (client, seen) = (pinned(&proxy.url, LEGACY).await, Arc::new(Mutex::new(Vec::new())));
    let note = |who| {
        let seen = seen.clone();
        move |it: amphi::model::Progress| seen.lock().unwrap().push((who, it.done))
    };
    client.call("job", ()).on_progress(note("call")).await.unwrap();
    let started = client.call("job", ()).on_progress(note("start")).start().await.unwrap();
    let Started::Task(task) = started else { panic!("no task") };
    client.wait(&task.id).on_progress(note("wait")).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [("call", 7.0), ("wait", 7.0)]);
    // Progress may come on the session's own stream too.
    assert_eq!(proxy.count("GET"), 1);
}

#[tokio::test]
async fn a_session_that_is_gone_at_resumption_is_not_used_again() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.method() {
        "prompts/get" => events("id: 1\nretry: 1\ndata: \n\n"),
        "GET" => status(404),
        _ => sent.forward().await,
    })
    .await;
    let client = pinned(&proxy.url, LEGACY).await;
    // With nothing to resume, 404 says only that there is no such route.
    let _changes = client.listen(Interests::lists()).await.unwrap();
    assert_eq!((sum(&client).await.unwrap(), proxy.count("initialize")), ("3".into(), 1));

    assert_eq!(client.prompt("greet", ()).await.unwrap_err().kind(), ErrorKind::Transport);
    assert_eq!(sum(&client).await.unwrap(), "3");
    assert_eq!((proxy.count("initialize"), proxy.count("prompts/get")), (2, 1));
}

#[tokio::test]
async fn an_opening_that_is_never_acknowledged_times_out() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.method() {
        "notifications/initialized" => std::future::pending().await,
        _ => sent.forward().await,
    })
    .await;
    let builder = Client::builder().revision(LEGACY).timeout(Duration::from_millis(500));
    assert_eq!(soon(builder.connect(&proxy.url)).await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn progress_holds_a_timeout_off_only_up_to_the_time_limit() {
    let proxy = Proxy::answering("prompts/get", |sent| {
        let token = sent.body["params"]["_meta"]["progressToken"].clone();
        events(Body::from_stream(stream::unfold((token, 1), async |(token, done)| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            Some((Ok::<_, std::io::Error>(progress(&token, done)), (token, done + 1)))
        })))
    })
    .await;
    for revision in [LEGACY, MODERN] {
        let client = pinned(&proxy.url, revision).await;
        let call = client.prompt("greet", ()).on_progress(drop).timeout(Duration::from_millis(400));
        let error = soon(call.time_limit(Duration::from_secs(1)).into_future()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.message().ends_with("within 1s"), "{error}");
    }
    until(|| proxy.count("notifications/cancelled") == 1).await;
}

#[tokio::test]
async fn output_must_fit_the_schema_that_is_listed_now() {
    let takes_text = Arc::new(AtomicBool::new(false));
    let changed = takes_text.clone();
    let proxy = Proxy::new(&serve(server()).await, move |sent| {
        let kind = if changed.load(SeqCst) { "string" } else { "integer" };
        async move {
            match sent.method() {
                "tools/list" => {
                    let tool = |name, output| json!({"name": name, "inputSchema": {}, "outputSchema": output});
                    let typed = json!({"type": "object", "properties": {"n": {"type": kind}}});
                    let remote = json!({"$ref": format!("{}/schema", sent.origin)});
                    sent.result(json!({"tools": [tool("typed", typed), tool("remote", remote)]}))
                }
                "tools/call" => sent.result(sent.body["params"]["arguments"].clone()),
                _ => sent.forward().await,
            }
        }
    })
    .await;
    for revision in [Revision::V2025_06_18, LEGACY, MODERN] {
        takes_text.store(false, SeqCst);
        let client = pinned(&proxy.url, revision).await;
        client.tools().await.unwrap();
        let fault =
            async |tool, result: &Value| client.call(tool, result).await.err().map(|it| it.kind());
        let text = json!({"structuredContent": {"n": "one"}});
        assert_eq!(fault("typed", &json!({"structuredContent": {"n": 1}})).await, None);
        assert_eq!(fault("typed", &text).await, Some(ErrorKind::Internal));
        assert_eq!(fault("typed", &json!({})).await, Some(ErrorKind::Internal));
        assert_eq!(fault("typed", &json!({"isError": true})).await, Some(ErrorKind::Failed));
        assert_eq!(fault("remote", &text).await, None);
        let unchecked =
            Operation::CallTool { name: "typed".into(), arguments: text.clone().into() };
        client.perform(unchecked).await.unwrap();
        takes_text.store(true, SeqCst);
        assert_eq!(fault("typed", &text).await, None);
    }
    assert!(proxy.log().iter().all(|sent| sent.uri.path() == "/mcp"));
}

#[tokio::test]
async fn the_status_of_a_refused_opening_decides_on_the_older_transport() {
    let upstream = serve(server()).await;
    for (status, code, falls_back) in [
        (400, -32602, true),
        (404, -32603, true),
        (405, -32700, true),
        (200, -32601, false),
        (400, -32022, false),
        (500, -32600, false),
    ] {
        let proxy = Proxy::new(&upstream, move |sent| async move {
            match sent.uri.query() {
                None if sent.verb == "POST" => sent.error(status, code),
                _ => sent.forward().await,
            }
        })
        .await;
        let connected = Client::builder().revision(LEGACY).connect(&proxy.url).await;
        assert_eq!(
            (connected.is_ok(), proxy.count("GET") == 1),
            (falls_back, falls_back),
            "{code}"
        );
    }
}

#[tokio::test]
async fn a_result_of_a_type_that_its_request_cannot_have_is_invalid() {
    let upstream = serve(server()).await;
    for (method, kind) in [
        ("tools/call", json!("deferred")),
        ("tools/call", json!(5)),
        ("prompts/get", json!("task")),
        ("prompts/list", json!("task")),
        ("prompts/list", json!("input_required")),
        ("tasks/get", json!("deferred")),
    ] {
        let mut result = task("working");
        result["resultType"] = kind;
        let proxy = Proxy::new(&upstream, move |sent| {
            let result = result.clone();
            async move {
                if sent.method() == method { sent.result(result) } else { sent.forward().await }
            }
        })
        .await;
        let client = pinned(&proxy.url, MODERN).await;
        let error = match method {
            "tools/call" => sum(&client).await.unwrap_err(),
            "prompts/get" => client.prompt("greet", ()).await.unwrap_err(),
            "prompts/list" => client.prompts().await.unwrap_err(),
            _ => client.task("t").await.unwrap_err(),
        };
        assert!(error.message().ends_with(&format!("`{method}` cannot have")), "{error}");
        assert_eq!(proxy.log().len(), 2);
    }
}

#[tokio::test]
async fn a_modern_server_that_slept_through_the_probe_is_probed_again() {
    let is_awake = Arc::new(AtomicBool::new(false));
    let proxy = Proxy::new(&serve(server()).await, move |sent| {
        let is_awake = is_awake.swap(true, SeqCst);
        async move {
            match sent.method() {
                _ if !is_awake => std::future::pending().await,
                "initialize" => sent.error(400, -32020),
                _ => sent.forward().await,
            }
        }
    })
    .await;
    let client = Client::builder().timeout(Duration::from_secs(1)).connect(&proxy.url).await;
    assert_eq!(client.unwrap().revision(), MODERN);
}
