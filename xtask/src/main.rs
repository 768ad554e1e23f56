//! `cargo xtask`: amphi beside its peers, in one run. It needs Linux and two cores.

mod footprint;
mod issuer;
mod load;
mod process;
mod rows;
mod script;
mod stress;
mod table;
mod wire;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Measure amphi and its peers side by side
    Bench(Options),
    /// Try the limits, overload the servers, and keep them under load
    Stress(stress::Options),
    /// Build a stdio hello world from clean with amphi and with rmcp: crates, time and size
    Footprint(footprint::Options),
}

#[derive(clap::Args)]
struct Options {
    /// Only the rows whose "Group: Name" holds one of these
    only: Vec<String>,
    /// How long each measurement runs
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// How often each is taken; the median is shown
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// A scratch database for the rows on PostgreSQL; amphi's tables in it are dropped
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Use the programs as they are
    #[arg(long)]
    no_build: bool,
}

fn main() -> Result<()> {
    let options = match Task::parse() {
        Task::Bench(options) => options,
        Task::Stress(options) => return stress::run(options),
        Task::Footprint(options) => return footprint::run(&options),
    };
    if !options.no_build {
        process::build()?;
    }
    process::pin_self()?;
    let run =
        rows::Run { time: Duration::from_secs_f64(options.seconds), postgres: options.postgres };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    table::print_head();
    for group in rows::all(&run) {
        let wanted = |row: &&table::Row| {
            let name = format!("{}: {}", group.name, row.name);
            options.only.is_empty() || options.only.iter().any(|it| name.contains(it))
        };
        let rows: Vec<_> = group.rows.iter().filter(wanted).collect();
        if !rows.is_empty() {
            table::print(&runtime, &group, &rows, options.rounds)?;
        }
    }
    Ok(())
}
