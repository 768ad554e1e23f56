//! `amphi serve`: other servers, behind one endpoint that speaks every revision.
//!
//! An upstream is a [`Provider`](amphi::Provider) that stands on the client, so there is no
//! protocol code here.

mod config;
mod connection;
mod events;
mod extensions;
mod lists;
mod logbook;
mod names;
mod open;
mod parking;
mod provider;
mod relay;
mod reload;
mod source;
mod turns;
mod upstream;

use std::{path::PathBuf, time::Duration};

use amphi::{
    ErrorKind, Result, Server,
    model::{Change, Offers},
};
use sha2::{Digest, Sha256};

use self::{config::Definition, provider::Gateway, reload::Follower};
use crate::{listen::Flags, mistake, signals, terminal};

/// How often the config file and the upstreams are looked at.
const TICK: Duration = Duration::from_millis(500);

/// How long the start waits to learn what a lone upstream offers.
const FIRST_LOOK: Duration = Duration::from_secs(20);

/// The same, for the extensions of several.
const GLANCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("upstream").required(true))]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,
    /// A URL, or a command line in one argument
    #[arg(group = "upstream")]
    target: Option<String>,
    /// Serve the servers of a client's config file, and follow its changes
    #[arg(long, group = "upstream", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The command that starts the server
    #[arg(last = true, group = "upstream")]
    command: Vec<String>,
    /// Give the child this variable; without a value, ours
    #[arg(long, short, value_name = "NAME[=VALUE]", conflicts_with = "config")]
    env: Vec<String>,
    /// Add a header to every request to the upstream
    #[arg(long, short = 'H', value_name = "NAME: VALUE", conflicts_with = "config")]
    header: Vec<String>,
    /// Listen beyond loopback with no --issuer, so that anyone who reaches it may use it
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        self.refuse_exposure().await?;
        let (definitions, identity) = match &self.config {
            Some(path) => {
                (config::load(path).await?, std::path::absolute(path)?.display().to_string())
            }
            None => {
                let words = [self.target.as_slice(), &self.command].concat();
                (vec![Definition::lone(&self)?], words.join("\0"))
            }
        };
        // The name selects the store, which gateways to different servers must not share.
        let name = format!("amphi-gateway-{}", names::digest(&Sha256::digest(identity)));
        let server = self.flags.apply(
            Server::new(name, env!("CARGO_PKG_VERSION"))
                .description("A gateway to other MCP servers."),
        );
        let (gateway, is_stdio) = (Gateway::new(server.catalog()), self.flags.http.is_none());
        let (stop, mut stopped_early) =
            (signals::stop(is_stdio)?, Box::pin(signals::stop(is_stdio)?));
        gateway.define(definitions);
        let serving = async {
            let server = tokio::select! {
                server = self.described(server, gateway.clone()) => server?,
                () = &mut stopped_early => return Ok(()),
            };
            match &self.flags.http {
                Some(address) => server.bind_http(address).await?.serve_until(stop).await,
                // A desktop client kills what lingers, which would leave the children behind.
                None => tokio::select! {
                    outcome = server.serve_stdio() => outcome,
                    () = stop => Ok(()),
                },
            }
        };
        let supervisor = tokio::spawn(supervise(gateway.clone(), self.config.clone()));
        let outcome = serving.await;
        supervisor.abort();
        gateway.close().await;
        outcome
    }

    /// `server` with the upstreams behind it, once they have said what they offer.
    async fn described(&self, mut server: Server, mut gateway: Gateway) -> Result<Server> {
        if self.config.is_none() {
            match tokio::time::timeout(FIRST_LOOK, gateway.introduction()).await {
                Ok(Ok(info)) => {
                    let named = info.implementation;
                    server = server.title(named.title.unwrap_or(named.name));
                    server = info.instructions.into_iter().fold(server, Server::instructions);
                    let kinds = [Offers::TOOLS, Offers::PROMPTS, Offers::RESOURCES, Offers::TASKS];
                    let offered = kinds.into_iter().filter(|it| info.offers.has(*it));
                    gateway.offers = offered.fold(Offers::default(), |all, it| all | it);
                }
                Ok(Err(error)) if error.kind() == ErrorKind::Setup => return Err(error),
                // It has been logged, and the upstream may yet come up.
                _ => {}
            }
        } else {
            tokio::time::timeout(GLANCE, gateway.started()).await.ok();
        }
        let (shown, columns) = (gateway.clone(), ["Name", "State", "Revision", "Connections"]);
        Ok(server
            .limits(|limits| limits.question_timeout = parking::PATIENCE)
            .status_table("Upstreams", &columns, move || shown.status())
            .extension(extensions::skills(&gateway))
            .provider(gateway))
    }

    async fn refuse_exposure(&self) -> Result<()> {
        let is_open = self.flags.issuer.is_none() && !self.allow_unauthenticated;
        let Some(address) = self.flags.http.as_ref().filter(|_| is_open) else { return Ok(()) };
        // An address that does not resolve is a port alone, or is refused when it is bound.
        let mut resolved = tokio::net::lookup_host(address).await.into_iter().flatten();
        if resolved.any(|it| !it.ip().to_canonical().is_loopback()) {
            return Err(mistake(format!(
                "{address} is not a loopback address, so anyone who reaches it could use the \
                 upstreams. Give --issuer, or --allow-unauthenticated if that is meant"
            )));
        }
        Ok(())
    }
}

/// Restarts and reaps upstreams, and follows the config file.
async fn supervise(gateway: Gateway, path: Option<PathBuf>) {
    let mut follower = path.map(Follower::new);
    loop {
        gateway.upstreams().iter().for_each(|upstream| upstream.tend());
        tokio::time::sleep(TICK).await;
        if let Some(follower) = &mut follower {
            follower.look(&gateway).await;
        }
    }
}

const LISTS: [Change; 3] = [Change::Tools, Change::Prompts, Change::Resources];

fn log(message: &str) {
    terminal::note(&format!("amphi: {}", terminal::one_line(message)));
}
