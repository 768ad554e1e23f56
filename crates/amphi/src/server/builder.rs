use std::{any::Any, fmt, sync::Arc, time::Duration};

use super::{
    Catalog, Context, Limits, Next, Prompt, Provider, Resource, Router, Tool,
    catalog::Shelved,
    entry::Entry,
    mount::{Mount, MountedProviders},
};
use crate::{
    lifecycle::Deployment,
    model::{
        Cache, CacheScope, Error, Icon, Implementation, Offers, Operation, Outcome, PromptInfo,
        ResourceInfo, Result, ServerInfo, ToolInfo,
    },
};

/// The definition of a server. Build it, then serve it on a transport.
///
/// Nothing fails while building: every mistake is reported together when the server starts.
///
/// ```no_run
/// /// Adds two numbers.
/// #[amphi::tool]
/// async fn add(a: i64, b: i64) -> i64 {
///     a + b
/// }
///
/// #[tokio::main]
/// async fn main() -> amphi::Result<()> {
///     amphi::Server::new("calc", "1.0").tool(add).serve_stdio().await
/// }
/// ```
#[must_use = "a server does nothing until it is served"]
pub struct Server {
    pub(crate) info: ServerInfo,
    pub(crate) router: Router,
    pub(crate) limits: Limits,
    pub(crate) deployment: Deployment,
    mistakes: Vec<String>,
}

impl Server {
    /// A server with nothing in it. Its name also names its part of the store.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        let info =
            ServerInfo { implementation: Implementation::new(name, version), ..<_>::default() };
        let (router, limits, deployment, mistakes) = Default::default();
        Self { info, router, limits, deployment, mistakes }
    }

    /// Sets its name for people.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.info.implementation.title = Some(title.into());
        self
    }

    /// Says what it does.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.info.implementation.description = Some(description.into());
        self
    }

    /// Adds an icon.
    pub fn icon(mut self, icon: impl Into<Icon>) -> Self {
        self.info.implementation.icons.push(icon.into());
        self
    }

    /// Sets its home page.
    pub fn website(mut self, url: impl Into<String>) -> Self {
        self.info.implementation.website_url = Some(url.into());
        self
    }

    /// Gives the model advice on how to use it.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.info.instructions = Some(instructions.into());
        self
    }

    /// Adds a tool: a [`Tool`], or a function under [`#[tool]`](macro@crate::tool).
    pub fn tool(self, tool: impl Into<Tool>) -> Self {
        let entry = tool.into().0.entry();
        let entry = entry.and_then(|it| self.router.catalog.prepare_for(&it).map(|()| it));
        self.add(entry)
    }

    /// Adds a prompt: a [`Prompt`], or a function under [`#[prompt]`](macro@crate::prompt).
    pub fn prompt(self, prompt: impl Into<Prompt>) -> Self {
        self.add(prompt.into().0.entry())
    }

    /// Adds a resource or a template: a [`Resource`], or a function under
    /// [`#[resource]`](macro@crate::resource).
    pub fn resource(self, resource: impl Into<Resource>) -> Self {
        self.add(resource.into().0.entry())
    }

    /// Adds a source that is asked, after the catalog, at each request.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.router.providers.push(Box::new(provider));
        self
    }

    /// Keeps a value for handlers to take as [`State<T>`](crate::State), one for each type.
    pub fn state<T: Any + Clone + Send + Sync>(mut self, state: T) -> Self {
        if self.router.states.insert(state.type_id(), Box::new(state)).is_some() {
            let name = std::any::type_name::<T>();
            self.mistakes
                .push(format!("there are two states of type `{name}`; wrap one in its own type"));
        }
        self
    }

    /// Wraps every operation, on every transport and in every revision. The first added is the
    /// outermost. Scopes and visibility are checked before it runs.
    ///
    /// It is part of a handler's run: a question drops it with the handler, and it runs again
    /// with the answer, as it does for each run of a task.
    ///
    /// ```
    /// let server = amphi::Server::new("audited", "1.0").middleware(async |cx, operation, next| {
    ///     eprintln!("{:?} calls {}", cx.principal(), operation.method());
    ///     next.run(operation).await
    /// });
    /// ```
    pub fn middleware<F>(
        mut self,
        middleware: impl Fn(Context, Operation, Next) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        let boxed = move |cx, operation, next| Box::pin(middleware(cx, operation, next)) as _;
        self.router.middleware.push(Box::new(boxed));
        self
    }

    /// Serves another server's tools and prompts as `{prefix}_{name}`, and its resources under
    /// their own URIs. They keep their state, and their middleware for all but listing and
    /// extensions. Its limits and its settings for deployment are dropped.
    pub fn mount(mut self, prefix: impl Into<String>, inner: Self) -> Self {
        let prefix = prefix.into();
        if inner.deployment.guards_access() {
            self.mistakes.push(format!(
                "the server mounted as `{prefix}` has authentication or rate limits, which would \
                 be dropped; set them on the outer server"
            ));
        }
        self.mistakes.extend(inner.mistakes);
        let router = Arc::new(inner.router);
        let mount = Mount { prefix, inner: Arc::downgrade(&router) };
        self = self.add_mounted::<ToolInfo>(&router, &mount, false);
        self = self.add_mounted::<PromptInfo>(&router, &mount, false);
        self = self.add_mounted::<ResourceInfo>(&router, &mount, false);
        self = self.add_mounted::<ResourceInfo>(&router, &mount, true);
        router.catalog.mount_in(&self.router.catalog, mount.clone());
        self.router.catalog.offer(router.offers());
        for (name, settings) in router.catalog.extensions().iter() {
            self.router.catalog.declare_extension(name, settings.clone());
        }
        for (name, method) in router.methods.clone() {
            let inner = router.clone();
            self = self.add_method(name, Arc::new(move |cx, it| method(cx.within(&inner), it)));
        }
        if router.providers.is_empty() {
            self.router.mounted.push(router);
            return self;
        }
        self.provider(MountedProviders(mount, router))
    }

    /// Declares kinds that the catalog will only get while the server runs. Clients ask once what
    /// a server offers.
    pub fn offer(self, offers: Offers) -> Self {
        self.router.catalog.offer(offers);
        self
    }

    /// Splits lists into pages. They are whole by default, as several clients read only one page.
    pub fn page_size(mut self, size: usize) -> Self {
        if size == 0 {
            self.mistakes.push("a page must hold at least one item".into());
        }
        self.router.page_size = Some(size);
        self
    }

    /// Sets how lists may be cached. They can be public only if they are the same for all callers.
    pub fn list_cache(mut self, cache: Cache) -> Self {
        self.router.list_cache = cache;
        self
    }

    /// Fails a run of a handler that takes longer, unless it has its own timeout or is a task's.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.router.timeout = Some(timeout);
        self
    }

    /// Refuses a tool's argument that is sent as JSON text, such as `"12"` for a number.
    pub fn strict_arguments(mut self) -> Self {
        self.router.strict = true;
        self
    }

    /// Changes limits.
    ///
    /// ```
    /// let server = amphi::Server::new("small", "1.0").limits(|limits| limits.calls = 100);
    /// ```
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// The catalog, to change it while the server runs.
    pub fn catalog(&self) -> Catalog {
        self.router.catalog.clone()
    }

    /// Notes what is wrong with a setting, for the start to report.
    pub(crate) fn noting<T>(&mut self, setting: Result<T>) -> Option<T> {
        setting.map_err(|error| self.mistakes.push(error.to_string())).ok()
    }

    /// Fails with every mistake in the definition.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.check_entries::<ToolInfo>(false);
        self.check_entries::<PromptInfo>(false);
        self.check_entries::<ResourceInfo>(false);
        self.check_entries::<ResourceInfo>(true);
        if self.router.list_cache.scope == CacheScope::Public && !self.router.providers.is_empty() {
            let why = "lists are cached as public, but a provider's can depend on the caller";
            self.mistakes.push(format!("{why}; use `Cache::private`"));
        }
        if self.mistakes.is_empty() {
            return Ok(());
        }
        let (name, mistakes) = (&self.info.implementation.name, self.mistakes.join("\n- "));
        Err(Error::setup(format!("The server `{name}` cannot start:\n- {mistakes}")))
    }

    fn check_entries<I: Shelved>(&mut self, templates: bool) {
        for entry in self.router.catalog.entries::<I>(templates) {
            let mut note = |why: String| {
                self.mistakes.push(format!("{} `{}`: {why}", I::WHAT, entry.info().key()));
            };
            for (id, name) in &entry.behavior.needs.states {
                if !self.router.states.contains_key(id) {
                    note(format!("it takes `State<{name}>`; give the server one with `.state(…)`"));
                }
            }
            if entry.behavior.visible.is_some()
                && self.router.list_cache.scope == CacheScope::Public
            {
                note(
                    "it is hidden from some, but lists are cached as public; use `Cache::private`"
                        .into(),
                );
            }
        }
    }

    fn add<I: Shelved>(mut self, entry: Result<Arc<Entry<I>>>) -> Self {
        let added = entry.and_then(|entry| match self.router.catalog.insert(entry.clone())? {
            false => Ok(()),
            true => Err(Error::setup(format!(
                "{} `{}` is defined twice; rename one",
                I::WHAT,
                entry.info().key()
            ))),
        });
        self.noting(added);
        self
    }

    fn add_mounted<I: Shelved>(self, inner: &Router, mount: &Mount, templates: bool) -> Self {
        let entries = inner.catalog.entries::<I>(templates).into_iter();
        entries.fold(self, |server, entry| server.add(mount.wrap(&entry).and_then(|it| it.entry())))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("name", &self.info.implementation.name)
            .finish_non_exhaustive()
    }
}
