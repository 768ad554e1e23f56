//! Servers as they are met in the field, and the limits on what they may send.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use amphi::{
    Client, ErrorKind, Revision, json,
    model::{Capability, Change, Interests},
};
use axum::response::{IntoResponse, Response};

use crate::support::*;

type Answer = fn(&Sent) -> Response;

#[tokio::test]
async fn the_probe_falls_back_on_what_legacy_servers_say() {
    let answers: [Answer; 7] = [
        |sent| sent.error(200, -32601),
        |sent| sent.error(200, -32602),
        |_| {
            reply(
                400,
                &json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "No session"}}),
            )
        },
        |_| status(400),
        |_| status(202),
        |sent| sent.result(json!({})),
        |sent| sent.result(json!({"supportedVersions": ["2025-11-25"]})),
    ];
    for (index, answer) in answers.into_iter().enumerate() {
        let proxy = Proxy::answering("server/discover", answer).await;
        let client = Client::connect(&proxy.url).await.unwrap();
        assert_eq!(
            (client.revision(), sum(&client).await.unwrap()),
            (LEGACY, "3".into()),
            "{index}"
        );
    }
}

#[tokio::test]
async fn the_probe_falls_back_on_silence() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.method() {
        "server/discover" => std::future::pending().await,
        _ => sent.forward().await,
    })
    .await;
    assert_eq!(Client::connect(&proxy.url).await.unwrap().revision(), LEGACY);
}

#[tokio::test]
async fn a_fault_is_never_hidden_by_a_downgrade() {
    let answers: [(Answer, _); 8] = [
        (|sent| sent.error(400, -32020), ErrorKind::HeaderMismatch),
        (|sent| sent.error(400, -32021), ErrorKind::MissingCapability(Capability::Forms)),
        (|sent| sent.error(400, -32022), ErrorKind::UnsupportedVersion),
        (|sent| sent.error(401, -32000), ErrorKind::Unauthorized),
        (|_| status(403), ErrorKind::Forbidden),
        (|_| status(429), ErrorKind::RateLimited),
        (|sent| sent.error(500, -32603), ErrorKind::Transport),
        (|_| status(503), ErrorKind::Overloaded),
    ];
    for (answer, kind) in answers {
        let proxy = Proxy::answering("server/discover", answer).await;
        assert_eq!(Client::connect(&proxy.url).await.unwrap_err().kind(), kind);
        assert_eq!(proxy.log().len(), 1, "{kind:?}");
    }
}

#[tokio::test]
async fn a_refused_version_is_replaced_from_those_supported() {
    let proxy = Proxy::answering("server/discover", |sent| {
        let data = json!({"supported": ["2099-01-01", "2025-03-26", "2025-06-18"]});
        let error = json!({"code": -32022, "message": "No", "data": data});
        reply(400, &json!({"jsonrpc": "2.0", "id": sent.body["id"], "error": error}))
    })
    .await;
    assert_eq!(Client::connect(&proxy.url).await.unwrap().revision(), Revision::V2025_06_18);
}

/// A proxy that goes over from one server to the other once the flag is set.
async fn switching(before: amphi::Server, after: amphi::Server) -> (Proxy, Arc<AtomicBool>) {
    let (after, flag) = (serve(after).await.replace("/mcp", ""), Arc::new(AtomicBool::new(false)));
    let switched = flag.clone();
    let proxy = Proxy::new(&serve(before).await, move |mut sent| {
        if switched.load(SeqCst) {
            sent.upstream = after.clone();
        }
        sent.forward()
    })
    .await;
    (proxy, flag)
}

#[tokio::test]
async fn the_decision_is_told_and_remembered_until_it_is_wrong() {
    let (proxy, upgraded) =
        switching(server().revisions([LEGACY]), server().revisions([MODERN])).await;
    let decisions = Arc::new(Mutex::new(Vec::new()));
    let told = decisions.clone();
    let builder = Client::builder().on_decision(move |it| told.lock().unwrap().push(it));
    for _ in 0..2 {
        builder.clone().connect(&at(&proxy.url)).await.unwrap();
    }
    assert_eq!(proxy.count("server/discover"), 1);
    upgraded.store(true, SeqCst);
    builder.connect(&at(&proxy.url)).await.unwrap();
    let decisions = decisions.lock().unwrap();
    assert_eq!(Vec::from_iter(decisions.iter().map(|it| it.revision)), [LEGACY, LEGACY, MODERN]);
    assert!(decisions[1].reason.starts_with("remembered"));
}

#[tokio::test]
async fn a_pinned_revision_is_spoken_or_nothing_is() {
    let url = serve(server().revisions([Revision::V2025_06_18])).await;
    for revision in [LEGACY, MODERN] {
        assert!(Client::builder().revision(revision).connect(&at(&url)).await.is_err());
    }
}

#[tokio::test]
async fn a_server_that_takes_no_post_is_tried_on_the_older_transport() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.uri.query() {
        None if sent.verb == "POST" => status(405),
        _ => sent.forward().await,
    })
    .await;
    let client = Client::connect(&proxy.url).await.unwrap();
    assert_eq!(sum(&client).await.unwrap(), "3");
    assert_eq!(proxy.count("GET"), 1);

    let guarded =
        Proxy::new("", async |sent| status(if sent.verb == "GET" { 401 } else { 405 })).await;
    assert_eq!(Client::connect(&guarded.url).await.unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[tokio::test]
async fn credentials_follow_nothing_to_another_origin() {
    let elsewhere = Proxy::plain(server()).await;
    for is_redirect in [true, false] {
        let url = elsewhere.url.clone();
        let proxy = Proxy::new("", move |sent| {
            std::future::ready(match sent.method() {
                _ if is_redirect => axum::response::Redirect::temporary(&url).into_response(),
                "GET" => events(format!("event: endpoint\ndata: {url}\n\n")),
                _ => status(405),
            })
        })
        .await;
        let builder = Client::builder().header("x-key", "secret");
        assert!(builder.connect(&at(&proxy.url)).await.is_err());
    }
    assert!(elsewhere.log().is_empty());
}

#[tokio::test]
async fn a_lost_session_is_opened_again_once() {
    let (proxy, restarted) = switching(server(), server()).await;
    let client = pinned(&proxy.url, LEGACY).await;
    restarted.store(true, SeqCst);
    let sums = futures_util::future::try_join_all((0..4).map(|_| sum(&client))).await;
    assert_eq!((sums.unwrap().concat(), proxy.count("initialize")), ("3333".into(), 2));

    let proxy = Proxy::answering("prompts/list", |_| status(404)).await;
    let error = pinned(&proxy.url, LEGACY).await.prompts().await.unwrap_err();
    assert_eq!((error.kind(), proxy.count("initialize")), (ErrorKind::SessionEnded, 2));
}

#[tokio::test]
async fn a_listener_outlives_its_session() {
    let proxy = Proxy::plain(server()).await;
    let client = pinned(&proxy.url, LEGACY).await;
    let mut changes = client.listen(Interests::default().resource("app://note")).await.unwrap();
    let mut end = proxy.log().into_iter().find(|it| it.method() == "resources/subscribe").unwrap();
    (end.verb, end.bytes) = ("DELETE".parse().unwrap(), <_>::default());
    assert!(end.forward().await.status().is_success());
    assert_eq!(soon(changes.next()).await, Some(Change::Resource("app://note".into())));
    assert_eq!(proxy.count("initialize"), 2);
    assert!(proxy.count("resources/subscribe") >= 2);
}

#[tokio::test]
async fn a_session_ends_with_its_client() {
    let proxy = Proxy::plain(server()).await;
    let client = pinned(&proxy.url, LEGACY).await;
    client.close().await;
    assert!(client.is_closed() && sum(&client).await.is_err());
    assert_eq!(proxy.count("DELETE"), 1);
    drop((client, pinned(&proxy.url, LEGACY).await));
    until(|| proxy.count("DELETE") == 2).await;
}

#[tokio::test]
async fn oddities_are_tolerated() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.method() {
        "notifications/initialized" => "OK".into_response(),
        "prompts/get" => {
            let annotations = json!({"priority": 0.25, "audience": ["robot", "user"]});
            let content = json!({"type": "text", "text": "Hi", "annotations": annotations});
            sent.result(json!({"messages": [{"role": "system", "content": content}]}))
        }
        // It looks like a list, and is a call's result.
        "tools/call" => {
            let reply = json!({"jsonrpc": "2.0", "id": sent.body["id"], "result": {"tools": []}});
            events(format!(
                "\u{feff}: hello\r\n\r\nid: 1\ndata:\n\ndata: noise\n\ndata: {reply}\r\r"
            ))
        }
        _ => sent.forward().await,
    })
    .await;
    for revision in [LEGACY, MODERN] {
        let client = pinned(&proxy.url, revision).await;
        let content = client.prompt("greet", ()).await.unwrap().messages.remove(0).content;
        assert_eq!((content.as_text(), content.annotations.priority), (Some("Hi"), Some(0.25)));
        assert_eq!(sum(&client).await.unwrap(), "");
    }
}

#[tokio::test]
async fn a_malformed_field_of_an_event_is_passed_over() {
    let id = Arc::new(Mutex::new(json!(null)));
    let proxy = Proxy::new(&serve(server()).await, move |sent| {
        let id = id.clone();
        async move {
            match (sent.method(), sent.header("last-event-id")) {
                ("tools/call", _) => {
                    *id.lock().unwrap() = sent.body["id"].clone();
                    let odd = "id: 2\0\n\u{feff}id: 3\nretry: +3600000";
                    events(format!("\u{feff}id: 1\nretry: 1\n\n{odd}\n\n"))
                }
                ("GET", "1") => {
                    let result = json!({"content": [{"type": "text", "text": "resumed"}]});
                    let reply =
                        json!({"jsonrpc": "2.0", "id": *id.lock().unwrap(), "result": result});
                    events(format!("\u{feff}data: {reply}\n\n"))
                }
                _ => sent.forward().await,
            }
        }
    })
    .await;
    assert_eq!(soon(sum(&pinned(&proxy.url, LEGACY).await)).await.unwrap(), "resumed");
}

#[tokio::test]
async fn an_empty_cursor_is_followed_and_a_repeated_one_is_not() {
    let proxy = Proxy::answering("prompts/list", |sent| {
        let (name, next) = match sent.body["params"]["cursor"].as_str() {
            None => ("first", ""),
            Some("") => ("second", "last"),
            Some(_) => ("third", ""),
        };
        sent.result(json!({"prompts": [{"name": name}], "nextCursor": next}))
    })
    .await;
    let prompts = pinned(&proxy.url, MODERN).await.prompts().await.unwrap();
    assert_eq!(Vec::from_iter(prompts.iter().map(|it| &it.name)), ["first", "second", "third"]);
}

#[tokio::test]
async fn a_missing_resource_is_one_error_whatever_carried_it() {
    let url = serve(server()).await;
    let mut clients = vec![pinned(&url, LEGACY).await, pinned(&url, MODERN).await];
    let answers: [Answer; 4] = [
        |sent| {
            let error = json!({"code": -32603, "message": "Unknown resource: app://none"});
            reply(200, &json!({"jsonrpc": "2.0", "id": sent.body["id"], "error": error}))
        },
        |sent| sent.error(200, -32002),
        |sent| sent.error(404, -32002),
        |sent| sent.error(400, -32602),
    ];
    for answer in answers {
        clients.push(pinned(&Proxy::answering("resources/read", answer).await.url, MODERN).await);
    }
    for client in clients {
        assert_eq!(
            client.read("app://none").await.unwrap_err().kind(),
            ErrorKind::ResourceNotFound
        );
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_is_not_sent_again() {
    let answers: [Answer; 3] = [|_| status(502), |_| status(503), |_| events(": working\n\n")];
    for answer in answers {
        for revision in [LEGACY, MODERN] {
            let proxy = Proxy::answering("tools/call", answer).await;
            assert!(sum(&pinned(&proxy.url, revision).await).await.is_err());
            assert_eq!(proxy.count("tools/call"), 1);
        }
    }
}

#[tokio::test]
async fn silence_times_out_and_cancels() {
    let proxy = Proxy::new(&serve(server()).await, async |sent| match sent.method() {
        "prompts/get" => std::future::pending().await,
        _ => sent.forward().await,
    })
    .await;
    let client = pinned(&proxy.url, LEGACY).await;
    let call = client.prompt("greet", ()).timeout(Duration::from_millis(50));
    assert_eq!(call.await.unwrap_err().kind(), ErrorKind::Timeout);
    until(|| proxy.count("notifications/cancelled") == 1).await;
}

#[tokio::test]
async fn replies_and_events_have_a_size_limit() {
    let upstream = serve(server()).await;
    for accept in ["application/json", "text/event-stream"] {
        let proxy = Proxy::new(&upstream, move |mut sent| {
            sent.headers.insert("accept", accept.parse().unwrap());
            sent.forward()
        })
        .await;
        let client =
            Client::builder().message_size(100_000).connect(&at(&proxy.url)).await.unwrap();
        let error = client.call("fill", json!({"size": 100_000})).await.unwrap_err();
        assert!(error.message().contains("than 100000 bytes"), "{error}");
        assert_eq!(
            client.call("fill", json!({"size": 99_000})).await.unwrap().text().len(),
            99_000
        );
    }
}
