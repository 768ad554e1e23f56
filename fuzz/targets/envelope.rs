//! The input is the body of a POST. It is sent with no session, in two sessions, and with the
//! headers of a modern request, and each reply must be the one that JSON-RPC asks for.

#![no_main]

use std::sync::LazyLock;

use amphi::{Json, Prompt, Resource, Server, Tool};
use amphi_fuzz::{Endpoint, MODERN, Reply, Tree, Unread};
use base64::prelude::*;

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let read = Tree::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii());
    for way in [Way::Bare, Way::Session("2025-03-26"), Way::Session("2025-11-25"), Way::Modern] {
        let endpoint = way.endpoint(read.as_ref().unwrap_or(&Tree::Null));
        let reply = endpoint.post(body.to_vec());
        assert!(reply.status < 500, "{reply:?}");
        let answer = answer(&reply);
        match &read {
            // The body of a batch adds a level that its members are not charged for.
            Err(Unread::Deep) => assert_ne!(answer, Tree::Null),
            Err(Unread::Syntax) => assert_eq!((reply.status, code(&answer)), (400, Some(-32700))),
            Ok(message) => {
                match message {
                    Tree::Array(members) => check_batch(way, members, &answer),
                    _ => check_one(way, message, &answer),
                }
                let again = endpoint.post(message.respelled());
                assert_eq!(gist(&self::answer(&again)), gist(&answer), "{again:?} {reply:?}");
                assert_eq!(again.status, reply.status);
            }
        }
    }
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Bare,
    Session(&'static str),
    Modern,
}

impl Way {
    fn endpoint(self, message: &Tree) -> Endpoint {
        static SERVER: LazyLock<(Endpoint, [String; 2])> = LazyLock::new(|| {
            let echo = async |arguments: Json| Tree::parse(arguments.as_str()).unwrap().to_string();
            let server = Server::new("fuzz", "1")
                .tool(Tool::new("echo", echo))
                .prompt(Prompt::new("greet", async || "Hello"))
                .resource(Resource::new("app://notes/{id}", "note", echo))
                .limits(|limits| limits.subscriptions = usize::MAX);
            let endpoint = Endpoint::start(server);
            let sessions = ["2025-03-26", "2025-11-25"].map(|it| endpoint.session(it));
            (endpoint, sessions)
        });
        let (endpoint, [older, newer]) = &*SERVER;
        match self {
            Self::Bare => endpoint.clone(),
            Self::Session("2025-03-26") => endpoint.with("mcp-session-id", older),
            Self::Session(_) => endpoint.with("mcp-session-id", newer),
            Self::Modern => {
                let method = message.get("method").as_str().unwrap_or_default();
                let key = match method {
                    "resources/read" => "uri",
                    _ if method.starts_with("tasks/") => "taskId",
                    _ => "name",
                };
                let name = message.get("params").get(key).as_str().unwrap_or_default();
                (endpoint.try_with("mcp-method", method).unwrap_or(endpoint.clone()))
                    .with("mcp-protocol-version", MODERN)
                    .with("mcp-name", format!("=?base64?{}?=", BASE64_STANDARD.encode(name)))
            }
        }
    }
}

/// The well-formed reply or batch of replies in a response, or null.
fn answer(reply: &Reply) -> Tree {
    if reply.text.is_empty() {
        assert_eq!(reply.status, 202);
        return Tree::Null;
    }
    let answer = Tree::parse(&reply.text).unwrap_or_else(|_| panic!("{reply:?}"));
    let all = if let Tree::Array(all) = &answer { all } else { std::slice::from_ref(&answer) };
    assert!(!all.is_empty() && !answer.has_repeats(), "{reply:?}");
    for one in all {
        let is_result = matches!(one.get("result"), Tree::Object(_)) && is_id(one.get("id"));
        let is_error = code(one).is_some() && one.get("error").get("message").as_str().is_some();
        assert!(is_result != is_error && one.members().len() <= 3, "{reply:?}");
        assert_eq!(one.get("jsonrpc").as_str(), Some("2.0"));
    }
    answer
}

fn code(answer: &Tree) -> Option<i64> {
    answer.get("error").get("code").to_string().parse().ok()
}

fn is_id(id: &Tree) -> bool {
    match id {
        Tree::Number(digits) if digits.contains(['.', 'e', 'E']) => {
            digits.parse::<f64>().unwrap().fract() == 0.0
        }
        _ => matches!(id, Tree::Number(_) | Tree::String(_)),
    }
}

#[derive(Debug, PartialEq)]
enum Kind {
    Request,
    /// A notification or a response.
    Unanswered,
    Invalid,
    /// It repeats a member, and is refused if that is one which the server reads.
    Doubtful,
}

fn kind(message: &Tree) -> Kind {
    let (params, has) = (message.get("params"), |name| *message.get(name) != Tree::Null);
    let repeats = |object: &Tree, names: &[&str]| {
        // A null counts as absent, so only two values are a repeat for certain.
        let values =
            |name| object.members().iter().filter(move |it| it.0 == name && it.1 != Tree::Null);
        names.iter().any(|name| values(*name).count() > 1)
    };
    if repeats(message, &["jsonrpc", "id", "method", "params", "result", "error"])
        || repeats(params, &["name", "arguments", "uri", "taskId", "requestState"])
        || repeats(params.get("_meta"), &[VERSION, CAPABILITIES])
    {
        return Kind::Invalid;
    }
    let is_repeated = |it: &Tree| it.members().iter().any(|(name, _)| it.count(name) > 1);
    if is_repeated(message) || is_repeated(params) || params.get("_meta").has_repeats() {
        return Kind::Doubtful;
    }
    match (message.get("jsonrpc").as_str(), message.get("method")) {
        (Some("2.0"), Tree::String(_)) if is_id(message.get("id")) => Kind::Request,
        (Some("2.0"), Tree::String(_)) if message.count("id") == 0 => Kind::Unanswered,
        (Some("2.0"), Tree::Null) if has("error") || message.count("result") == 1 => {
            Kind::Unanswered
        }
        _ => Kind::Invalid,
    }
}

fn check_one(way: Way, message: &Tree, answer: &Tree) {
    let id = answer.get("id");
    let is_ours = *id == Tree::Null || message.members().contains(&("id".into(), id.clone()));
    assert!(is_ours && !matches!(answer, Tree::Array(_)), "{way:?} {answer}");
    match kind(message) {
        Kind::Request => check_request(way, message, answer),
        Kind::Unanswered => assert_eq!(*id, Tree::Null, "{way:?} {answer}"),
        Kind::Invalid => assert_eq!(code(answer), Some(-32600), "{way:?} {answer}"),
        Kind::Doubtful => {}
    }
}

fn check_request(way: Way, request: &Tree, answer: &Tree) {
    assert_eq!(answer.get("id"), request.get("id"), "{way:?} {answer}");
    let (params, result) = (request.get("params"), answer.get("result"));
    let (method, meta) = (request.get("method").as_str().unwrap(), params.get("_meta"));
    let is_modern = match (meta.get(VERSION), way) {
        (Tree::String(version), Way::Session(own)) => version != own,
        (version, _) => *version != Tree::Null,
    };
    let is_whole = meta.get(VERSION).as_str() == Some(MODERN)
        && matches!(meta.get(CAPABILITIES), Tree::Object(_));
    let is_classified = match is_modern {
        true => is_whole && way == Way::Modern,
        false => way != Way::Modern || method == "initialize",
    };
    if !is_classified {
        return assert!(matches!(code(answer), Some(-32602 | -32020 | -32022)), "{way:?} {answer}");
    }
    assert_ne!(code(answer), Some(-32600), "{way:?} {answer}");
    if *result != Tree::Null {
        assert_eq!(result.count("resultType") == 1, is_modern, "{way:?} {answer}");
    }
    let arguments = match params.get("arguments") {
        Tree::Null => &Tree::Object(Vec::new()),
        arguments => arguments,
    };
    let has_extras =
        ["task", "requestState", "inputResponses"].iter().any(|it| params.count(it) > 0)
            || meta.count("io.modelcontextprotocol/logLevel") > 0;
    match (method, params.get("name").as_str(), params, arguments) {
        ("ping", _, Tree::Null | Tree::Object(_), _) if !is_modern && !has_extras => {
            assert_eq!(result.to_string(), "{}", "{way:?} {answer}")
        }
        ("tools/call", Some("echo"), _, Tree::Object(_)) if !has_extras => {
            let Tree::Array(content) = result.get("content") else { panic!("{way:?} {answer}") };
            assert_eq!(content[0].get("text").as_str(), Some(&*arguments.to_string()));
        }
        ("tools/call", name, ..) if name != Some("echo") => {
            assert_eq!(code(answer), Some(-32602), "{way:?} {answer}")
        }
        _ if !method.contains('/')
            && !["ping", "initialize"].contains(&method)
            && way != Way::Modern =>
        {
            assert_eq!(code(answer), Some(-32601), "{way:?} {answer}")
        }
        _ => {}
    }
}

fn check_batch(way: Way, members: &[Tree], answer: &Tree) {
    if !matches!(way, Way::Bare | Way::Session("2025-03-26"))
        || !(1..=1000).contains(&members.len())
    {
        return assert_eq!(code(answer), Some(-32600), "{way:?} {answer}");
    } else if members.iter().any(|member| kind(member) == Kind::Doubtful) {
        return;
    }
    let asked: Vec<_> = members.iter().filter(|it| kind(it) != Kind::Unanswered).collect();
    let answers = if let Tree::Array(answers) = answer { &answers[..] } else { &[] };
    assert_eq!(answers.len(), asked.len(), "{way:?} {answer}");
    for (message, answer) in asked.into_iter().zip(answers) {
        let has_version = *message.get("params").get("_meta").get(VERSION) != Tree::Null;
        match kind(message) {
            Kind::Request
                if has_version || message.get("method").as_str() == Some("initialize") =>
            {
                assert_eq!(answer.get("id"), message.get("id"))
            }
            _ => check_one(way, message, answer),
        }
    }
}

/// An answer less the words of its errors, which may quote the request as it was spelled.
fn gist(answer: &Tree) -> String {
    match (answer, code(answer), answer.get("result").get("isError")) {
        (Tree::Array(answers), ..) => answers.iter().map(gist).collect(),
        (_, Some(code), _) => format!("{} {code};", answer.get("id")),
        (_, _, Tree::Bool(true)) => format!("{} failed;", answer.get("id")),
        _ => answer.to_string(),
    }
}
