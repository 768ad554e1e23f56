//! The client that the benchmark measures. It does one job without end at a URL or on a child, and
//! answers each line of its input with the number of jobs so far.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use amphi::{
    Client, Error, Result, Revision,
    client::{Command, Target},
    json,
    model::ContentKind,
};
use amphi_fixtures::work::Report;
use clap::{Parser, ValueEnum};

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
struct Options {
    /// A URL, or a program and its arguments with spaces between
    target: String,
    #[arg(long, default_value = "add")]
    job: Job,
    /// How many tools, rows or bytes the job is for
    #[arg(long, default_value_t = 0)]
    count: usize,
    #[arg(long, default_value_t = 32)]
    callers: usize,
    /// Open a session
    #[arg(long)]
    legacy: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Job {
    Add,
    List,
    Report,
    Picture,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { target, job, count, callers, legacy } = Options::parse();
    let target = match target.starts_with("http://") {
        true => Target::Url(target),
        false => Target::Command(Command::new(target.split(' '))),
    };
    let builder = Client::builder();
    let builder = if legacy { builder.revision(Revision::V2025_11_25) } else { builder };
    let (client, mut running) = (builder.connect(target).await?, tokio::task::JoinSet::new());
    for _ in 0..callers {
        let client = client.clone();
        running.spawn(async move {
            while job.is_done_right(&client, count).await? {
                CALLS.fetch_add(1, Relaxed);
            }
            Err(Error::failed("A result is wrong"))
        });
    }
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(|_| println!("{}", CALLS.load(Relaxed)));
        std::process::exit(0)
    });
    running.join_next().await.unwrap_or(Ok(Ok(())))?
}

impl Job {
    async fn is_done_right(self, client: &Client, count: usize) -> Result<bool> {
        Ok(match self {
            Self::Add => {
                let result = client.call("add", json!({"a": 12, "b": 30})).await?;
                result.content.first().and_then(|block| block.as_text()) == Some("42")
            }
            Self::List => client.tools().await?.len() >= count,
            Self::Report => {
                let result = client.call("report", json!({"count": count})).await?;
                result.parse::<Report>()?.rows.len() == count
            }
            Self::Picture => {
                let result = client.call("picture", json!({"count": count})).await?;
                match result.content.first().map(|block| &block.kind) {
                    Some(ContentKind::Image(image)) => image.bytes()?.len() == count,
                    _ => false,
                }
            }
        })
    }
}
