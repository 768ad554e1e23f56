//! Lists the upstreams together, and finds the one that a name or a URI belongs to.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use amphi::{
    Catalog, Context, Error, ErrorKind, Principal, Prompt, Provider, Resource, Result, Tool,
    model::{Capability, Offers, ResourceInfo, ServerInfo},
};
use futures_util::{Stream, StreamExt, future::join_all, stream::FuturesOrdered};
use parking_lot::RwLock;

use super::{
    config::Definition,
    names,
    parking::Parking,
    source::{Source, read},
    upstream::{Caller, Upstream, caller},
};

/// How long a request for all waits for one of several upstreams.
const LIST_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Gateway {
    pub catalog: Catalog,
    pub offers: Offers,
    upstreams: Arc<RwLock<Arc<[Arc<Upstream>]>>>,
    parking: Arc<Parking>,
}

/// Who may have a resource.
enum Holders {
    Listed(Arc<Upstream>, Resource),
    /// A link in a result need not be listed, so these are all that have resources and that the
    /// caller may use; or, for one that cannot be reached, why.
    Unlisted(Vec<Result<Arc<Upstream>>>),
}

impl Gateway {
    pub fn new(catalog: Catalog) -> Self {
        let offers = Offers::TOOLS | Offers::PROMPTS | Offers::RESOURCES | Offers::TASKS;
        Self { catalog, offers, upstreams: Arc::default(), parking: Arc::default() }
    }

    /// Serves these from now on, and says whether that is a change. An upstream that is the same
    /// goes on as it is, and one that is not lives until its calls have ended.
    pub fn define(&self, definitions: Vec<Definition>) -> bool {
        let mut upstreams = self.upstreams.write();
        if upstreams.iter().map(|it| &it.definition).eq(&definitions) {
            return false;
        }
        let upstream = |definition| {
            let same = upstreams.iter().find(|it| it.definition == definition).cloned();
            same.unwrap_or_else(|| {
                let new = Upstream::new(definition, self.catalog.clone(), self.parking.clone());
                let earlier = upstreams.iter().find(|it| it.definition.name == new.definition.name);
                earlier.inspect(|earlier| new.inherit(earlier));
                let started = new.clone();
                tokio::spawn(async move { started.connection(nobody()).await.map(drop) });
                new
            })
        };
        *upstreams = definitions.into_iter().map(upstream).collect();
        true
    }

    pub fn upstreams(&self) -> Arc<[Arc<Upstream>]> {
        self.upstreams.read().clone()
    }

    /// What the first upstream says of itself.
    pub async fn introduction(&self) -> Result<ServerInfo> {
        match self.upstreams().first() {
            Some(upstream) => Ok(upstream.connection(nobody()).await?.client.server()),
            None => Ok(ServerInfo::default()),
        }
    }

    /// Resolves once each upstream has come up or failed to.
    pub async fn started(&self) {
        join_all(self.upstreams().iter().map(|upstream| upstream.connection(nobody()))).await;
    }

    pub fn status(&self) -> Vec<Vec<String>> {
        self.upstreams().iter().map(|upstream| upstream.status()).collect()
    }

    pub async fn close(&self) {
        join_all(self.upstreams().iter().map(|upstream| upstream.close())).await;
    }

    /// What `ask` gets from each upstream, in their order.
    pub fn each<'a, T, F>(
        upstreams: &'a [Arc<Upstream>],
        cx: &'a Context,
        ask: &'a (impl Fn(Source) -> F + Sync),
    ) -> impl Stream<Item = (&'a Arc<Upstream>, Result<T>)>
    where
        F: Future<Output = Result<T>>,
    {
        let answer = |upstream| async move {
            let asking = async { ask(Source::new(upstream, cx).await?).await };
            let Definition { name, prefix: Some(_), .. } = &upstream.definition else {
                return (upstream, asking.await);
            };
            let late = |_| {
                let why = format!("The server {name:?} behind this gateway did not answer in time");
                Err(Error::new(ErrorKind::Timeout, why))
            };
            (upstream, tokio::time::timeout(LIST_PATIENCE, asking).await.unwrap_or_else(late))
        };
        upstreams.iter().map(answer).collect::<FuturesOrdered<_>>()
    }

    /// What all upstreams list. One of several that fails is left out.
    async fn gather<T, F>(&self, cx: &Context, list: impl Fn(Source) -> F + Sync) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let (upstreams, mut all) = (self.upstreams(), Vec::new());
        let mut lists = Self::each(&upstreams, cx, &list);
        while let Some((upstream, listed)) = lists.next().await {
            match (listed, &upstream.definition.prefix) {
                (Ok(listed), _) => all.extend(listed),
                (Err(error), None) => return Err(upstream.for_caller(error)),
                (Err(error), Some(_)) => upstream.log.note(format!("left out of a list: {error}")),
            }
        }
        Ok(all)
    }

    /// What `find` finds in the upstream that `name` belongs to.
    async fn named<T, F>(
        &self,
        cx: &Context,
        name: &str,
        find: impl FnOnce(Source) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let upstreams = self.upstreams();
        let owns = |it: &&Arc<Upstream>| names::belongs(it.definition.prefix.as_deref(), name);
        let Some(upstream) = upstreams.iter().find(owns) else { return Ok(None) };
        let found = async { find(Source::new(upstream, cx).await?).await };
        found.await.map_err(|error| upstream.for_caller(error))
    }

    async fn served_tool(&self, cx: &Context, name: &str) -> Result<Option<Tool>> {
        self.named(cx, name, |source| source.find_tool(name)).await
    }

    /// An app calls its server's tools by their own names, which do where one server alone fits.
    async fn app_tool(&self, cx: &Context, name: &str) -> Result<Option<Tool>> {
        let mut found = Vec::new();
        for upstream in self.upstreams().iter().filter(|it| it.has_apps.load(Ordering::Relaxed)) {
            let served = names::served(upstream.definition.prefix.as_deref(), name);
            found.extend(self.served_tool(cx, &served).await?);
        }
        Ok(found.pop().filter(|_| found.is_empty()))
    }

    /// The first upstream that lists `uri`, or else the first with a template for it.
    async fn holders(&self, cx: &Context, uri: &str) -> Holders {
        let find = |source: Source| async move {
            Ok(match source.connection.offers.has(Offers::RESOURCES) {
                true => Some(source.find_resource(uri).await),
                false => None,
            })
        };
        let (upstreams, mut by_template, mut others) = (self.upstreams(), None, Vec::new());
        let mut answers = Self::each(&upstreams, cx, &find);
        while let Some((upstream, answer)) = answers.next().await {
            match answer {
                Ok(Some(Some(listed))) if listed.info().uri == uri => {
                    return Holders::Listed(upstream.clone(), listed);
                }
                Ok(Some(Some(listed))) => {
                    by_template.get_or_insert_with(|| Holders::Listed(upstream.clone(), listed));
                }
                _ if !may_use(cx, upstream) => {}
                Ok(Some(None)) => others.push(Ok(upstream.clone())),
                Ok(None) => {}
                Err(error) => others.push(Err(upstream.for_caller(error))),
            }
        }
        by_template.unwrap_or(Holders::Unlisted(others))
    }
}

impl Provider for Gateway {
    fn offers(&self) -> Offers {
        self.offers
    }

    async fn tools(&self, cx: &Context) -> Result<Vec<Tool>> {
        self.gather(cx, Source::tools).await
    }

    async fn prompts(&self, cx: &Context) -> Result<Vec<Prompt>> {
        self.gather(cx, Source::prompts).await
    }

    async fn resources(&self, cx: &Context) -> Result<Vec<Resource>> {
        self.gather(cx, Source::resources).await
    }

    async fn tool(&self, cx: &Context, name: &str) -> Result<Option<Tool>> {
        match self.served_tool(cx, name).await? {
            None if cx.can(Capability::Apps) => self.app_tool(cx, name).await,
            found => Ok(found),
        }
    }

    async fn prompt(&self, cx: &Context, name: &str) -> Result<Option<Prompt>> {
        self.named(cx, name, |source| source.find_prompt(name)).await
    }

    async fn resource(&self, cx: &Context, uri: &str) -> Result<Option<Resource>> {
        let upstreams = match self.holders(cx, uri).await {
            Holders::Listed(_, listed) => return Ok(Some(listed)),
            Holders::Unlisted(upstreams) => upstreams,
        };
        let search = move |cx: Context, uri: String| {
            let upstreams = upstreams.clone();
            async move {
                let mut failures = Vec::new();
                for upstream in upstreams {
                    match async { read(upstream?, cx.clone(), uri.clone()).await }.await {
                        Err(error) => failures.push(error),
                        found => return found,
                    }
                }
                Err(gravest(failures).unwrap_or_else(|| Error::resource_not_found(&uri)))
            }
        };
        // One name for all of them, so that a caller cannot make up names for the metrics.
        Ok(Some(Resource::relay(ResourceInfo::new("{+unlisted}", "unlisted"), search)))
    }

    async fn subscribed(&self, cx: &Context, uri: &str) -> Result<()> {
        let upstreams = match self.holders(cx, uri).await {
            Holders::Listed(upstream, _) => vec![Ok(upstream)],
            Holders::Unlisted(upstreams) => upstreams,
        };
        let watch = |upstream: Result<Arc<Upstream>>| async move {
            let upstream = upstream?;
            upstream.watch(caller(cx), uri).await.map_err(|error| upstream.for_caller(error))
        };
        let outcomes = join_all(upstreams.into_iter().map(watch)).await;
        let failures = outcomes.into_iter().map(Result::err).collect::<Option<Vec<_>>>();
        failures.and_then(gravest).map_or(Ok(()), Err)
    }
}

/// The failure to report when no upstream had a thing. It is not found only if all say so.
pub fn gravest(failures: Vec<Error>) -> Option<Error> {
    failures.into_iter().min_by_key(|error| match error.kind() {
        ErrorKind::UnknownMethod => 3,
        ErrorKind::ResourceNotFound | ErrorKind::NotFound => 2,
        // Also how an unknown skill is refused.
        ErrorKind::InvalidParams => 1,
        _ => 0,
    })
}

pub fn may_use(cx: &Context, upstream: &Upstream) -> bool {
    upstream.definition.policy.scopes.iter().all(|scope| cx.principal().has_scope(scope))
}

/// The caller for whom an upstream is first started, to see that it works.
fn nobody() -> Caller {
    (Principal::default(), Default::default())
}
