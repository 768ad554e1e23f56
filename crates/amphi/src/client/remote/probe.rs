//! Finds out which era a server is of.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    Target,
    child::Child,
    http::{Endpoint, Http, status_of},
    sse::Sse,
};
use crate::{
    client::{
        Client,
        builder::Options,
        inbox::Inbox,
        link::Link,
        open::{Opened, Opening, newest},
    },
    model::{Error, ErrorKind, Result},
    wire::{Codec, Era, Revision},
};

/// How long a probe may go unanswered before its server is taken to be legacy.
const SILENCE: Duration = Duration::from_secs(4);

const MAX_REMEMBERED: usize = 1024;

/// Which revision a client settled on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// The revision.
    pub revision: Revision,
    /// Why, in words.
    pub reason: String,
}

/// The servers that were found to be legacy, with what showed it.
#[derive(Default)]
pub(super) struct Remembered(Mutex<HashMap<String, String>>);

pub(super) async fn connect(options: Arc<Options>, target: &Target) -> Result<Client> {
    let remembered = options.remote.remembered.clone();
    let known = remembered.0.lock().remove(&target.key());
    let (opening, opened, reason) = match (options.revision.map(Revision::codec), known) {
        (Some(codec), _) if codec.era == Era::Modern => {
            let opening = start(&options, target).await?;
            let opened = opening.open(codec).await?;
            (opening, opened, "it was pinned".to_owned())
        }
        (Some(codec), _) => with_reason(
            open_legacy(start(&options, target).await?, target, codec).await?,
            "it was pinned",
        ),
        (None, Some(why)) => {
            let opening = start(&options, target).await?;
            match open_legacy(opening, target, newest(Era::Legacy)).await {
                Ok(opened) => with_reason(opened, &why),
                // It may have become modern since.
                Err(error) if is_refusal(&error) => probe(&options, target).await?,
                Err(error) => return Err(error),
            }
        }
        (None, None) => probe(&options, target).await?,
    };
    let mut remembered = remembered.0.lock();
    if options.revision.is_none()
        && opened.codec.era == Era::Legacy
        && remembered.len() < MAX_REMEMBERED
    {
        remembered.insert(
            target.key(),
            format!("remembered: {}", reason.trim_start_matches("remembered: ")),
        );
    }
    drop(remembered);
    let revision = opened.codec.revision;
    tracing::debug!(%revision, reason, "settled on a revision");
    options
        .remote
        .on_decision
        .iter()
        .for_each(|take| take(Decision { revision, reason: reason.clone() }));
    Ok(opening.into_client(opened))
}

fn with_reason((opening, opened): (Opening, Opened), reason: &str) -> (Opening, Opened, String) {
    (opening, opened, reason.into())
}

/// Whether the server turned the message itself down, as one of the other era does.
fn is_refusal(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        UnsupportedVersion
            | UnknownMethod
            | InvalidParams
            | InvalidRequest
            | HeaderMismatch
            | Other(_)
    )
}

async fn probe(options: &Arc<Options>, target: &Target) -> Result<(Opening, Opened, String)> {
    use ErrorKind::*;
    let (opening, modern, is_child) =
        (start(options, target).await?, newest(Era::Modern), matches!(target, Target::Command(_)));
    let error = match opening.discover(modern, SILENCE.min(options.timeout)).await {
        Ok(opened) => return Ok((opening, opened, "the server answered the probe".into())),
        Err(error) => error,
    };
    let mut codec = newest(Era::Legacy);
    match error.kind() {
        UnsupportedVersion => {
            codec = common(&error).ok_or_else(|| error.clone())?;
            if codec.era == Era::Modern {
                let opened = opening.open(codec).await?;
                return Ok((
                    opening,
                    opened,
                    "the server named it when it refused the probe".into(),
                ));
            }
        }
        UnknownMethod | InvalidParams | InvalidRequest | Parse | Internal | Other(_) | Timeout => {}
        Transport if is_child => {}
        // A modern server's refusal, or one that says nothing of the era. A downgrade would hide it.
        _ => return Err(error),
    }
    let reason =
        format!("the probe failed: {}", error.message().lines().next().unwrap_or_default());
    let opened = open_legacy(opening.clone(), target, codec).await;
    // It may have been slow to start. A child that has answered since is awake, and needs no longer.
    let patience = if is_child { SILENCE.min(options.timeout) } else { options.timeout };
    if error.kind() == Timeout
        && opened.as_ref().is_err_and(is_refusal)
        && let Ok(opened) = opening.discover(modern, patience).await
    {
        return Ok((opening, opened, "the server answered a second probe".into()));
    }
    // A child may hold a file or a port that the next one needs.
    if opened.is_err() {
        opening.link.close().await;
    }
    match opened {
        Err(refusal)
            if refusal.kind() == UnsupportedVersion
                && common(&refusal).is_some_and(|it| it.era == Era::Modern) =>
        {
            let opening = start(options, target).await?;
            let opened = opening.open(modern).await?;
            Ok((opening, opened, "the server refused `initialize`".into()))
        }
        // The probe may have killed it, or left it unwilling.
        Err(_) if is_child => Ok(with_reason(
            open_legacy(start(options, target).await?, target, codec).await?,
            &reason,
        )),
        opened => Ok(with_reason(opened?, &reason)),
    }
}

/// The newest revision that both we and the error's `supported` have.
fn common(error: &Error) -> Option<&'static Codec> {
    let supported: Vec<String> = error.data()?.member("supported")?.parse().ok()?;
    Revision::ALL
        .iter()
        .rev()
        .find(|it| supported.iter().any(|name| name == it.as_str()))
        .map(|it| it.codec())
}

/// Makes the link, and sends nothing.
pub(in crate::client) async fn start(options: &Arc<Options>, target: &Target) -> Result<Opening> {
    let inbox = Inbox::new(options.clone());
    let link: Arc<dyn Link> = match target {
        Target::Command(command) => Arc::new(Child::spawn(command, inbox.clone())?),
        Target::Url(url) => {
            Arc::new(Http::new(Arc::new(Endpoint::new(url, &options.remote, inbox.clone()).await?)))
        }
    };
    Ok(Opening { options: options.clone(), inbox, link })
}

/// Sends `initialize`. Where a POST of it is refused, tries HTTP+SSE.
pub(in crate::client) async fn open_legacy(
    opening: Opening,
    target: &Target,
    codec: &'static Codec,
) -> Result<(Opening, Opened)> {
    use ErrorKind::{Forbidden, Unauthorized};
    let (refusal, url) = match (opening.initialize(codec).await, target) {
        (Ok(opened), _) => return Ok((opening, opened)),
        (Err(error), Target::Url(url)) if takes_no_post(&error) => (error, url),
        (Err(error), _) => return Err(error),
    };
    let (options, inbox) = (opening.options.clone(), Inbox::new(opening.options.clone()));
    let endpoint = Arc::new(Endpoint::new(url, &options.remote, inbox.clone()).await?);
    let link = match tokio::time::timeout(options.timeout, Sse::open(endpoint)).await {
        Ok(Ok(link)) => link,
        Ok(Err(error)) if matches!(error.kind(), Unauthorized | Forbidden) => return Err(error),
        _ => return Err(refusal),
    };
    let opening = Opening { options, inbox, link: Arc::new(link) };
    let opened = opening.initialize(codec).await?;
    Ok((opening, opened))
}

/// Whether a refused `initialize` has a 4xx status, and no cause that another transport would share.
fn takes_no_post(error: &Error) -> bool {
    use ErrorKind::*;
    let is_modern =
        matches!(error.kind(), UnsupportedVersion | HeaderMismatch | MissingCapability(_));
    let is_personal = matches!(error.kind(), Unauthorized | Forbidden | RateLimited);
    status_of(error).is_some_and(|status| status.is_client_error()) && !is_modern && !is_personal
}
