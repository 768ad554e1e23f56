//! An MCP server, on stdio or with `--http ADDRESS` on HTTP.

use amphi::{Error, ErrorKind, Result, Server, Structured};

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Counts {
    lines: usize,
    words: usize,
}

/// Counts the lines and words of a text.
#[amphi::tool(read_only)]
async fn count(
    /// The text to measure.
    text: String,
) -> Result<Structured<Counts>> {
    let lines = text.lines().count();
    let words = text.split_whitespace().count();
    Ok(Structured(Counts { lines, words }))
}

fn server() -> Server {
    Server::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")).tool(count)
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        // Standard output is the protocol's here, so print with `eprintln!`.
        [] => server().serve_stdio().await,
        [flag, address] if flag == "--http" => server().serve_http(address).await,
        _ => Err(Error::new(ErrorKind::Setup, "Usage: [--http ADDRESS]")),
    }
}

#[cfg(test)]
mod tests {
    use amphi::{Result, json, testing};

    #[tokio::test]
    async fn counts_under_every_revision() -> Result<()> {
        for client in testing::clients(super::server()).await? {
            println!("{}", client.revision());
            let result = client.call("count", json!({"text": "a b\nc"})).await?;
            assert_eq!(result.text(), r#"{"lines":2,"words":3}"#);
            assert!(client.call("count", json!({})).await.is_err());
        }
        Ok(())
    }
}
