//! What a server gets back for its questions, the ones that cannot be answered included.

use std::sync::{Arc, Mutex};

use amphi::{
    Client, Error, ErrorKind, Revision, json,
    model::{Answer, Capability, Question, Sample},
};
use futures_util::stream;
use serde_json::Value;

use crate::support::*;

const RELATED: &str = "io.modelcontextprotocol/related-task";

/// The response of a client that always gives `answer` to a request made during its call, and the
/// question as its callback saw it.
async fn respond(
    revision: Revision,
    can: &[Capability],
    answer: Answer,
    (method, params): (&str, Value),
) -> (Option<Value>, Option<Question>) {
    let request = json!({"jsonrpc": "2.0", "id": "q", "method": method, "params": params});
    let proxy = Proxy::new(&serve(server()).await, move |sent| {
        let event = Ok::<_, std::io::Error>(format!("data: {request}\n\n"));
        async move {
            match sent.method() {
                "prompts/get" => {
                    let held = stream::StreamExt::chain(stream::iter([event]), stream::pending());
                    events(axum::body::Body::from_stream(held))
                }
                _ => sent.forward().await,
            }
        }
    })
    .await;
    let asked = Arc::new(Mutex::new(None));
    let seen = asked.clone();
    let builder = Client::builder().revision(revision).on_question(can.to_vec(), move |question| {
        *seen.lock().unwrap() = Some(question);
        std::future::ready(answer.clone())
    });
    let client = builder.connect(&proxy.url).await.unwrap();
    let response = || proxy.log().into_iter().map(|it| it.body).find(|it| it["id"] == "q");
    let patience =
        std::time::Duration::from_millis(if revision.is_modern() { 300 } else { 20_000 });
    tokio::select! {
        _ = client.prompt("greet", ()).timeout(patience) => {}
        () = until(|| response().is_some()) => {}
    }
    (response(), asked.lock().unwrap().take())
}

fn form(more: Value) -> (&'static str, Value) {
    let mut params = json!({"message": "Go on?", "requestedSchema": {"type": "object"}});
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ("elicitation/create", params)
}

fn sampling(more: Value) -> (&'static str, Value) {
    let hello = json!({"role": "user", "content": {"type": "text", "text": "Hi"}});
    let mut params = json!({"maxTokens": 9, "messages": [hello]});
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ("sampling/createMessage", params)
}

fn sample() -> Answer {
    Answer::Sample(Box::new(Sample::new("m", "Hello")))
}

#[tokio::test]
async fn what_was_not_declared_is_refused_with_its_own_code() {
    use Capability::*;
    let url = || form(json!({"mode": "url", "url": "https://example.com/", "elicitationId": "1"}));
    let tools = || sampling(json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}]}));
    for (can, request, code) in [
        (Forms, url(), -32602),
        (Forms, form(json!({"mode": "voice"})), -32602),
        (Urls, form(json!({})), -32602),
        (Sampling, tools(), -32602),
        (Sampling, form(json!({})), -32601),
        (Forms, tools(), -32601),
        (Forms, ("roots/list", json!({})), -32601),
    ] {
        let (response, asked) = respond(LEGACY, &[can], Answer::Cancel, request.clone()).await;
        assert_eq!(
            (&response.unwrap()["error"]["code"], asked),
            (&json!(code), None),
            "{request:?}"
        );
    }
}

#[tokio::test]
async fn context_that_the_client_cannot_add_is_left_out() {
    use Capability::*;
    for (can, kept) in [(&[Sampling][..], None), (&[Sampling, SamplingContext], Some("thisServer"))]
    {
        let request = sampling(json!({"includeContext": "thisServer"}));
        let (_, asked) = respond(LEGACY, can, sample(), request).await;
        let Some(Question::Sample(asked)) = asked else { panic!("it was not asked") };
        assert_eq!(asked.include_context.as_deref(), kept);
    }
}

#[tokio::test]
async fn a_rejection_and_a_failure_have_their_codes() {
    let too_long = Error::new(ErrorKind::InvalidParams, "Too long");
    for (answer, code) in [
        (Answer::Decline, -1),
        (Answer::Cancel, -1),
        (Answer::Failed(too_long), -32602),
        (Answer::Failed(Error::failed("No model")), -32603),
    ] {
        for revision in [Revision::V2024_11_05, LEGACY] {
            let (can, request) = ([Capability::Sampling], sampling(json!({})));
            let (response, _) = respond(revision, &can, answer.clone(), request).await;
            assert_eq!(response.unwrap()["error"]["code"], code, "{answer:?}");
        }
    }
}

#[tokio::test]
async fn each_tool_use_needs_its_result_alone_in_the_next_turn() {
    let used = |id| json!({"type": "tool_use", "id": id, "name": "t", "input": {}});
    let result = |id| json!({"type": "tool_result", "toolUseId": id, "content": []});
    let text = || json!({"type": "text", "text": "Hi"});
    let model = |content| json!({"role": "assistant", "content": content});
    let user = |content| json!({"role": "user", "content": content});
    for (messages, is_sound) in [
        (
            vec![model(vec![text(), used("a"), used("b")]), user(vec![result("b"), result("a")])],
            true,
        ),
        (vec![model(vec![used("a")]), user(vec![result("a"), text()])], false),
        (vec![model(vec![used("a"), used("b")]), user(vec![result("a")])], false),
        (vec![model(vec![used("a")]), user(vec![text()]), user(vec![result("a")])], false),
        (vec![model(vec![used("a")]), model(vec![result("a")])], false),
        (vec![user(vec![used("a")]), user(vec![result("a")])], false),
        (vec![model(vec![used("a")])], false),
        (vec![user(vec![result("a")])], false),
    ] {
        let can = [Capability::Sampling, Capability::SamplingTools];
        let request = sampling(json!({"messages": messages}));
        let (response, asked) = respond(LEGACY, &can, sample(), request).await;
        let code = response.unwrap()["error"]["code"].as_i64();
        assert_eq!(
            (code, asked.is_some()),
            ((!is_sound).then_some(-32602), is_sound),
            "{messages:?}"
        );
    }
}

#[tokio::test]
async fn an_answer_names_the_task_that_asked() {
    let (can, meta) =
        ([Capability::Forms, Capability::Sampling], json!({RELATED: {"taskId": "t"}}));
    for (request, answer) in [
        (form(json!({"_meta": meta})), Answer::Decline),
        (sampling(json!({"_meta": meta})), sample()),
    ] {
        let (response, _) = respond(LEGACY, &can, answer, request).await;
        assert_eq!(response.unwrap()["result"]["_meta"], meta);
    }
    let (response, _) = respond(LEGACY, &can, Answer::Decline, form(json!({}))).await;
    assert_eq!(response.unwrap()["result"], json!({"action": "decline"}));
}

#[tokio::test]
async fn a_modern_client_sends_no_response() {
    for request in [("ping", json!({})), form(json!({}))] {
        assert_eq!(
            respond(MODERN, &[Capability::Forms], Answer::Decline, request).await,
            (None, None)
        );
    }
}
