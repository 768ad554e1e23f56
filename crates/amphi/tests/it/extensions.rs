use amphi::{
    App, AppPermission, Client, Context, ErrorKind, Extension, Json, Server, Tool, json,
    testing::{TestServer, clients},
};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Greeting {
    name: String,
}

#[tokio::test]
async fn a_method_answers_everywhere_and_is_declared_where_there_is_a_place() {
    let greet = async |cx: Context, Greeting { name }| {
        Ok(json!({"text": format!("Hi {name}"), "theirs": cx.client_extension("com.example/hi")}))
    };
    let extension =
        Extension::new("com.example/hi").settings(json!({"v": 1})).method("hi/say", greet);
    let inner = Server::new("inner", "1").extension(extension);
    let server = TestServer::start(Server::new("test", "1").mount("in", inner)).await.unwrap();
    let builder = Client::builder().extension("com.example/hi", json!({"loud": true}));
    for client in server.clients(builder).await.unwrap() {
        let modern = client.revision().is_modern();
        let said = client.call_extension("hi/say", json!({"name": "you"})).await.unwrap();
        assert_eq!(said.member("text"), Some(Json::string("Hi you")));
        assert_eq!(said.as_str().contains("loud"), modern);
        assert_eq!(client.server().extensions.get("com.example/hi").is_some(), modern);
        assert_eq!(
            client.call_extension("hi/say", ()).await.unwrap_err().kind(),
            ErrorKind::InvalidParams
        );
    }
    let taken = Extension::new("com.example/x").method("tools/list", async |_, it: Json| Ok(it));
    let refused = TestServer::start(Server::new("test", "1").extension(taken)).await.unwrap_err();
    assert!(refused.message().contains("`tools/list` is taken"));
}

fn with_app() -> Server {
    let app = App::new("ui://test/page", "<p>Hi")
        .connects_to("https://a.example")
        .permission(AppPermission::Camera);
    let show = Tool::new("show", async || "text").app(app);
    Server::new("test", "1").tool(show).tool(Tool::new("click", async || "clicked").app_only())
}

#[tokio::test]
async fn hosts_of_both_eras_get_an_app_and_others_its_text() {
    let server = TestServer::start(with_app()).await.unwrap();
    // An app's settings are in `_meta`, which came with the third revision.
    for host in &server.clients(Client::builder().with_apps()).await.unwrap()[2..] {
        assert!(host.server().extensions.get("io.modelcontextprotocol/ui").is_some());
        let tools = host.tools().await.unwrap();
        let settings: Vec<_> = tools.iter().map(|it| it.meta.get("ui").unwrap().as_str()).collect();
        assert_eq!(settings, [r#"{"resourceUri":"ui://test/page"}"#, r#"{"visibility":["app"]}"#]);
        let page = host.read("ui://test/page").await.unwrap().contents.remove(0);
        assert_eq!(page.mime_type.as_deref(), Some("text/html;profile=mcp-app"));
        let asked = json!({"csp": {"connectDomains": ["https://a.example"]}, "permissions": {"camera": {}}});
        assert_eq!(page.meta.get("ui"), Some(&asked.into()));
        assert_eq!(host.call("click", ()).await.unwrap().text(), "clicked");
    }
    for client in clients(with_app()).await.unwrap() {
        assert_eq!(client.server().extensions.is_empty(), !client.revision().is_modern());
        assert_eq!(client.tools().await.unwrap().len(), 1);
        assert_eq!(client.call("show", ()).await.unwrap().text(), "text");
        assert!(client.call("click", ()).await.is_err());
    }
}

#[cfg(all(feature = "skills", unix))]
#[tokio::test]
async fn a_folder_of_skills_is_served_and_nothing_outside_it() {
    use std::{fs, os::unix::fs::symlink};

    use amphi::skills::Skills;

    let home = tempfile::tempdir().unwrap();
    let (root, secret) = (home.path().join("skills"), home.path().join("secret"));
    let folder = root.join("team/refunds");
    fs::create_dir_all(folder.join("forms")).unwrap();
    let main = "---\r\nname: refunds\r\ndescription: >\r\n  Pays\r\n  back.\r\n---\r\nBody";
    fs::write(folder.join("SKILL.md"), format!("\u{feff}{main}")).unwrap();
    fs::write(folder.join("forms/a {b}.bin"), [0xff, 0]).unwrap();
    fs::write(folder.join(".env"), "hidden").unwrap();
    fs::write(&secret, "outside").unwrap();
    symlink(&secret, folder.join("link.md")).unwrap();
    symlink(&root, folder.join("loop")).unwrap();

    for client in clients(Server::new("test", "1").skills(Skills::folder(&root).await.unwrap()))
        .await
        .unwrap()
    {
        let [skill] = &client.skills().await.unwrap()[..] else { panic!("one skill") };
        assert_eq!(
            skill.front_matter,
            json!({"name": "refunds", "description": "Pays back.\n"}).into()
        );
        assert_eq!(&client.skill(&skill.uri).await.unwrap(), skill);
        let uris: Vec<_> = skill.files.iter().map(|file| &*file.uri).collect();
        assert_eq!(
            uris,
            ["skill://team/refunds/SKILL.md", "skill://team/refunds/forms/a%20%7Bb%7D.bin"]
        );
        assert_eq!(client.skill_file(skill, uris[0]).await.unwrap(), main.as_bytes());
        assert_eq!(client.skill_file(skill, uris[1]).await.unwrap(), [0xff, 0]);
        for uri in ["link.md", ".env", "../../../secret"] {
            assert!(client.read(&format!("skill://team/refunds/{uri}")).await.is_err());
        }
    }

    let broken = [
        ("name: a", "first line"),
        ("---\nname: a\n", "ends its front matter"),
        ("---\nname: a\n---", "`description`"),
        ("---\nname: b\ndescription: c\n---", "its folder"),
        ("---\nname: a\ndescription: b: c\n---", "line 3"),
    ];
    for (text, cause) in broken {
        let error = Skills::embedded([("a/SKILL.md", text)]).unwrap_err().to_string();
        assert!(error.contains("a/SKILL.md") && error.contains(cause), "{error}");
    }
}

#[cfg(feature = "http")]
async fn card_of(server: Server) -> (String, reqwest::Response) {
    let server = server.store("memory").bind_http("127.0.0.1:0").await.unwrap();
    let url = format!("{}/server-card", server.url());
    tokio::spawn(server.serve_until(std::future::pending()));
    (url.clone(), reqwest::get(url).await.unwrap())
}

#[cfg(feature = "http")]
#[tokio::test]
async fn the_card_says_what_is_served_and_where() {
    let server = with_app().instructions("Secret").public_url("https://mcp.example.com/a");
    let (url, response) = card_of(server.revisions([amphi::Revision::ALL[4]])).await;
    let headers = response.headers().clone();
    assert_eq!(headers["content-type"], "application/mcp-server-card+json");
    assert_eq!(headers["access-control-allow-origin"], "*");
    let text = response.text().await.unwrap();
    let card: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert!(card["name"] == "com.example.mcp/test" && !text.contains("Secret"), "{text}");
    let remote = json!({
        "type": "streamable-http",
        "url": "https://mcp.example.com/a",
        "supportedProtocolVersions": ["2026-07-28"],
    });
    assert_eq!(card["remotes"], json!([remote]));
    let again = reqwest::Client::new().get(url).header("if-none-match", &headers["etag"]);
    assert_eq!(again.send().await.unwrap().status(), 304);
}

#[cfg(feature = "http")]
#[tokio::test]
#[ignore = "needs the published schemas in MCP_SCHEMA_DIR"]
async fn any_servers_card_fits_the_schema() {
    let path =
        std::path::Path::new(&std::env::var("MCP_SCHEMA_DIR").unwrap()).join("server-card.json");
    let mut schema: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    schema["$ref"] = "#/$defs/ServerCard".into();
    for name in ["plain", "a b/ü/c", "/", &"é".repeat(40)] {
        let server = Server::new(name, "1").title("").description(name.repeat(40));
        let (_, response) = card_of(server.icon("https://example.com/a.png")).await;
        let card = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        jsonschema::validate(&schema, &card).unwrap();
    }
}
