//! `cargo xtask stress`: the fixture servers at their limits, overloaded, and under lasting load.

mod client;
mod limits;
mod line;
mod overload;
mod server;
mod slow;
mod soak;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, future::LocalBoxFuture};

use self::server::{Front, Server};
use crate::process;

#[derive(clap::Args)]
pub struct Options {
    /// Only the cases whose names hold all of these
    only: Vec<String>,
    /// How long each soak runs
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
    /// Take `probe-server` and `amphi` from this folder, and build nothing
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
}

/// Says what it saw, or how the server fell short.
type Check = Box<dyn for<'a> Fn(&'a mut Server) -> LocalBoxFuture<'a, Result<String>>>;

/// A check, and the server that is started for it alone.
struct Case {
    name: String,
    front: Front,
    /// The limit on the server's open files, if it is lowered.
    files: Option<u32>,
    patience: Duration,
    check: Check,
}

impl Case {
    fn new(
        name: impl std::fmt::Display,
        front: Front,
        check: impl AsyncFn(&mut Server) -> Result<String> + Clone + 'static,
    ) -> Self {
        let check: Check = Box::new(move |server| {
            let check = check.clone();
            async move { check(server).await }.boxed_local()
        });
        let (name, patience) = (format!("{name}, {front}"), Duration::from_secs(240));
        Self { name, front, files: None, patience, check }
    }
}

pub fn run(options: Options) -> Result<()> {
    let programs = match options.programs {
        Some(folder) => folder,
        None => process::build().map(|()| process::root().join("target/release"))?,
    };
    process::pin_self()?;
    let time = Duration::try_from_secs_f64(options.minutes * 60.0)?;
    let cases = [limits::cases(), overload::cases(), slow::cases(), soak::cases(time)];
    let is_wanted = |case: &Case| options.only.iter().all(|word| case.name.contains(word));
    let cases: Vec<_> = cases.into_iter().flatten().filter(is_wanted).collect();
    ensure!(!cases.is_empty(), "no case has those words in its name");

    println!("| Case | Seen | Peak | Time | |\n|---|---|---:|---:|---|");
    let mut breaches = 0;
    for case in &cases {
        // A runtime of its own, so that its connections end with it.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut server, began) =
            (Server::start(&programs, case.front, case.files)?, Instant::now());
        let seen = runtime.block_on(async {
            let checking = tokio::time::timeout(case.patience, (case.check)(&mut server));
            checking.await.context("it ran out of time")?
        });
        let peak = server.peak().map_or("it died".into(), |peak| format!("{peak:.0} MiB"));
        let (seen, verdict) = match seen {
            Ok(seen) => (seen, "held"),
            Err(breach) => {
                breaches += 1;
                (format!("{breach:#}").replace('\n', " "), "**breached**")
            }
        };
        let seconds = began.elapsed().as_secs_f64();
        println!("| {} | {seen} | {peak} | {seconds:.1} s | {verdict} |", case.name);
    }
    ensure!(breaches == 0, "{breaches} of {} cases were breached", cases.len());
    Ok(())
}
