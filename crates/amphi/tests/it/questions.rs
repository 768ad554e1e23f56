//! Questions and steps: one handler, every revision, each approval spent once.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use amphi::{
    Ask, Error, ErrorKind, Flow, Prompt, Resource, Result, Retry, Revision, Server, State, Tool,
    json,
    model::{
        Answer, Capability, FieldKind, LogLevel, Question, Root, Sample, SamplingRequest,
        ToolChoice,
    },
    testing::{Script, TestServer},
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

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Zone {
    /// Europe
    Eu,
    /// America
    Us,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[allow(dead_code)]
struct Rollout {
    #[schemars(regex(pattern = "^v"))]
    version: String,
    #[serde(default = "ten")]
    percent: u8,
    home: Option<Zone>,
    zones: Vec<Zone>,
}

fn ten() -> u8 {
    10
}

#[tokio::test]
async fn a_form_is_projected_down_and_its_answer_back_up() {
    let script = Script::default();
    let ask = Tool::new("ask", async |mut flow: Flow| {
        flow.ask::<Rollout>("How?").await.map(|it| format!("{it:?}"))
    });
    for client in askable(Server::new("test", "1").tool(ask), &script).await {
        let is_plain = client.revision() == Revision::V2025_06_18;
        let answer = |version| match is_plain {
            true => json!({"version": version, "zones.us": true, "zones.eu": false}),
            false => json!({"version": version, "zones": ["us"], "other": 1}),
        };
        script.accept(answer("2")).accept(answer("v2"));
        let expected = r#"Rollout { version: "v2", percent: 10, home: None, zones: [Us] }"#;
        assert_eq!(client.call("ask", ()).await.unwrap().text(), expected);
        let [Question::Form { form, .. }, _] = &script.asked()[..] else {
            panic!("it is asked twice")
        };
        let names = Vec::from_iter(form.fields.iter().map(|field| field.name.as_str())).join(" ");
        assert_eq!(
            names,
            if is_plain {
                "version percent home zones.eu zones.us"
            } else {
                "version percent home zones"
            }
        );
        assert_eq!(form.fields[1].default.is_none(), is_plain);
        let FieldKind::OneOf { choices, enum_names } = &form.fields[2].kind else { panic!() };
        assert_eq!((choices[0].title.as_deref(), *enum_names), (Some("Europe"), is_plain));
    }
}

#[amphi::tool]
async fn migrate(mut flow: Flow, State(effects): State<Effects>, size: usize) -> Result<String> {
    let cx = flow.context().clone();
    cx.log(LogLevel::Info, "before").await;
    let plan = flow
        .step("plan", |_| async { effects.record("planned").await.map(|()| "p".repeat(size)) })
        .await?;
    let failure = flow
        .once::<(), _>("probe", || async {
            effects.record("probed").await.and(Err(Error::failed("no")))
        })
        .await;
    let tries = AtomicU32::new(0);
    let retry = Retry::attempts(3).backoff(Duration::from_millis(1), Duration::from_millis(2));
    let flaky = |_| async {
        Some(tries.fetch_add(1, Ordering::Relaxed))
            .filter(|it| *it == 2)
            .ok_or(Error::failed("flaky"))
    };
    let tries = flow.retry("flaky", retry, flaky).await?;
    flow.confirm("First?").await?;
    let (sample, roots) =
        flow.ask_all((Ask::sample(SamplingRequest::new("Hi", 9)), Ask::roots())).await?;
    cx.log(LogLevel::Info, "after").await;
    Ok(format!(
        "{} {} {tries} {} {}",
        plan.len(),
        failure.unwrap_err(),
        sample.text(),
        roots[0].uri
    ))
}

#[tokio::test]
async fn work_before_a_question_is_not_repeated_after_it() {
    let (effects, logs) = (Effects::default(), Effects::default());
    let server = TestServer::start(server(&effects).tool(migrate)).await.unwrap();
    let heard = logs.clone();
    let client =
        amphi::Client::builder().on_log(LogLevel::Info, move |log| heard.add(log.data.as_str()));
    let client = client.on_question(
        [Capability::Forms, Capability::Sampling, Capability::Roots],
        async |question| match question {
            Question::Sample(_) => Answer::Sample(Box::new(Sample::new("m", "Hello"))),
            Question::Roots => Answer::Roots(vec![Root::new("file:///r")]),
            _ => Answer::Accept(Some(json!({"confirm": true}).into())),
        },
    );
    for client in server.clients(client).await.unwrap().split_off(2) {
        for size in [10, 100_000] {
            assert_eq!(
                client.call("migrate", json!({"size": size})).await.unwrap().text(),
                format!("{size} no 2 Hello file:///r")
            );
            assert_eq!(effects.take(), ["planned", "probed"]);
            assert_eq!(logs.take(), [r#""before""#, r#""after""#]);
        }
    }
    let raw = listen(
        crate::support::server(&effects).tool(migrate).limits(|it| it.journal_size = 200_000),
    )
    .await;
    assert!(
        raw.result(&call(1, "migrate", json!({"size": 100_000}))).await["requestState"]
            .as_str()
            .unwrap()
            .len()
            < 500
    );
    assert!(
        raw.modern(&call(1, "migrate", json!({"size": 300_000})))
            .await
            .said()
            .await
            .to_string()
            .contains("200000 bytes")
    );
}

#[tokio::test]
async fn a_question_that_has_changed_is_asked_again() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let script = Script::default();
    let shifting = async |mut flow: Flow| {
        flow.confirm(format!("Delete {}?", RUNS.fetch_add(1, Ordering::Relaxed).min(1))).await
    };
    for client in
        askable(Server::new("test", "1").tool(Tool::new("shifting", shifting)), &script).await
    {
        RUNS.store(0, Ordering::Relaxed);
        script.confirm().confirm();
        client.call("shifting", ()).await.unwrap();
        assert_eq!(script.asked().len(), 2);
    }
}

#[tokio::test]
async fn prompts_and_resources_can_ask_and_older_revisions_can_sample() {
    let script = Script::default();
    let sampled =
        async |mut flow: Flow| flow.sample(SamplingRequest::new("Hi", 9)).await.map(|it| it.text());
    let with_tools = async |mut flow: Flow| {
        let mut request = SamplingRequest::new("Hi", 9);
        (request.tools, request.tool_choice) =
            (vec![add().info().clone()], Some(ToolChoice::Required));
        flow.sample(request).await.map(|it| it.text())
    };
    let server = Server::new("test", "1")
        .prompt(Prompt::new("p", sampled))
        .resource(Resource::new("a://r", "r", sampled));
    let server = TestServer::start(server.tool(Tool::new("tools", with_tools))).await.unwrap();
    for (index, client) in server.clients(script.client()).await.unwrap().iter().enumerate() {
        let hello = || script.answer(Answer::Sample(Box::new(Sample::new("m", "Hello"))));
        hello();
        assert_eq!(
            client.prompt("p", ()).await.unwrap().messages[0].content.as_text(),
            Some("Hello")
        );
        hello();
        assert_eq!(client.read("a://r").await.unwrap().contents[0].as_text(), Some("Hello"));
        if index >= 3 {
            hello();
        }
        assert_eq!(client.call("tools", ()).await.is_ok(), index >= 3);
    }
}

#[tokio::test]
async fn a_sample_that_is_rejected_or_fails_says_which() {
    let relay = async |mut flow: Flow| -> Result<String> {
        let question = Question::Sample(Box::new(SamplingRequest::new("Hi", 9)));
        Ok(match flow.ask_all(Ask::relay(question)).await? {
            Answer::Failed(error) => format!("{:?}", error.kind()),
            other => format!("{other:?}"),
        })
    };
    let server = TestServer::start(Server::new("test", "1").tool(Tool::new("relay", relay))).await;
    let script = Script::default();
    for client in server.unwrap().clients(script.client()).await.unwrap() {
        let failure = Answer::Failed(Error::new(ErrorKind::InvalidParams, "Too long"));
        for (answer, heard) in [(Answer::Decline, "Decline"), (failure, "InvalidParams")] {
            script.answer(answer);
            // A modern client has nothing to send back, so the call ends at its side.
            let expected = if client.revision().is_modern() {
                Err(ErrorKind::Declined)
            } else {
                Ok(heard.into())
            };
            let outcome = client.call("relay", ()).await;
            assert_eq!(outcome.map(|it| it.text()).map_err(|it| it.kind()), expected);
        }
    }
}

#[tokio::test]
async fn a_conversation_with_a_stray_tool_result_is_not_sent() {
    let stray = async |mut flow: Flow| {
        let result = amphi::Content::tool_output("a", amphi::ToolResult::default());
        flow.sample(SamplingRequest::new(result, 9)).await.map(|it| it.text())
    };
    let script = Script::default();
    for client in askable(Server::new("test", "1").tool(Tool::new("stray", stray)), &script).await {
        let error = client.call("stray", ()).await.unwrap_err();
        assert!(error.message().contains("is of no tool use"), "{error}");
    }
    assert!(script.asked().is_empty());
}

#[tokio::test]
async fn accepting_a_url_is_not_finishing_there() {
    static LOOKS: AtomicU32 = AtomicU32::new(0);
    let script = Script::default();
    let link = async |mut flow: Flow| {
        flow.visit("Link it", "https://example.com/link", async || {
            Ok(LOOKS.fetch_add(1, Ordering::Relaxed) == 2)
        })
        .await?;
        flow.confirm("And now?").await
    };
    for client in
        askable(Server::new("test", "1").tool(Tool::new("link", link)), &script).await.split_off(1)
    {
        LOOKS.store(0, Ordering::Relaxed);
        script.answer(Answer::Accept(None)).confirm();
        client.call("link", ()).await.unwrap();
        assert_eq!(LOOKS.load(Ordering::Relaxed), 3);
        assert!(matches!(&script.asked()[..], [Question::Url { .. }, Question::Form { .. }]));
    }
}

#[tokio::test]
async fn cancelling_lets_a_running_step_finish_and_starts_no_other() {
    let effects = Effects::default();
    let two = async |mut flow: Flow, State(effects): State<Effects>| {
        let slow = |_| async {
            effects.add("began");
            pause(80).await;
            effects.record("ended").await
        };
        flow.step("slow", slow).await?;
        flow.step("next", |_| effects.record("next")).await
    };
    for client in clients(server(&effects).tool(Tool::new("two", two))).await {
        tokio::select! {
            _ = client.call("two", ()).into_future() => panic!("it was to be cancelled"),
            () = effects.wait_for("began") => {}
        }
        effects.wait_for("ended").await;
        pause(30).await;
        assert_eq!(effects.take(), ["began", "ended"]);
    }
}
