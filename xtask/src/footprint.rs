//! What a stdio hello world costs to build, with amphi and with rmcp.

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    process::{Program, root},
    wire,
};

#[derive(clap::Args)]
pub struct Options {
    /// Only these projects
    #[arg(value_parser = PROJECTS.map(|project| project.name))]
    only: Vec<String>,
    /// Build without optimization
    #[arg(long)]
    debug: bool,
}

struct Project {
    name: &'static str,
    /// In `bench/hello`.
    source: &'static str,
    /// Where its versions come from.
    lock: &'static str,
    dependencies: &'static str,
}

const PROJECTS: [Project; 4] = [
    Project {
        name: "rmcp-default",
        source: "rmcp.rs",
        lock: "bench/peers/Cargo.lock",
        dependencies: r#"rmcp = { version = "=3.17.1", features = ["transport-io"] }
serde = { version = "1", features = ["derive"] }"#,
    },
    Project {
        name: "rmcp-least",
        source: "rmcp.rs",
        lock: "bench/peers/Cargo.lock",
        dependencies: r#"rmcp = { version = "=3.17.1", default-features = false, features = ["macros", "server", "transport-io"] }
serde = { version = "1", features = ["derive"] }"#,
    },
    Project {
        name: "amphi-default",
        source: "amphi.rs",
        lock: "Cargo.lock",
        dependencies: r#"amphi = { path = "../../../crates/amphi" }"#,
    },
    Project {
        name: "amphi-least",
        source: "amphi.rs",
        lock: "Cargo.lock",
        dependencies: r#"amphi = { path = "../../../crates/amphi", default-features = false }"#,
    },
];

/// Prints a table. Each project stays in `target/footprint`, with cargo's report of its timings.
pub fn run(options: &Options) -> Result<()> {
    let (profile, built) = if options.debug { ("dev", "debug") } else { ("release", "release") };
    println!("| Hello world, {built} | Dependencies | Clean build | Binary | Stripped |");
    println!("|---|---:|---:|---:|---:|");
    let wanted = |name| options.only.is_empty() || options.only.iter().any(|it| it == name);
    for project in PROJECTS.iter().filter(|project| wanted(project.name)) {
        let folder = root().join("target/footprint").join(project.name);
        project.write(&folder)?;
        let cargo = |words: &[&str]| {
            output(
                Command::new(env!("CARGO"))
                    .args(words)
                    .current_dir(&folder)
                    .env_remove("RUSTC_WRAPPER"),
            )
        };
        // This also downloads them, which keeps that out of the time.
        let tree = cargo(&["tree", "--edges=normal,build", "--prefix=none"])?;
        let crates: BTreeSet<_> =
            tree.lines().skip(1).map(|it| it.trim_end_matches(" (*)")).collect();

        let began = Instant::now();
        cargo(&["build", "--frozen", "--timings", "--target-dir=target", "--profile", profile])?;
        let seconds = began.elapsed().as_secs_f64();

        let (binary, stripped) =
            (folder.join(format!("target/{built}/hello")), folder.join("stripped"));
        output(Command::new("strip").arg("-o").args([&stripped, &binary]))?;
        greet(&stripped)?;
        let size = |path| fs::metadata(path).map(|it| it.len() as f64 / f64::from(1 << 20));
        println!(
            "| {} | {} | {seconds:.0} s | {:.1} MiB | {:.1} MiB |",
            project.name,
            crates.len(),
            size(&binary)?,
            size(&stripped)?,
        );
    }
    Ok(())
}

impl Project {
    /// It is a workspace of its own, so that it has cargo's default profiles, as a user's has.
    fn write(&self, folder: &Path) -> Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder.join("src"))?;
        fs::copy(root().join("bench/hello").join(self.source), folder.join("src/main.rs"))?;
        fs::copy(root().join(self.lock), folder.join("Cargo.lock"))?;
        let manifest = format!(
            r#"[workspace]

[package]
name = "hello"
edition = "2024"

[dependencies]
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
{}
"#,
            self.dependencies
        );
        Ok(fs::write(folder.join("Cargo.toml"), manifest)?)
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Checks that what was measured is a server that works.
fn greet(binary: &Path) -> Result<()> {
    // Starting it ties a thread to one core, and the next build would inherit that from this one.
    let program = Program::at(binary.into());
    let mut server =
        std::thread::spawn(move || program.on_stdio()).join().ok().context("no start")??;
    let call = wire::described(wire::call("greet", json!({"name": "world"})), json!({}));
    writeln!(server.child.stdin.as_mut().context("no input")?, "{call}")?;
    let mut reply = String::new();
    BufReader::new(server.child.stdout.as_mut().context("no output")?).read_line(&mut reply)?;
    ensure!(reply.contains("Hello, world"), "{} replied {reply}", binary.display());
    Ok(())
}
