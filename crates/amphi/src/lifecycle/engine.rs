//! A server that runs: its start, what it hears from its replicas, and its shutdown.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{Place, calls::Calls, questions::Questions, sessions::Sessions};
use crate::{
    flow::patiently,
    model::{Change, Error, Json, Offers, Result, ServerInfo},
    server::{Host, Rates, Server},
    signal::Signal,
    store::{Bus, Heard, Location},
    task::Tasks,
    telemetry::{self, Telemetry},
    wire::{Replier, Served},
};

/// How long a signal waits for a store that is down.
const SIGNAL_PATIENCE: Duration = Duration::from_secs(30);

/// How often usage counts go to the store.
const FLUSH_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Engine {
    pub(crate) host: Arc<Host>,
    pub(crate) served: Served,
    pub(crate) sessions: Sessions,
    pub(crate) calls: Calls,
    pub(super) questions: Questions,
    pub(crate) tasks: Arc<Tasks>,
    pub(super) signature: Json,
    info: ServerInfo,
    /// Callers can be told apart.
    pub(super) authenticates: bool,
    pub(super) rates: Rates,
    closing: AtomicBool,
    /// True once the grace of a shutdown has run out.
    pub(super) is_over: tokio::sync::watch::Sender<bool>,
    #[cfg(feature = "http")]
    pub(crate) tables: Vec<(String, Vec<String>, telemetry::Rows)>,
    /// The admin listener and its address. It outlasts the shutdown, to say that it is under way.
    #[cfg(feature = "http")]
    pub(crate) admin: OnceLock<(crate::transport::http::Acceptor, std::net::SocketAddr)>,
    /// Takes the signals that are for the transport, and says whether each was for this replica.
    pub(crate) on_stream_signal: OnceLock<Box<StreamSignal>>,
}

type StreamSignal = dyn Fn(&str, &Json) -> bool + Send + Sync;

impl Engine {
    pub(crate) async fn start(mut server: Server, place: Place) -> Result<Arc<Self>> {
        if place != Place::Memory {
            server.read_environment();
            telemetry::start_export().await?;
        }
        if server.deployment.served.codecs(None).next().is_none() {
            let why = "it serves no revision; check `.revisions(…)` against AMPHI_REVISIONS";
            server.noting::<()>(Err(Error::setup(why)));
        }
        server.check()?;
        let Server { info, router, limits, mut deployment, .. } = server;
        let name = info.implementation.name.clone();
        let location = match (deployment.store, place) {
            (Some(location), _) => Ok(location),
            (None, Place::Http(address)) => Location::default_for(&name, Some(address)),
            (None, Place::Stdio) => Location::default_for(&name, None),
            (None, Place::Memory) => Ok(Location::Memory),
        };
        let telemetry = Telemetry::new(&mut deployment.telemetry);
        let host = Arc::new(Host::new(name, router, limits, location, deployment.keys, telemetry));
        let engine = Arc::new(Self {
            served: deployment.served,
            sessions: Sessions::default(),
            calls: Calls::default(),
            questions: Questions::default(),
            tasks: Tasks::new(host.clone(), place == Place::Stdio),
            signature: Replier::signature(&info.implementation),
            authenticates: deployment.authenticates,
            rates: deployment.rates,
            closing: false.into(),
            is_over: Default::default(),
            #[cfg(feature = "http")]
            tables: deployment.telemetry.tables,
            #[cfg(feature = "http")]
            admin: OnceLock::new(),
            on_stream_signal: OnceLock::new(),
            info,
            host,
        });
        let mut forward = None;
        if let Place::Http(_) = place {
            let store = engine.host.store().await?;
            if engine.host.location.as_ref().is_ok_and(Location::is_shared) {
                let weak = Arc::downgrade(&engine);
                let hear = move |heard| Self::hear(weak.clone(), heard);
                let bus = Bus::join(store.clone(), engine.host.replica.clone(), hear).await?;
                engine.host.bus.set(bus).ok();
                forward = Some(engine.forward_changes());
            }
            engine.sessions.load(store).await?;
        }
        if place != Place::Stdio {
            engine.tasks.start_worker();
        }
        if engine.host.telemetry.as_ref().is_some_and(Telemetry::counts) {
            tokio::spawn(flush_usage(Arc::downgrade(&engine.host)));
        }
        #[cfg(feature = "http")]
        if let Some(address) = deployment.telemetry.admin {
            engine.admin.set(crate::transport::http::admin::listen(&engine, address).await?).ok();
        }
        let (hub, weak) = (engine.host.hub.clone(), Arc::downgrade(&engine));
        engine.host.router.catalog.on_change(move |change, only| {
            if let Some(owner) = only.map(crate::Principal::digest) {
                hub.publish_to(owner, &change);
                if let Some(engine) = weak.upgrade().filter(|it| it.host.peers().is_some()) {
                    engine.signal(None, Signal::ChangedFor(owner, change));
                }
                return;
            }
            hub.publish(&change);
            forward.iter().for_each(|forward| hub.publish_under(forward, &change));
        });
        Ok(engine)
    }

    /// What the server says of itself now.
    pub(crate) fn info(&self) -> ServerInfo {
        let mut offers = self.host.router.offers();
        if self.authenticates {
            offers |= Offers::TASK_LIST;
        }
        ServerInfo {
            offers,
            extensions: self.host.router.catalog.extensions(),
            ..self.info.clone()
        }
    }

    /// Sends a signal to one replica, or to all, without waiting.
    pub(crate) fn signal(&self, to: Option<&str>, signal: Signal) {
        if let Some(bus) = self.host.bus.get().cloned() {
            let to = to.map(String::from);
            tokio::spawn(async move {
                patiently(SIGNAL_PATIENCE, || bus.tell(to.as_deref(), &signal)).await
            });
        }
    }

    /// Ends streams, hands tasks over, and lets calls finish for as long as the grace lasts.
    pub(crate) async fn shut_down(&self) {
        let deadline = Instant::now() + self.host.limits.shutdown_grace;
        self.closing.store(true, Ordering::SeqCst);
        self.host.hub.close();
        tokio::join!(self.tasks.shut_down(deadline), self.calls.drain(deadline));
        // A call that still waits for an answer is told that none will come, and so gets to reply.
        self.is_over.send_replace(true);
        self.calls.drain(Instant::now() + Duration::from_millis(100)).await;
        let farewell = async {
            if let Some(telemetry) = &self.host.telemetry {
                telemetry.flush(&self.host).await.ok();
            }
            if let Some(bus) = self.host.bus.get() {
                bus.leave().await;
            }
        };
        let log = async {
            if let Some(telemetry) = &self.host.telemetry {
                telemetry.flush_log().await;
            }
        };
        let _ = tokio::join!(
            tokio::time::timeout(Duration::from_secs(1), farewell),
            tokio::time::timeout(Duration::from_secs(1), log),
            telemetry::flush_spans()
        );
    }

    /// Has `/readyz` fail, and gives a balancer the time to notice.
    #[cfg(feature = "http")]
    pub(crate) async fn step_back(&self) {
        self.closing.store(true, Ordering::SeqCst);
        tokio::time::sleep(self.host.limits.shutdown_delay).await;
    }

    #[cfg(feature = "http")]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    /// Passes this process's changes on to its replicas. Gives the topic to publish them under.
    fn forward_changes(self: &Arc<Self>) -> Change {
        let topic = Change::Task("replicas".into());
        let (changes, engine) = (self.host.hub.subscribe([topic.clone()]), Arc::downgrade(self));
        tokio::spawn(async move {
            while let Some(changes) = changes.next().await {
                if let Some(bus) = engine.upgrade().and_then(|it| it.host.peers().cloned()) {
                    let signal = Signal::Changed(changes);
                    patiently(SIGNAL_PATIENCE, || bus.tell(None, &signal)).await.ok();
                }
            }
        });
        topic
    }

    async fn hear(engine: Weak<Self>, heard: Heard<Signal>) -> bool {
        let Some(engine) = engine.upgrade() else { return false };
        let Heard::Message { from, body } = heard else {
            engine.sessions.forget();
            return false;
        };
        match body {
            Signal::Barrier => {}
            Signal::Changed(changes) => {
                changes.iter().for_each(|change| engine.host.hub.publish(change))
            }
            Signal::ChangedFor(owner, change) => engine.host.hub.publish_to(owner, &change),
            Signal::Task { id, session, cancelled } => {
                engine.tasks.heard(&id, session.as_deref(), cancelled)
            }
            Signal::Session { id, facts, version } => engine.apply(id, Arc::new(facts), version),
            Signal::Cancel { session, request } => {
                return engine.calls.cancel(session, Some(&request));
            }
            Signal::Answer { session, id, answer } => {
                return engine.questions.answer(session, &id, answer);
            }
            Signal::Stream(signal) => {
                return engine.on_stream_signal.get().is_some_and(|take| take(&from, &signal));
            }
        }
        false
    }
}

async fn flush_usage(host: Weak<Host>) {
    loop {
        tokio::time::sleep(FLUSH_EVERY).await;
        let Some(host) = host.upgrade() else { return };
        if let Some(telemetry) = &host.telemetry {
            telemetry.flush(&host).await.ok();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.host.hub.close();
    }
}
