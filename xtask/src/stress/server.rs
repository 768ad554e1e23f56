//! A server under a cap on memory, and what can be seen of it from outside.

use std::{
    fmt, fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};

use super::client::{Client, Http};
use crate::process::{Program, Running};

/// A server that asks for more KiB than this is stopped by the system.
const MEMORY_CAP: u64 = 4 << 20;

/// How long a caller who has no part in the load may have to wait.
const BYSTANDER_PATIENCE: Duration = Duration::from_secs(5);

/// How `probe-server` is reached.
#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    Direct,
    /// Through `amphi serve`, whose figures are the ones shown.
    Gateway,
    Stdio,
}

impl Front {
    pub const HTTP: [Self; 2] = [Self::Direct, Self::Gateway];
}

impl fmt::Display for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::Gateway => "gateway",
            Self::Stdio => "stdio",
        })
    }
}

pub struct Server {
    pub running: Running,
}

impl Server {
    pub fn start(programs: &Path, front: Front, files: Option<u32>) -> Result<Self> {
        let files = files.map_or(String::new(), |files| format!("ulimit -n {files} && "));
        // With huge pages, memory would grow 2 MiB at a time.
        let script = format!(r#"{files}ulimit -d {MEMORY_CAP} && MIMALLOC_ALLOW_THP=0 exec "$@""#);
        let shell = Program::at("sh".into()).with(&["-c", &script, "sh"]);
        let [probe, amphi] =
            ["probe-server", "amphi"].map(|it| programs.join(it).display().to_string());
        let running = match front {
            Front::Direct => shell.with(&[&probe]).on_http(),
            Front::Gateway => {
                shell.with(&[&amphi, "serve", "--http", "{address}", "--", &probe]).on_http()
            }
            Front::Stdio => shell.with(&[&probe]).on_stdio(),
        };
        Ok(Self { running: running.with_context(|| probe.clone())? })
    }

    pub async fn client(&self, http: Http) -> Result<Client> {
        Client::open(self.running.address, http).await
    }

    /// Clients that can each hold a request open. On HTTP/2, many share a connection.
    pub async fn clients(&self, http: Http, count: usize) -> Result<Vec<Client>> {
        let mut clients: Vec<Client> = Vec::new();
        for index in 0..count {
            match clients.last().filter(|_| index % 500 != 0).and_then(Client::share) {
                Some(shared) => clients.push(shared),
                None => clients.push(self.client(http).await?),
            }
        }
        Ok(clients)
    }

    /// Checks that a new caller is served on each version of HTTP, and says how long that took.
    pub async fn bystander(&self) -> Result<String> {
        let mut longest = Duration::ZERO;
        for http in Http::BOTH {
            let (began, call) =
                (Instant::now(), async { self.client(http).await?.add(12, 30).await });
            timeout(BYSTANDER_PATIENCE, call).await.context("another caller got no answer")??;
            longest = longest.max(began.elapsed());
        }
        Ok(format!("another caller waited {} ms", longest.as_millis()))
    }

    /// Waits until the descriptors are about as few as they were `before`.
    pub async fn settles(&self, before: usize) -> Result<()> {
        let began = Instant::now();
        while let open = self.descriptors()?
            && open > before + 16
        {
            ensure!(began.elapsed().as_secs() < 20, "{open} descriptors stay open, from {before}");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.running.child.id()))?.count())
    }

    /// Resident MiB.
    pub fn memory(&self) -> Result<f64> {
        Ok(self.running.memory()? / 1024.0)
    }

    /// The most MiB that have been resident.
    pub fn peak(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.running.child.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("VmHWM")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Milliseconds of the server's CPU that `work` takes.
    pub async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<f64> {
        let before = self.running.cpu()?;
        work.await?;
        Ok((self.running.cpu()? - before) / 1e3)
    }
}
