//! The server that the benchmark's varied work runs on. Its peer is `rmcp-work`.

use amphi::{
    Args, Catalog, Content, Context, Flow, Handle, Json, Prompt, Resource, Result, Server,
    Structured, Tool,
    model::{Change, Progress},
};
use amphi_fixtures::{
    Flags, echo,
    work::{self, Builds, Order, Review},
};
use base64::Engine;
use clap::Parser;

/// Serves stdio, or with --http the endpoint /mcp.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    flags: Flags,
    /// Serve this many more tools
    #[arg(long, default_value_t = 0)]
    tools: usize,
    /// Serve this many resource templates
    #[arg(long, default_value_t = 0)]
    templates: usize,
    /// Complete from this many names
    #[arg(long, default_value_t = 0)]
    languages: usize,
}

/// Prices an order.
#[amphi::tool]
async fn order(Args(order): Args<Order>) -> String {
    order.receipt()
}

/// Lists builds.
#[amphi::tool]
async fn report(count: usize) -> Structured<Builds> {
    Structured(work::builds(count))
}

/// Returns a picture of this many bytes.
#[amphi::tool]
async fn picture(count: usize) -> Content {
    Content::image(work::picture(count), "image/png")
}

/// Takes a file in base64.
#[amphi::tool]
async fn upload(text: String) -> Result<String> {
    Ok(format!("kept {} bytes", work::base64().decode(text)?.len()))
}

/// Reports progress this often.
#[amphi::tool(name = "count")]
async fn count_up(cx: Context, count: u32) -> &'static str {
    for done in 1..=count {
        cx.progress(Progress::new(done).of(count)).await;
    }
    "counted"
}

/// Tells every listener that the tools have changed.
#[amphi::tool]
async fn announce(catalog: Catalog) -> &'static str {
    catalog.notify(Change::Tools);
    "announced"
}

/// Asks for confirmation this often.
#[amphi::tool]
async fn approve(mut flow: Flow, count: u32) -> Result<&'static str> {
    for round in 0..count {
        flow.confirm(format!("Go on with part {round}?")).await?;
    }
    Ok("approved")
}

/// Works through this many steps.
#[amphi::tool(task)]
async fn job(mut flow: Flow, count: usize) -> Result<String> {
    for _ in 0..count {
        flow.step("step", async |_| Ok(())).await?;
    }
    Ok(format!("finished {}", "step ".repeat(count)))
}

/// Keeps a text.
#[amphi::tool]
async fn keep(cx: Context, text: String) -> Result<Handle<String>> {
    Handle::new(&cx, &text).await
}

/// Returns a text that was kept.
#[amphi::tool]
async fn fetch(cx: Context, handle: Handle<String>) -> Result<String> {
    handle.get(&cx).await
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Key {
    row: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { flags, tools, templates, languages } = Options::parse();
    let review = Prompt::new("review", async |review: Review| review.request()).complete(
        move |_, typed| async move { Ok(work::languages(languages, &typed.value).collect()) },
    );
    let mut server = Server::new("work-server", "0.1.0").prompt(review);
    for tool in
        [echo, order, report, picture, upload, count_up, announce, approve, job, keep, fetch]
    {
        server = server.tool(tool);
    }
    let mut definitions = Vec::new().into_iter();
    for index in 0..tools {
        if definitions.len() == 0 {
            definitions = amphi_fixtures::definitions()?.into_iter();
        }
        let Some(it) = definitions.next() else { break };
        let tool = Tool::new(work::tool_name(&it.name, index), async |_: Json| "ok");
        server = server.tool(tool.description(it.description).input_schema(it.input_schema));
    }
    for index in 0..templates {
        let table = format!("table{index}");
        let name = table.clone();
        let read = move |key: Key| std::future::ready(work::row(&table, &key.row));
        server = server.resource(Resource::new(work::template(index), name, read));
    }
    flags.serve(server).await
}
