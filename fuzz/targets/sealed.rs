//! The input is a list of edits to a session id, a `requestState` or the cursor of `tasks/list`.
//! The server must take a token only if it is unchanged, its own, and in its own place.

#![no_main]

use std::{sync::LazyLock, time::Duration};

use amphi::{Flow, Principal, Server, Tool, auth::ApiKeys};
use amphi_fuzz::{Endpoint, described, request};
use base64::prelude::*;
use serde_json::{Value, json};

const SECRET: &str = "a key for the fuzz target";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The two have one key, and differ in their names.
    static SERVERS: LazyLock<[Issuer; 2]> = LazyLock::new(|| ["ours", "theirs"].map(Issuer::start));
    let Some((&choice, edits)) = input.split_first() else { return };
    let tokens: Vec<_> = SERVERS.iter().flat_map(|it| &it.tokens).collect();
    let token = match choice & 0x80 {
        0 => edited(tokens.iter().map(|it| it.as_bytes().to_vec()).collect(), choice, edits),
        _ => {
            let decoded = tokens.iter().map(|it| BASE64_URL_SAFE_NO_PAD.decode(it).unwrap());
            BASE64_URL_SAFE_NO_PAD.encode(edited(decoded.collect(), choice, edits)).into()
        }
    };
    SERVERS[0].check(&token);
});

/// Each edit is four bytes: its kind, its place, and a value.
fn edited(tokens: Vec<Vec<u8>>, choice: u8, edits: &[u8]) -> Vec<u8> {
    let pick = |number: u8| &tokens[usize::from(number) % tokens.len()];
    let mut token = pick(choice).clone();
    for &[kind, high, low, value] in edits.as_chunks().0 {
        let place = usize::from(u16::from_be_bytes([high, low])) % (token.len() + 1);
        // From either end, as the last character has bits to spare.
        let at = if kind & 0x80 == 0 { place } else { token.len() - place };
        match kind % 5 {
            0 if at < token.len() => token[at] ^= value,
            1 if at < token.len() => drop(token.remove(at)),
            2 => token.truncate(at),
            3 => drop(token.splice(at.., pick(value).iter().skip(at).copied())),
            _ => token.insert(at, value),
        }
    }
    token
}

struct Issuer {
    endpoint: Endpoint,
    /// A session id, a state and a cursor.
    tokens: [String; 3],
}

impl Issuer {
    fn start(name: &str) -> Self {
        let month = Duration::from_hours(30 * 24);
        let ask = async |mut flow: Flow| flow.confirm("Go on?").await;
        let server = Server::new(name, "1")
            .keys(&"5a".repeat(32))
            .auth(ApiKeys::new().key(SECRET, Principal::new("keys", "fuzz")))
            .tool(Tool::new("ask", ask).reusable_state())
            .tool(Tool::new("job", async || "done").task())
            .limits(|limits| (limits.question_timeout, limits.task_ttl) = (month, month));
        let endpoint = Endpoint::start(server).with("authorization", format!("Bearer {SECRET}"));
        let mut issuer = Self { endpoint, tokens: <_>::default() };
        issuer.tokens[0] = issuer.endpoint.session("2025-11-25");
        issuer.tokens[1] = issuer.ask(None)["result"]["requestState"].as_str().unwrap().into();
        let cursor = (0..1000).find_map(|_| {
            issuer.in_session("tools/call", json!({"name": "job", "task": {}}));
            issuer.in_session("tasks/list", json!({}))["result"]["nextCursor"]
                .as_str()
                .map(Into::into)
        });
        issuer.tokens[2] = cursor.unwrap();
        issuer
    }

    fn check(&self, token: &[u8]) {
        let [session, state, cursor] = &self.tokens;
        // White space around a header is not part of it, and an empty one names no session.
        if let Some(endpoint) = self.endpoint.try_with("mcp-session-id", token)
            && !token.trim_ascii().is_empty()
        {
            let status = if token.trim_ascii() == session.as_bytes() { 200 } else { 404 };
            assert_eq!(endpoint.send(&request("ping", json!({}))).status, status);
        }
        let token = &*String::from_utf8_lossy(token);
        let listed = self.in_session("tasks/list", json!({"cursor": token}));
        for (reply, issued) in [(self.ask(Some(token)), state), (listed, cursor)] {
            assert_eq!(
                reply["error"]["code"].as_i64(),
                (token != issued).then_some(-32602),
                "{reply}"
            );
        }
    }

    fn ask(&self, state: Option<&str>) -> Value {
        let call = request("tools/call", json!({"name": "ask", "requestState": state}));
        self.endpoint.calling("ask").send(&described(call)).json()
    }

    fn in_session(&self, method: &str, params: Value) -> Value {
        self.endpoint.with("mcp-session-id", &self.tokens[0]).send(&request(method, params)).json()
    }
}
