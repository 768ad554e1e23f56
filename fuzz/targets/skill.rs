//! The input is a `SKILL.md`. It is refused by name, or else a client can list it and verify it.

#![no_main]

use amphi::{Client, Server, skills::Skills, testing::TestServer};
use amphi_fuzz::run;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let front = served(file);
    let Ok(text) = str::from_utf8(file) else { return assert_eq!(front, None) };
    if front.is_some() && !text.contains(['\r', '\u{feff}']) {
        assert_eq!(served(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), front);
    }
    // Any line of it, as a block, is a description.
    if let Some(line) =
        text.lines().last().map(str::trim).filter(|it| (1..1024).contains(&it.len()))
        && line.chars().all(|it| it.is_ascii_graphic() || it.is_alphanumeric() || it == ' ')
    {
        let file = format!("---\nname: a\ndescription: |-\n  {line}\n---\n{text}");
        assert_eq!(served(file.as_bytes()), Some(json!({"name": "a", "description": line})));
    }
});

/// The front matter that a client gets, unless the file is refused.
fn served(file: &[u8]) -> Option<Value> {
    let skills = Skills::embedded([("a/SKILL.md", file)]);
    let skills = skills.inspect_err(|why| assert!(why.message().contains("a/SKILL.md: "))).ok()?;
    run(async {
        let server = TestServer::start(Server::new("fuzz", "1").skills(skills)).await.unwrap();
        let client = server.connect(Client::builder()).await.unwrap();
        let [skill] = &client.skills().await.unwrap()[..] else { panic!("one skill") };
        assert!(file.ends_with(&client.skill_file(skill, &skill.uri).await.unwrap()));
        client.close().await;
        server.shut_down().await;
        Some(skill.front_matter.parse().unwrap())
    })
}
