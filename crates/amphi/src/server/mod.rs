//! Defining a server: its catalog, handlers and middleware. Nothing here knows a revision.

mod app;
mod builder;
mod catalog;
mod context;
mod entry;
mod extension;
mod handler;
mod host;
mod limits;
mod middleware;
mod mount;
mod outbox;
mod output;
mod paging;
mod prompt;
mod provider;
mod rate;
mod resource;
mod router;
mod shortlist;
mod template;
mod tool;

pub use app::{App, AppPermission};
pub use builder::Server;
pub use catalog::Catalog;
pub use context::Context;
pub(crate) use context::{CallState, Mode};
#[cfg(feature = "http")]
pub(crate) use entry::check_scope;
pub use extension::Extension;
pub use handler::{Args, FromContext, Handler, Headers, Needs, State};
pub(crate) use host::Host;
pub use limits::Limits;
pub use middleware::Next;
pub(crate) use outbox::Stop;
pub use output::{IntoPromptResult, IntoReadResult, IntoToolResult, Structured};
pub use prompt::Prompt;
pub use provider::Provider;
pub(crate) use rate::Rates;
pub use rate::{RateLimit, RateLimiter};
pub use resource::Resource;
pub(crate) use router::{Router, Target, as_tool_result};
pub use tool::Tool;
#[cfg(feature = "client")]
pub(crate) use tool::is_portable_name;
