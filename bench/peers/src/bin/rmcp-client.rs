//! The official SDK's client, doing what `bench-client` does. With `--pooled` it keeps its
//! connections, which by default it does not. With `--legacy` it opens a session.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::Engine;
use peers::{
    option,
    work::{self, Report},
};
use rmcp::{
    Peer, RoleClient,
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, json};

static CALLS: AtomicU64 = AtomicU64::new(0);

async fn perform(peer: &Peer<RoleClient>, job: &'static str, count: usize) {
    let call = async |arguments| {
        let Value::Object(arguments) = arguments else { unreachable!() };
        let call = CallToolRequestParams::new(job).with_arguments(arguments);
        peer.call_tool(call).await.expect("call")
    };
    match job {
        "list" => assert!(peer.list_all_tools().await.expect("list").len() >= count),
        "report" => {
            let structured = call(json!({"count": count})).await.structured_content;
            let report: Report = serde_json::from_value(structured.expect("rows")).expect("rows");
            assert_eq!(report.rows.len(), count);
        }
        "picture" => {
            let result = call(json!({"count": count})).await;
            let bytes = work::base64().decode(&result.content[0].as_image().expect("image").data);
            assert_eq!(bytes.expect("base64").len(), count);
        }
        _ => {
            let result = call(json!({"a": 12, "b": 30})).await;
            assert_eq!(result.content[0].as_text().expect("text").text, "42");
        }
    }
}

fn main() {
    let target = std::env::args().next_back().expect("URL or COMMAND");
    let has = |flag| std::env::args().any(|argument| argument == flag);
    let job: &str = option("--job").unwrap_or("add".to_owned()).leak();
    let count = option("--count").unwrap_or(0);
    peers::run(async move {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = match has("--legacy") {
            true => ClientLifecycleMode::Initialize,
            false => ClientLifecycleMode::Discover { preferred_versions },
        };
        let client = if target.starts_with("http://") {
            let config = StreamableHttpClientTransportConfig::with_uri(target);
            let transport = if has("--pooled") {
                let http = reqwest::Client::builder().no_proxy().build().expect("reqwest");
                StreamableHttpClientTransport::with_client(http, config)
            } else {
                StreamableHttpClientTransport::from_config(config)
            };
            ().serve_with_lifecycle(transport, lifecycle).await
        } else {
            let mut words = target.split(' ');
            let mut command = tokio::process::Command::new(words.next().expect("program"));
            command.args(words);
            ().serve_with_lifecycle(TokioChildProcess::new(command).expect("child"), lifecycle)
                .await
        };
        let (client, mut callers) = (client.expect("connect"), tokio::task::JoinSet::<()>::new());
        for _ in 0..option("--callers").unwrap_or(32) {
            let peer = client.peer().clone();
            callers.spawn(async move {
                loop {
                    perform(&peer, job, count).await;
                    CALLS.fetch_add(1, Relaxed);
                }
            });
        }
        std::thread::spawn(|| {
            std::io::stdin().lines().for_each(|_| println!("{}", CALLS.load(Relaxed)));
            std::process::exit(0)
        });
        callers.join_next().await.expect("callers").expect("caller");
    });
}
