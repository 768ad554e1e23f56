use amphi::{Client, Headers, Server, Tool};

use crate::{amphi, command, host, serving};

#[tokio::test]
async fn each_clients_file_gives_the_same_server() {
    let token = |headers: Headers| async move { format!("{:?}", headers.0.get("authorization")) };
    let server = Server::new("up", "1").tool(Tool::new("token", token));
    let url = host(server.tool(Tool::new("hidden", async || ()))).await;
    let forms = [
        (
            "claude.json",
            r#"{"mcpServers": {"io.example/up": {"type": "http", "url": "URL", "excludeTools": ["hidden"],
                "headers": {"Authorization": "Bearer ${UNSET:-secret}"}},
                "off": {"disabled": true, "command": "${UNSET}"}}}"#,
        ),
        (
            "vscode.json",
            "\u{feff}// Servers\r\n{\"inputs\": [{\"id\": \"the-key\"}], \"servers\": {\"io.example/up\": {
                \"transport\": {\"url\": \"URL\"}, \"includeTools\": [\"token\",], /* ours */
                \"headers\": {\"Authorization\": \"Bearer ${input:the-key}\"},},},}",
        ),
        (
            "gemini.json",
            r#"{"mcpServers": {"io.example/up": {"httpUrl": "URL", "includeTools": ["token", "hidden"],
                "excludeTools": ["hidden"], "headers": {"Authorization": "Bearer $TOKEN"}}}}"#,
        ),
        (
            "codex.toml",
            "[mcp_servers.\"io.example/up\"]\nurl = 'URL'\nbearer_token_env_var = 'TOKEN'\n\
             disabled_tools = ['hidden']\n[mcp_servers.off]\nenabled = false",
        ),
    ];
    for (name, text) in forms {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(name);
        std::fs::write(&path, text.replace("URL", &url)).unwrap();
        let mut serve = command(home.path(), &["serve", "--config", path.to_str().unwrap()]);
        let (_gateway, url) =
            serving(serve.env("TOKEN", "secret").env("AMPHI_INPUT_THE_KEY", "secret")).await;
        let client = Client::connect(&url).await.unwrap();
        let tools: Vec<_> = client.tools().await.unwrap().into_iter().map(|it| it.name).collect();
        assert_eq!(tools, ["io_example_up__token"], "{name}");
        assert_eq!(client.call(&tools[0], ()).await.unwrap().text(), r#"Some("Bearer secret")"#);
        assert!(client.call("io_example_up__hidden", ()).await.is_err());
    }
}

#[tokio::test]
async fn an_error_names_the_file_the_server_and_the_field() {
    let cases = [
        (
            r#"{"command": "x", "env": {"KEY": "${NOT_SET}"}}"#,
            "`env.KEY`: the variable NOT_SET is not",
        ),
        (r#"{"command": "x", "args": "-v"}"#, "`args` must be a list"),
        (r#"{"command": "x", "envFile": "none.env"}"#, "`envFile`"),
        (r#"{"url": "example.com"}"#, "`url` must start with"),
        (r#"{"url": "http://127.0.0.1", "command": "x"}"#, "keep one"),
        (r#"{"type": "ws", "command": "x"}"#, "`type` must be"),
        (r#"{"command": "x", "amphi": {"tools": {"t": {"scope": []}}}}"#, "unknown field `scope`"),
        (r#"{"command": "x", "amphi": {"rateLimit": "often"}}"#, "`rateLimit`"),
        ("{}", "neither"),
        (r#"{"command": "''"}"#, "must name a program"),
        (r#"{"command": "x", "args": ["\u0000"]}"#, "no NUL"),
        (r#"{"command": "x", "cwd": "\u0000"}"#, "no NUL"),
        (r#"{"command": "x", "env": {"KEY=secret": ""}}"#, r#""KEY" needs a name with no `=`"#),
        (r#"{"command": "x", "env": {"KEY": "\u0000"}}"#, "no NUL"),
        (r#"{"command": "x", "args": ["${UNSET:-${PATH}}"]}"#, "cannot hold another"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mcp.json");
    for (entry, cause) in cases {
        std::fs::write(&path, format!(r#"{{"mcpServers": {{"ours": {entry}}}}}"#)).unwrap();
        let (code, _, errors) = amphi(&["serve", "--config", path.to_str().unwrap()]).await;
        let names_all = errors.contains(r#"mcp.json: server "ours""#) && errors.contains(cause);
        assert!(code == 2 && names_all, "{errors}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_env_file_keeps_its_values() {
    let home = tempfile::tempdir().unwrap();
    let file = "\u{feff}# Keys\r\nA=pa$sword1 # ours\r\n\r\nexport B = C:\\Users\\me\r\nC='${X}'\r\nD=\"x ${X}\\n\"\r\nE=";
    let file = [file, "F= # none", "G=#fff", r#"H="C:\\new\\\"\d\\""#].join("\n");
    std::fs::write(home.path().join(".env"), file).unwrap();
    let script = r#"printf '%s|' "$A" "$B" "$C" "$D" "$E" "$X" "$F" "$G" "$H" > seen"#;
    let entry =
        amphi::json!({"command": "sh", "args": ["-c", script], "envFile": ".env", "cwd": "."});
    let path = home.path().join("mcp.json");
    std::fs::write(&path, amphi::json!({"servers": {"shell": entry}}).to_string()).unwrap();
    let mut serve = command(home.path(), &["serve", "--config", path.to_str().unwrap()]);
    let (_gateway, _) = serving(serve.env("X", "y")).await;
    // It is started again and again, so the file may be caught empty.
    let read =
        || std::fs::read_to_string(home.path().join("seen")).ok().filter(|it| !it.is_empty());
    let seen = (0..100_000).find_map(|_| read()).unwrap();
    assert_eq!(seen, "pa$sword1|C:\\Users\\me|${X}|x y\n||||#fff|C:\\new\\\"\\d\\|");
}
