//! A mistake in a definition is an error that says what to change.

use std::time::Duration;

use amphi::{
    Context, Headers, Json, Principal, Resource, Server, State, Tool, auth::ApiKeys, json,
    model::Cache, testing::TestServer,
};

use crate::support::add;

#[tokio::test]
async fn mistakes_stop_the_start_with_advice() {
    let new = || Server::new("test", "1");
    let with = |schema| new().tool(Tool::new("t", async |_: Json| "").input_schema(schema));
    let property = |schema| with(json!({"type": "object", "properties": {"p": schema}}));
    let public = Cache::public(Duration::from_secs(1));
    let (key, user) = ("a secret of many bytes", |name| Principal::new("keys", name));
    let deep = (0..70).fold(json!({}), |inner, _| json!({"not": inner}));
    let cases = [
        (new().tool(add).tool(add), "tool `add` is defined twice"),
        (
            new().tool(Tool::new("t", async |_: State<u8>| "")),
            "give the server one with `.state(…)`",
        ),
        (new().tool(Tool::new("t", async |_: u8| "")), "its arguments must be an object"),
        (new().tool(Tool::new("t", async |_: Headers| "").task()), "cannot take `Headers`"),
        (new().tool(add().scope("a b")), "is not one scope"),
        (new().tool(add().header("c", "C")), "`c` must be a string, integer or boolean"),
        (new().tool(add().header("a", "X").header("b", "x")), "two arguments go in the header"),
        (property(json!({"type": "text"})), "at `#/properties/p/type`"),
        (
            property(json!({"$ref": "https://example.com/s.json"})),
            "can only point inside the schema",
        ),
        (property(json!({"pattern": "(?=a)"})), "cannot look around"),
        (property(json!(true)), "write {} for true"),
        (
            property(json!({"items": {"type": "string", "x-mcp-header": "P"}})),
            "through `properties` alone",
        ),
        (property(deep), "may nest 64 levels"),
        (
            with(json!({"$schema": "https://example.com/mine", "type": "object"})),
            "use 2020-12 or draft-07",
        ),
        (new().resource(Resource::new("a://{x", "r", async || "")), "is not closed"),
        (new().resource(Resource::new("notes", "r", async || "")), "needs a scheme"),
        (
            new().resource(Resource::new("a://r", "r", async |_: Context| "").cache(public)),
            "use `Cache::private`",
        ),
        (new().tool(add().visible_if(|_| true)).list_cache(public), "use `Cache::private`"),
        (new().revisions([]), "serves no revision"),
        (new().store("mysql://user:secret@host"), "must be `memory`"),
        (new().auth(ApiKeys::new().key(key, user("a")).key(key, user("b"))), "is given twice"),
        (new().keys("short"), "openssl rand -base64 32"),
        (new().allow_origin("example.com/page"), "is not an origin"),
    ];
    for (server, advice) in cases {
        let error = TestServer::start(server).await.expect_err(advice);
        assert!(error.message().contains(advice) && !error.message().contains("secret"), "{error}");
    }
}

#[test]
#[ignore = "slow: it compiles the dependencies once more"]
fn compile_errors_say_what_to_change() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
