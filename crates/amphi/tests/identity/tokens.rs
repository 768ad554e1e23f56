//! Which tokens are accepted, and what a client is told when its token is not.

use std::time::{Duration, SystemTime};

use amphi::{
    Error, ErrorKind, Headers, Principal, Result, Tool,
    auth::{ApiKeys, Issuer, Verified, Verifier},
};
use jsonwebtoken::{Algorithm, EncodingKey};

use crate::support::*;

const API_KEY: &str = "a-key-of-sixteen-bytes-or-more";

fn api_keys() -> ApiKeys {
    ApiKeys::new().key(API_KEY, Principal::new("keys", "ci").with_scopes(["admin"]))
}

#[tokio::test]
async fn a_request_without_a_token_is_told_where_to_log_in() {
    let (issuer, raw) = guarded(server()).await;
    let place = raw.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp");
    let token = issuer.key.sign(&issuer.claims(&raw, json!({})));
    for reply in [
        raw.whoami().await,
        raw.post(&initialize(LEGACY)).await,
        raw.get().await,
        raw.send("DELETE", "").await,
        raw.with("authorization", "Basic YTpi").whoami().await,
        raw.at(&format!("{}?access_token={token}", raw.url)).whoami().await,
    ] {
        assert_eq!((reply.status, reply.challenged("error")), (401, None));
        assert_eq!(reply.challenged("resource_metadata").as_ref(), Some(&place));
    }
    let metadata = raw.at(&place).with("origin", "https://app.example").get().await;
    assert_eq!(metadata.header("access-control-allow-origin"), "*");
    let metadata = metadata.last().await;
    assert_eq!(metadata["resource"], raw.url);
    assert_eq!(metadata["authorization_servers"], json!([issuer.url]));
    assert_eq!(raw.send("OPTIONS", "").await.status, 204);
    assert_eq!(raw.with("authorization", &format!("bearer {token}")).whoami().await.status, 200);
}

#[tokio::test]
async fn a_client_of_2025_03_26_finds_the_issuer_at_the_servers_origin() {
    let look = async |raw: Raw| {
        raw.at(&raw.url.replace("/mcp", "/.well-known/oauth-authorization-server")).get().await
    };
    let issuer = TestIssuer::at("/crew", "/crew/.well-known/openid-configuration").await;
    let raw = listen(server().auth(api_keys()).auth(issuer.verifier())).await;
    for _ in 0..3 {
        let found = look(raw.clone()).await;
        assert_eq!(found.header("access-control-allow-origin"), "*");
        let found = found.last().await;
        assert_eq!(found, issuer.state().metadata);
    }
    assert_eq!(issuer.state().key_fetches, 1);

    let newer = [amphi::Revision::V2025_06_18, amphi::Revision::V2026_07_28];
    let own = issuer.url.replace("/crew", "");
    for other in [
        server().auth(issuer.verifier()).revisions(newer),
        server().auth(Issuer::new(&own)).public_url(&format!("{own}/mcp")),
        server().auth(api_keys()),
    ] {
        assert_eq!(look(listen(other).await).await.status, 404);
    }
    issuer.state().is_down = true;
    assert_eq!(look(listen(server().auth(issuer.verifier())).await).await.status, 503);
}

#[tokio::test]
async fn only_the_scheme_and_host_of_an_audience_may_differ_in_case() {
    const PUBLIC: &str = "https://example.com/mcp";
    let issuer = TestIssuer::start().await;
    for verifier in [issuer.verifier(), issuer.verifier().audience(PUBLIC).audience("api://desk")] {
        let raw = listen(server().public_url(PUBLIC).auth(verifier)).await;
        for (audience, status) in [
            ("HTTPS://Example.COM/mcp", 200),
            ("https://example.com/MCP", 401),
            ("api://DESK", 401),
        ] {
            let client = issuer.client(&raw, json!({"aud": audience}));
            assert_eq!(client.whoami().await.status, status, "{audience}");
        }
    }
}

#[tokio::test]
async fn a_broad_scope_stands_for_those_that_it_implies() {
    let server = server().require_scope("mcp").scope_implies("admin", ["mcp"]);
    let server = server.scope_implies("root", ["admin", "owner"]).scope_implies("owner", ["root"]);
    let (issuer, raw) = guarded(server).await;
    for revision in [LEGACY, MODERN] {
        let call = async |scope| {
            issuer
                .client(&raw, json!({"scope": scope}))
                .speaking(revision, &tool("admin_only"))
                .await
        };
        assert_eq!(call("owner").await.said().await, "ok");
        call("mcp").await.assert_needs("mcp admin");
    }
    assert!(mistake(self::server().scope_implies("a", ["b c"])).await.contains("not one scope"));
}

#[tokio::test]
async fn the_sender_of_a_large_body_gets_to_read_its_401() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (_issuer, raw) = guarded(server()).await;
    let address = raw.url.trim_start_matches("http://").trim_end_matches("/mcp");
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let body = vec![b' '; 16 << 20];
    let head =
        format!("POST /mcp HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
}

#[tokio::test]
async fn claims_are_read_in_every_spelling() {
    let (issuer, raw) = guarded(server()).await;
    for (changes, caller) in [
        (json!({"scope": "a b"}), "alice [a b]"),
        (json!({"scp": "a b"}), "alice [a b]"),
        (json!({"scp": ["a", "b"]}), "alice [a b]"),
        (json!({"scope": "a", "scp": ["b"]}), "alice [a b]"),
        (json!({"aud": ["other", raw.url]}), "alice []"),
        (json!({"exp": 1e300, "nbf": now() + 3.0}), "alice []"),
        (json!({"exp": now() as u64 + 600}), "alice []"),
        (json!({"sub": null, "client_id": "robot"}), "robot []"),
        (json!({"sub": null, "client_id": "app", "username": "bob"}), "bob []"),
    ] {
        let client = issuer.client(&raw, changes.clone());
        for revision in [LEGACY, MODERN] {
            let said = client.speaking(revision, &tool("whoami")).await.said().await;
            assert_eq!(said, caller, "{changes}");
        }
    }
    let tenant = call(1, "claim", json!({"name": "tenant"}));
    assert_eq!(issuer.client(&raw, json!({"tenant": 7})).modern(&tenant).await.said().await, "7");
}

#[tokio::test]
async fn a_bad_token_gets_401_and_is_not_repeated() {
    let (issuer, raw) = guarded(server()).await;
    let good = issuer.claims(&raw, json!({}));
    let changed = [
        json!({"exp": now() - 6.0}),
        json!({"exp": null}),
        json!({"exp": "never"}),
        json!({"nbf": now() + 300.0}),
        json!({"aud": null}),
        json!({"aud": format!("{}/more", raw.url)}),
        json!({"aud": ["other"]}),
        json!({"iss": format!("{}/", issuer.url)}),
        json!({"iss": null}),
        json!({"sub": null}),
        json!({"sub": "", "client_id": "app"}),
        json!({"sub": 17, "client_id": "app"}),
        json!({"sub": null, "email": "bob@example.com", "client_id": "app"}),
    ];
    let mut tokens = changed.map(|it| issuer.key.sign(&merged(good.clone(), it))).to_vec();
    let secret = EncodingKey::from_secret(issuer.key.public().to_string().as_bytes()).unwrap();
    let bobs = encoded(&merged(good.clone(), json!({"sub": "bob"})));
    tokens.extend([
        Key::new("first").sign(&good),
        Key::new("unknown").sign(&good),
        Key { id: "first", algorithm: Algorithm::HS256, secret }.sign(&good),
        issuer.key.sign_with(json!({"alg": "ES384"}), &good),
        issuer.key.sign_with(json!({"alg": "RS256"}), &good),
        issuer.key.sign_with(json!({"crit": ["b64"]}), &good),
        issuer.key.sign(&good).replace(&encoded(&good), &bobs),
        format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&good)),
        "one.two.three".into(),
        "opaque-and-unknown".into(),
    ]);
    for (index, token) in tokens.iter().enumerate() {
        let client = raw.bearing(token);
        let listening = client.modern(&listen_to(json!({}))).await;
        for reply in [listening, client.post(&initialize(LEGACY)).await, client.get().await] {
            assert_eq!(reply.status, 401, "token {index}");
            assert_eq!(reply.challenged("error").as_deref(), Some("invalid_token"));
            assert!(!(reply.header("www-authenticate") + &reply.text().await).contains(token));
        }
    }
}

#[tokio::test]
async fn audiences_are_set_apart_and_an_issuer_keeps_its_slash() {
    const GUID: &str = "6e74172b-be56-4843-9ff4-e66a39bb12e3";
    let issuer = TestIssuer::at("/", "/.well-known/openid-configuration").await;
    let raw = listen(server().auth(issuer.verifier().audience(GUID).audience("api://desk"))).await;
    for (changes, status) in [
        (json!({"aud": GUID}), 200),
        (json!({"aud": ["other", "api://desk"]}), 200),
        (json!({"aud": raw.url}), 401),
        (json!({"aud": GUID, "iss": issuer.url.trim_end_matches('/')}), 401),
    ] {
        assert_eq!(issuer.client(&raw, changes.clone()).whoami().await.status, status, "{changes}");
    }
    let place = raw.whoami().await.challenged("resource_metadata").unwrap();
    assert_eq!(
        raw.at(&place).get().await.last().await["authorization_servers"],
        json!([issuer.url])
    );
}

#[tokio::test]
async fn behind_a_proxy_the_metadata_names_the_public_url() {
    const PUBLIC: &str = "https://example.com/crew/mcp";
    const PLACE: &str = "/.well-known/oauth-protected-resource/crew/mcp";
    let issuer = TestIssuer::start().await;
    let define = || server().public_url(PUBLIC).auth(issuer.verifier());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = define().into_service(address).await.unwrap();
    assert_eq!(service.metadata_path(), Some(PLACE));
    let app =
        axum::Router::new().route_service(PLACE, service.clone()).nest_service("/mcp", service);
    tokio::spawn(axum::serve(listener, app).into_future());

    for raw in [listen(define()).await, Raw::new(&format!("http://{address}/mcp"))] {
        let raw = raw.with("host", "example.com").with("x-forwarded-host", "other.example");
        let named = raw.whoami().await.challenged("resource_metadata");
        assert_eq!(named, Some(format!("https://example.com{PLACE}")));
        let metadata = raw.at(&raw.url.replace("/mcp", PLACE)).get().await.last().await;
        assert_eq!(metadata["resource"], PUBLIC);
        assert_eq!(issuer.client(&raw, json!({"aud": PUBLIC})).whoami().await.status, 200);
        assert_eq!(issuer.client(&raw, json!({})).whoami().await.status, 401);
    }
    let unnamed = server().auth(issuer.verifier()).into_service(address).await;
    assert!(unnamed.unwrap_err().to_string().contains("public_url"));
}

#[tokio::test]
async fn a_scope_can_be_required_of_everyone() {
    let (issuer, raw) = guarded(server().require_scope("mcp")).await;
    let refused = raw.whoami().await;
    assert_eq!(refused.challenged("scope").as_deref(), Some("mcp"));
    let metadata = raw.at(&refused.challenged("resource_metadata").unwrap()).get().await;
    assert_eq!(metadata.last().await["scopes_supported"], json!(["mcp"]));
    issuer.client(&raw, json!({})).get().await.assert_needs("mcp");
    let client = issuer.client(&raw, json!({"scope": "mcp"}));
    assert_eq!(client.whoami().await.status, 200);
    client.modern(&tool("admin_only")).await.assert_needs("mcp admin");
}

#[tokio::test]
async fn opaque_tokens_are_introspected_once() {
    let issuer = TestIssuer::start().await;
    let verifier = issuer.verifier().introspection("desk", "s:cret");
    let raw = listen(server().auth(api_keys()).auth(verifier)).await;
    let active = |changes| merged(issuer.claims(&raw, json!({"active": true})), changes);
    issuer.state().opaque.extend([
        ("good", active(json!({"scope": "a", "jti": "good", "iss": null, "exp": null}))),
        ("revoked", active(json!({"active": false}))),
        ("expired", active(json!({"exp": now() - 60.0}))),
        ("elsewhere", active(json!({"aud": "other"}))),
        ("foreign", active(json!({"iss": "https://other.example"}))),
    ]);
    assert_eq!(raw.bearing(API_KEY).whoami().await.status, 200);
    assert_eq!(raw.bearing("good").whoami().await.said().await, "alice [a]");
    let own_id = call(1, "claim", json!({"name": "jti"}));
    assert_eq!(raw.bearing("good").modern(&own_id).await.said().await, "none");
    assert_eq!(issuer.state().introspections, 1);
    for token in ["revoked", "expired", "elsewhere", "foreign", "unknown"] {
        assert_eq!(raw.bearing(token).whoami().await.status, 401, "{token}");
    }
    issuer.state().is_down = true;
    assert_eq!(raw.bearing("new").whoami().await.status, 503);
    assert_eq!(raw.bearing("good").whoami().await.status, 200);

    issuer.state().is_down = false;
    let mistaken = listen(server().auth(issuer.verifier().introspection("desk", "wrong"))).await;
    assert_eq!(mistaken.bearing("good").whoami().await.status, 503);
}

#[tokio::test]
async fn an_api_key_is_a_principal_and_no_handler_sees_it() {
    let peek = async |Headers(headers): Headers| headers.contains_key("authorization").to_string();
    let raw = listen(server().tool(Tool::new("peek", peek)).auth(api_keys())).await;
    for revision in [LEGACY, MODERN] {
        let said =
            async |name| raw.bearing(API_KEY).speaking(revision, &tool(name)).await.said().await;
        assert_eq!(said("whoami").await, "ci [admin]");
        assert_eq!(said("peek").await, "false");
    }
    assert_eq!(raw.bearing(&API_KEY[1..]).whoami().await.status, 401);
    assert_eq!(raw.whoami().await.header("www-authenticate"), r#"Bearer realm="mcp""#);
    assert!(!format!("{:?}", api_keys()).contains(API_KEY));
}

struct Custom;

impl Verifier for Custom {
    async fn verify(&self, token: &str, _: &str) -> Result<Option<Verified>> {
        let carol = |expires| Ok(Some(Verified::new(Principal::new("own", "carol"), expires)));
        match token {
            "carol" => carol(None),
            "stale" => carol(Some(SystemTime::now() - Duration::from_secs(60))),
            "nobody" => Ok(Some(Verified::new(Principal::default(), None))),
            "unchecked" => Err(Error::failed("the database has no row for `unchecked`")),
            API_KEY => Err(Error::new(ErrorKind::Unauthorized, "It was \"revoked\"\r\n")),
            _ => Ok(None),
        }
    }
}

#[tokio::test]
async fn a_verifier_of_ones_own_accepts_refuses_or_cannot_tell() {
    let raw = listen(server().auth(Custom).auth(api_keys())).await;
    for (token, status) in
        [("carol", 200), ("stale", 401), ("nobody", 401), (API_KEY, 401), ("unchecked", 503)]
    {
        let reply = raw.bearing(token).whoami().await;
        assert_eq!((reply.status, reply.challenged("error").is_some()), (status, status == 401));
        assert!(status == 200 || !reply.text().await.contains(token));
    }
}

#[tokio::test]
async fn unsafe_settings_stop_the_start() {
    let weak = ApiKeys::new().key("short", Principal::new("keys", "ci"));
    for (server, why) in [
        (server().auth(Issuer::new("http://login.example")), "https"),
        (server().auth(weak), "16 bytes"),
        (server().auth(api_keys()).require_scope("a b"), "not one scope"),
        (server().require_scope("mcp"), ".auth("),
        (server().mount("inner", server().auth(api_keys())), "outer server"),
    ] {
        let mistake = mistake(server).await;
        assert!(mistake.contains(why), "{mistake}");
    }
}
