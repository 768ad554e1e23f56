//! Approvals: only a yes counts, and each is spent once.

use std::time::Duration;

use amphi::{
    ErrorKind, Flow, Server, Tool, json,
    model::{Answer, Capability},
    testing::Script,
};
use futures_util::future::join_all;
use serde_json::Value;

use crate::support::*;

fn approval(name: &str) -> Value {
    call(1, "approve", json!({"name": name, "ms": 0}))
}

#[tokio::test]
async fn only_a_yes_approves() {
    let (effects, script) = (Effects::default(), Script::default());
    for client in askable(server(&effects), &script).await {
        let approve = || client.call("approve", json!({"name": "x"}));
        for no in [
            Answer::Decline,
            Answer::Cancel,
            Answer::Accept(Some(json!({"confirm": false}).into())),
        ] {
            script.answer(no);
            assert_eq!(approve().await.unwrap_err().kind(), ErrorKind::Failed);
        }
        assert!(effects.take().is_empty());
        script
            .answer(Answer::Accept(None))
            .accept(json!({}))
            .accept(json!({"confirm": "true"}))
            .confirm();
        assert_eq!(approve().await.unwrap().text(), "done");
        assert_eq!((effects.take(), script.asked().len()), (vec!["approved x".into()], 7));

        for _ in 0..16 {
            script.accept(json!({}));
        }
        assert_eq!(approve().await.unwrap_err().message(), "Gave up after 16 rounds of questions");
        assert_eq!((effects.take().len(), script.asked().len()), (0, 16));
    }
}

#[tokio::test]
async fn a_client_that_cannot_be_asked_is_told_so() {
    let effects = Effects::default();
    for client in clients(server(&effects)).await {
        let error = client.call("approve", json!({"name": "x"})).await.unwrap_err();
        let kind = if client.revision().is_modern() {
            ErrorKind::MissingCapability(Capability::Forms)
        } else {
            ErrorKind::Failed
        };
        assert_eq!((error.kind(), error.message().contains("`elicitation`")), (kind, true));
    }
    assert!(effects.take().is_empty());

    let visit = Tool::new("visit", async |mut flow: Flow| {
        flow.visit("Go", "https://example.com", async || Ok(true)).await
    });
    let refusal =
        listen(server(&effects).tool(visit)).await.modern(&call(1, "visit", json!({}))).await;
    assert_eq!(refusal.status, 400);
    assert_eq!(
        refusal.last().await["error"]["data"],
        json!({"requiredCapabilities": {"elicitation": {"url": {}}}})
    );
}

#[tokio::test]
async fn an_approval_is_spent_once() {
    let effects = Effects::default();
    let raw = listen(server(&effects)).await;
    let approved = retry(&approval("x"), &raw.result(&approval("x")).await, yes());
    assert!(effects.take().is_empty());
    let replies = join_all((0..16).map(async |_| raw.modern(&approved).await.last().await)).await;
    assert_eq!(replies.iter().filter(|reply| reply["result"].is_object()).count(), 1);
    assert!(raw.modern(&approved).await.why().await.contains("spent"));
    assert_eq!(effects.take(), ["approved x"]);

    let mut volunteered = approved;
    volunteered["params"]["requestState"].take();
    assert_eq!(raw.result(&volunteered).await["resultType"], "input_required");
    assert!(effects.take().is_empty());
}

#[tokio::test]
async fn state_is_refused_with_its_cause() {
    let effects = Effects::default();
    let key = "00".repeat(32);
    let raw = listen(
        server(&effects).keys(&key).limits(|it| it.question_timeout = Duration::from_millis(1500)),
    )
    .await;
    let asked = raw.result(&approval("staging")).await;
    let (good, state) =
        (retry(&approval("staging"), &asked, yes()), asked["requestState"].as_str().unwrap());
    let changed = |member: &str, value: Value| {
        let mut retry = good.clone();
        retry["params"][member] = value;
        retry
    };
    let cases = [
        (changed("arguments", json!({"name": "prod", "ms": 0})), "other arguments"),
        (changed("name", json!("echo")), "another tool"),
        (changed("requestState", json!(state[..state.len() - 4])), "it was changed"),
        (changed("requestState", json!("")), "it was changed"),
    ];
    for (retry, cause) in cases {
        assert!(raw.modern(&retry).await.why().await.contains(cause), "{cause}");
    }
    assert!(
        listen(server(&effects).keys(&key))
            .await
            .modern(&good)
            .await
            .why()
            .await
            .contains("another store")
    );
    assert!(effects.take().is_empty());

    let late = retry(&approval("late"), &raw.result(&approval("late")).await, yes());
    let reordered = described(good.clone())
        .to_string()
        .replace(r#"{"ms":0,"name":"staging"}"#, r#"{"name": "st\u0061ging", "ms": 0}"#);
    assert!(reordered.contains("u0061"));
    assert_eq!(raw.mirroring(&good).send("POST", reordered).await.said().await, "done");
    pause(1600).await;
    assert!(raw.modern(&late).await.why().await.contains("expired"));
    assert_eq!(effects.take(), ["approved staging"]);
}

#[tokio::test]
async fn keys_rotate_and_a_handler_without_effects_can_opt_out_of_single_use() {
    let (effects, old, new) = (Effects::default(), "00".repeat(32), "11".repeat(32));
    let serve = |keys: String| {
        listen(
            Server::new("test", "1")
                .state(effects.clone())
                .tool(approve().reusable_state())
                .keys(&keys),
        )
    };
    let before = serve(old.clone()).await;
    let (approved, session) = (
        retry(&approval("x"), &before.result(&approval("x")).await, yes()),
        before.session("2025-11-25").await,
    );
    let (during, after) = (serve(format!("{new}, {old}")).await, serve(new).await);
    for _ in 0..2 {
        assert_eq!(during.modern(&approved).await.said().await, "done");
    }
    assert!(after.modern(&approved).await.why().await.contains("keys"));
    let ping = request(1, "ping", json!({}));
    assert_eq!(
        (
            session.at(&during.url).post(&ping).await.status,
            session.at(&after.url).post(&ping).await.status
        ),
        (200, 404)
    );
}

#[tokio::test]
async fn a_retry_that_was_cut_off_keeps_its_answers_and_steps() {
    let effects = Effects::default();
    let (raw, slow) =
        (listen(server(&effects)).await, call(1, "approve", json!({"name": "x", "ms": 300})));
    let asked = raw.result(&slow).await;
    let approved = retry(&slow, &asked, yes());
    tokio::select! {
        _ = raw.modern(&approved) => panic!("it was to be cut off"),
        () = effects.wait_for("approved x") => {}
    }
    let declined = retry(&slow, &asked, json!({"action": "decline"}));
    let reply = eventually("the claim's release", async || {
        raw.modern(&declined).await.last().await.get("result").cloned()
    })
    .await;
    assert_eq!((&reply["content"][0]["text"], effects.take().len()), (&json!("done"), 1));
}

#[tokio::test]
async fn a_legacy_question_travels_on_its_calls_stream_and_is_taken_back() {
    let effects = Effects::default();
    let raw =
        listen(server(&effects).limits(|it| it.question_timeout = Duration::from_millis(700)))
            .await;
    let (session, stranger) = (raw.session(MODERN).await, raw.session(MODERN).await);
    let mut stream = session.post(&approval("x")).await;
    let question = stream.message().await.unwrap();
    let form = json!({"type": "object", "properties": {"confirm": {"type": "boolean", "title": "Confirm"}}, "required": ["confirm"]});
    assert_eq!(
        question["params"],
        json!({"mode": "form", "message": "Approve x?", "requestedSchema": form})
    );
    let answer = json!({"jsonrpc": "2.0", "id": question["id"], "result": yes()});
    assert_eq!(stranger.post(&answer).await.status, 202);
    assert!(stream.is_quiet().await);
    session.post(&answer).await;
    assert_eq!(stream.result().await, json!({"content": [{"type": "text", "text": "done"}]}));
    session.post(&answer).await;
    assert_eq!(effects.take(), ["approved x"]);

    for cancels in [false, true] {
        let mut stream = session.post(&approval("y")).await;
        let question = stream.message().await.unwrap();
        if cancels {
            session.post(&cancel(1)).await;
        }
        let rest = stream.messages().await;
        assert_eq!(rest[0]["params"]["requestId"], question["id"]);
        assert_eq!(
            rest.get(1).map(|it| &it["result"]["isError"]),
            (!cancels).then_some(&json!(true))
        );
        session.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": yes()})).await;
    }
    assert!(effects.take().is_empty());
}
