//! `amphi list`.

use std::process::ExitCode;

use amphi::{Client, Json, Result, model::Outcome};

use super::{Connection, show};
use crate::terminal;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    connection: Connection,
}

impl List {
    pub async fn run(self) -> Result<ExitCode> {
        // Some servers list a tool only to a client that can answer its questions.
        let builder = super::questions::Asker::new(false).answering(self.connection.builder()?);
        let list = async |client: &Client| listing(client, self.connection.json).await;
        terminal::print(&self.connection.with(builder, list).await?)?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn listing(client: &Client, json: bool) -> Result<String> {
    let (tools, prompts, resources, templates) =
        tokio::try_join!(client.tools(), client.prompts(), client.resources(), client.templates())?;
    let (server, revision) = (client.server().implementation, client.revision().as_str());
    if json {
        let name = [("name", &server.name), ("version", &server.version)];
        let all = Json::object([
            ("server", Json::object(name.map(|(key, text)| (key, Json::string(text))))),
            ("revision", Json::string(revision)),
            ("tools", show::items(Outcome::Tools(tools.into_iter().collect()))),
            ("prompts", show::items(Outcome::Prompts(prompts.into_iter().collect()))),
            ("resources", show::items(Outcome::Resources(resources.into_iter().collect()))),
            ("resourceTemplates", show::items(Outcome::Templates(templates.into_iter().collect()))),
        ]);
        return Ok(all.as_str().into());
    }
    let tools = tools.iter().map(|tool| {
        let schema = &tool.input_schema;
        let required: Vec<String> =
            schema.member("required").and_then(|it| it.parse().ok()).unwrap_or_default();
        let names = schema.member("properties").map(|it| it.members()).unwrap_or_default();
        let names = names.iter().map(|(name, _)| (name, required.contains(name)));
        vec![tool.name.clone(), signature(names), summary(&tool.description)]
    });
    let prompts = prompts.iter().map(|prompt| {
        let names = prompt.arguments.iter().map(|it| (&it.name, it.required));
        vec![prompt.name.clone(), signature(names), summary(&prompt.description)]
    });
    let resources = resources.iter().chain(&templates).map(|it| {
        vec![it.uri.clone(), it.mime_type.clone().unwrap_or_default(), summary(&it.description)]
    });
    let name = terminal::one_line(&format!("{} {}", server.name, server.version));
    Ok(format!("{name}, speaking {revision}\n")
        + &section(["TOOL", "ARGUMENTS"], tools.collect())
        + &section(["PROMPT", "ARGUMENTS"], prompts.collect())
        + &section(["RESOURCE", "TYPE"], resources.collect()))
}

fn section([first, second]: [&str; 2], mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, vec![first.into(), second.into(), "DESCRIPTION".into()]);
    format!("\n{}", terminal::table(&rows))
}

fn signature<'a>(names: impl Iterator<Item = (&'a String, bool)>) -> String {
    let word =
        |(name, required): (&String, _)| if required { name.clone() } else { format!("[{name}]") };
    names.map(word).collect::<Vec<_>>().join(" ")
}

/// The start of a description.
fn summary(description: &Option<String>) -> String {
    let line = description.as_deref().unwrap_or_default().trim().lines().next().unwrap_or_default();
    match line.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}
