//! The server that the benchmark measures: the same 102 tools as its peers.

use amphi::{Principal, Result, Server, Tool, auth::ApiKeys};
use amphi_fixtures::{Definition, Flags, add, definitions, echo};
use clap::Parser;

/// Serves stdio, or with --http the endpoint /mcp.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    flags: Flags,
    /// Require this bearer token, which has the scope `tools`
    #[arg(long, value_name = "SECRET")]
    token: Option<String>,
    /// Show the 100 tools only to callers with the scope `tools`, and `echo` to nobody
    #[arg(long)]
    filtered: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { flags, token, filtered } = Options::parse();
    let echo = if filtered { echo().visible_if(|_| false) } else { echo() };
    let mut server = Server::new("bench-server", "0.1.0").tool(add).tool(echo);
    for Definition { name, description, input_schema } in definitions()? {
        let tool =
            Tool::new(name, async || "ok").description(description).input_schema(input_schema);
        server = server.tool(match filtered {
            true => tool.visible_if(|cx| cx.principal().has_scope("tools")),
            false => tool,
        });
    }
    if let Some(token) = token {
        let caller = Principal::new("bench", "caller").with_scopes(["profile", "tools"]);
        server = server.auth(ApiKeys::new().key(&token, caller));
    }
    flags.serve(server).await
}
