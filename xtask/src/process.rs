//! The programs under measurement: each on the first core, with this one on the second.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn build() -> Result<()> {
    for (folder, packages) in
        [(".", &["-p", "amphi-fixtures", "-p", "amphi-cli"][..]), ("bench/peers", &[])]
    {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "--locked", "--target-dir", "target"]).args(packages);
        ensure!(
            cargo.current_dir(root().join(folder)).status()?.success(),
            "the build in {folder} failed"
        );
    }
    Ok(())
}

/// Also raises the limit on open files, for the rows with many streams.
pub fn pin_self() -> Result<()> {
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files)?;
    pin(1)
}

/// Moves this thread, and with it what it starts from now on, to one core.
fn pin(core: usize) -> Result<()> {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core);
    rustix::thread::sched_setaffinity(None, &cores).context("the benchmark needs two cores")
}

/// A program and its arguments.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    arguments: Vec<String>,
}

impl Program {
    pub fn ours(name: &str) -> Self {
        Self::at(root().join("target/release").join(name))
    }

    pub fn peer(name: &str) -> Self {
        Self::at(root().join("bench/peers/target/release").join(name))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path, arguments: Vec::new() }
    }

    /// `{address}` and `{port}` stand for where it is to listen.
    pub fn with(&self, arguments: &[&str]) -> Self {
        let arguments =
            self.arguments.iter().cloned().chain(arguments.iter().map(ToString::to_string));
        Self { path: self.path.clone(), arguments: arguments.collect() }
    }

    /// The path, and then each argument.
    pub fn words(&self) -> Vec<String> {
        [self.path.to_string_lossy().into()].into_iter().chain(self.arguments.clone()).collect()
    }

    pub fn on_stdio(&self) -> Result<Running> {
        self.spawn(([127, 0, 0, 1], 0).into(), Stdio::piped, &[])
    }

    pub fn on_http(&self) -> Result<Running> {
        self.on_http_with(&[])
    }

    pub fn on_http_with(&self, environment: &[(&str, &str)]) -> Result<Running> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let placed =
            self.arguments.iter().any(|it| it.contains("{address}") || it.contains("{port}"));
        let program = if placed { self.clone() } else { self.with(&["--http", "{address}"]) };
        let (mut running, began) =
            (program.spawn(address, Stdio::null, environment)?, Instant::now());
        while TcpStream::connect(address).is_err() {
            if running.child.try_wait()?.is_some() || began.elapsed() > Duration::from_secs(20) {
                bail!("{} did not come up", self.path.display());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(running)
    }

    fn spawn(
        &self,
        address: SocketAddr,
        stdio: fn() -> Stdio,
        environment: &[(&str, &str)],
    ) -> Result<Running> {
        // Under the build folder, which is on a real disk, so that commits cost what they do.
        let state = tempfile::tempdir_in(root().join("target"))?;
        let place = |it: &String| {
            it.replace("{address}", &address.to_string())
                .replace("{port}", &address.port().to_string())
        };
        let mut command = Command::new(&self.path);
        command
            .args(self.arguments.iter().map(place))
            // A gateway's child gets the home folder, but not the variable for state.
            .envs(["HOME", "XDG_STATE_HOME"].map(|name| (name, state.path())))
            .envs(environment.iter().copied());
        command.stdin(stdio()).stdout(stdio()).stderr(Stdio::null());
        pin(0)?;
        let (began, child) = (Instant::now(), command.spawn());
        pin(1)?;
        Ok(Running {
            child: child.with_context(|| self.path.display().to_string())?,
            address,
            began,
            _state: state,
        })
    }
}

pub struct Running {
    pub child: Child,
    pub address: SocketAddr,
    pub began: Instant,
    _state: TempDir,
}

impl Running {
    /// Microseconds of CPU so far, of all threads, in user and kernel mode.
    pub fn cpu(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit_once(')').context("stat")?.1.split_whitespace().skip(11).take(2);
        let ticks = fields.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks * 1e6 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// Resident KiB.
    pub fn memory(&self) -> Result<f64> {
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.child.id()))?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Rss:")).context("Rss")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
