//! The least stdio server with one tool, for `cargo xtask footprint`.

/// Greets someone.
#[amphi::tool]
async fn greet(name: String) -> String {
    format!("Hello, {name}")
}

#[tokio::main]
async fn main() -> amphi::Result<()> {
    amphi::Server::new("hello", "1.0").tool(greet).serve_stdio().await
}
