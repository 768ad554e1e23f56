//! The input's first byte picks a header, and the rest is its value.

#![no_main]

use std::sync::LazyLock;

use amphi::{Client, Context, ErrorKind, Json, Resource, Server, Tool, client::Target};
use amphi_fuzz::{Endpoint, described, request, run};
use base64::prelude::*;
use regex::bytes::Regex;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.split_first().map(|(kind, value)| (kind, value, str::from_utf8(value))) {
        Some((b'a', value, _)) => check_accept(value),
        Some((b'c', value, _)) => check_content_type(value),
        Some((b't', value, _)) => check_traceparent(value),
        Some((b'p', value, _)) => check_parameter(value),
        Some((b'm', _, Ok(text))) => check_mirroring(text),
        _ => {}
    }
});

static SERVER: LazyLock<Endpoint> = LazyLock::new(|| Endpoint::start(server()));

fn server() -> Server {
    let trace = async |cx: Context| {
        cx.trace().map_or("none".into(), |it| it.fields().next().unwrap().1.to_owned())
    };
    let schema = json!({"type": "object", "properties": {"place": {"type": "string"}}});
    let route = Tool::new("route", async |arguments: Json| arguments.to_string());
    Server::new("fuzz", "1")
        .tool(Tool::new("trace", trace))
        .tool(route.input_schema(schema).header("place", "Place"))
        .resource(Resource::new("app://note", "note", async || "a note"))
}

/// The grammar of RFC 9110, with its names for the parts.
fn grammar(pattern: &str) -> Regex {
    let pattern = pattern
        .replace("PARAMETERS", "(?:OWS;OWS(?:TOKEN=(?:TOKEN|QUOTED))?)*")
        .replace("QUOTED", r#""(?:[^"\\]|\\.)*""#)
        .replace("TOKEN", r"[!#$%&'*+.^_`|~0-9a-z-]+")
        .replace("OWS", r"[ \t]*");
    Regex::new(&format!("(?i-u){pattern}")).unwrap()
}

fn ping() -> Value {
    request("ping", json!({}))
}

fn check_accept(value: &[u8]) {
    let Some(reply) = SERVER.try_with("accept", value).map(|it| it.send(&ping())) else { return };
    let form = (reply.status == 200).then(|| reply.headers["content-type"].to_str().unwrap());
    assert!(matches!(reply.status, 200 | 406), "{reply:?}");
    let Some(ranges) = ranges(value) else { return };
    let allows = |name: &&str| {
        let wider = format!("{}/*", name.split('/').next().unwrap());
        let weights = |range: &str| ranges.iter().filter(|it| it.0 == range).map(|it| it.1).max();
        ranges.is_empty() || [*name, &wider, "*/*"].into_iter().find_map(weights) == Some(true)
    };
    assert_eq!(form, ["application/json", "text/event-stream"].into_iter().find(allows));
}

/// Each range and whether its weight is above zero, if `value` is a well-formed `Accept`.
fn ranges(mut value: &[u8]) -> Option<Vec<(String, bool)>> {
    static PARTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let weight = r"^(?:0(?:\.\d{0,3})?|1(?:\.0{0,3})?)$";
        ["^OWS(?:(TOKEN/TOKEN)(PARAMETERS))?OWS(?:,|$)", "(TOKEN)=(TOKEN|QUOTED)", weight]
            .map(grammar)
    });
    let ([range, parameter, weight], mut ranges) = (&*PARTS, Vec::new());
    while !value.is_empty() {
        let found = range.captures(value)?;
        value = &value[found[0].len()..];
        let Some(name) = found.get(1) else { continue };
        let mut allowed = true;
        for given in parameter.captures_iter(&found[2]).filter(|it| matches!(&it[1], b"q" | b"Q")) {
            allowed &= weight.find(&given[2])?.as_bytes().iter().any(|it| *it > b'0');
        }
        ranges.push((String::from_utf8_lossy(name.as_bytes()).to_lowercase(), allowed));
    }
    Some(ranges)
}

fn check_content_type(value: &[u8]) {
    static JSON: LazyLock<Regex> = LazyLock::new(|| grammar("^OWSapplication/jsonOWS(;|$)"));
    if let Some(endpoint) = SERVER.try_with("content-type", value) {
        assert_eq!(endpoint.send(&ping()).status, if JSON.is_match(value) { 200 } else { 415 });
    }
}

fn check_traceparent(value: &[u8]) {
    static PARENT: LazyLock<Regex> = LazyLock::new(|| {
        let fields = "([0-9a-f]{2})(-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2})";
        Regex::new(&format!(r"(?-u)^[ \t]*{fields}(-[\t -~]*)?[ \t]*$")).unwrap()
    });
    let Some(endpoint) = SERVER.try_with("traceparent", value) else { return };
    let found = PARENT.captures(value).filter(|it| {
        let is_version = &it[1] != b"ff" && (&it[1] != b"00" || it.get(5).is_none());
        is_version && [3, 4].iter().all(|id| it[*id].iter().any(|digit| *digit != b'0'))
    });
    let expected = found.map_or("none".into(), |it| format!("00{}", it[2].escape_ascii()));
    let call = |meta| request("tools/call", json!({"name": "trace", "_meta": meta}));
    assert_eq!(endpoint.send(&call(json!({}))).said(), Ok(expected.clone()));
    if value.is_ascii() {
        let meta = json!({"traceparent": str::from_utf8(value).unwrap()});
        assert_eq!(SERVER.send(&call(meta)).said(), Ok(expected));
    }
}

/// `Mcp-Param-*` agrees with the argument that it spells, and with no other.
fn check_parameter(value: &[u8]) {
    static WRAPPED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)^=\?base64\?(.*)\?=$").unwrap());
    let Some(endpoint) = SERVER.calling("route").try_with("mcp-param-place", value) else { return };
    let value = value.trim_ascii();
    let meant = match WRAPPED.captures(value) {
        Some(found) => BASE64_STANDARD.decode(&found[1]).ok(),
        None => value.is_ascii().then(|| value.to_vec()),
    };
    for place in [value, meant.as_deref().unwrap_or_default()].map(String::from_utf8_lossy) {
        let call = request("tools/call", json!({"name": "route", "arguments": {"place": place}}));
        let agrees = meant.as_deref() == Some(place.as_bytes());
        assert_eq!(endpoint.send(&described(call)).code(), (!agrees).then_some(-32020));
    }
}

/// Whatever the client repeats in `Mcp-Name` and `Mcp-Param-*`, the server takes.
fn check_mirroring(text: &str) {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        run(async {
            let bound = server().store("memory").bind_http("127.0.0.1:0").await.unwrap();
            let target = Target::Url(bound.url());
            tokio::spawn(bound.serve_until(std::future::pending()));
            let client = Client::builder().connect(&target).await.unwrap();
            assert!(client.revision().is_modern() && client.tools().await.is_ok());
            client
        })
    });
    let (client, arguments) = (&*CLIENT, json!({"place": text}));
    run(async {
        let said = client.call("route", &arguments).await.unwrap().text();
        assert_eq!(said.parse::<Value>().unwrap(), arguments);
        if let Err(error) = client.read(text).await {
            assert_eq!(error.kind(), ErrorKind::ResourceNotFound, "{error}");
        }
    });
}
