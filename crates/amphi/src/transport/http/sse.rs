//! HTTP+SSE: a GET opens a connection, and POSTs that name it carry the client's messages.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use ahash::HashMap;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderName, HeaderValue, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    body,
    endpoint::{Answered, Endpoint},
    streams::StreamSignal,
};
use crate::{
    lifecycle::{Caller, Engine, Permit},
    model::{Error, ErrorKind, Principal, Result},
    transport::{Line, Outlet},
};

const PARAMETER: &str = "mcp_stream=";

type Table = Arc<Mutex<HashMap<String, (Principal, Arc<Line>)>>>;

/// The connections that this replica holds, by their id, which starts with the replica's.
#[derive(Default)]
pub(super) struct Lines(Table);

/// A POST on its way to the replica that holds its connection. Credentials do not travel.
#[derive(Serialize, Deserialize)]
pub(super) struct Posted {
    line: String,
    principal: Principal,
    headers: Vec<(String, String)>,
    body: String,
}

/// The id of the connection that a POST's URL names.
pub(super) fn named_in(uri: &Uri) -> Option<&str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(PARAMETER))
}

impl Endpoint {
    pub(super) fn open_line(&self, uri: &Uri, caller: Caller) -> Answered {
        let permit = match Permit::take(&self.engine, true) {
            Ok(permit) => permit,
            Err(error) => return self.refuse(StatusCode::SERVICE_UNAVAILABLE, error),
        };
        let id =
            format!("{}.{}", self.engine.host.replica, hex::encode(rand::random::<[u8; 16]>()));
        // A router strips its prefix, so only a relative URL is sure to be right when mounted.
        let path =
            self.public_url.as_ref().map(Uri::path).or(self.path.as_ref().map(|_| uri.path()));
        let query = uri.query().map_or(String::new(), |query| format!("{query}&"));
        let first = format!(
            "event: endpoint\ndata: {}?{query}{PARAMETER}{id}\n\n",
            path.unwrap_or_default()
        );

        let line = Arc::new(Line::new(self.engine.clone(), Outlet::events()));
        *line.permit.lock() = Some(permit);
        let outlet = line.outlet.clone();
        self.lines.0.lock().insert(id.clone(), (caller.principal, line));
        let open = Open { table: self.lines.0.clone(), id };
        let messages = stream::unfold((outlet, open), async |(outlet, open)| {
            let mut events = Default::default();
            outlet.take(&mut events).await.then(|| (Bytes::from(events.to_vec()), (outlet, open)))
        });
        let left = caller
            .expires
            .map(|expires| expires.duration_since(SystemTime::now()).unwrap_or_default());
        let messages = messages.take_until(tokio::time::sleep(left.unwrap_or(Duration::MAX)));
        body::events(false, stream::iter([Bytes::from(first)]).chain(messages))
    }

    pub(super) async fn post_to_line(&self, id: &str, bytes: Bytes, caller: Caller) -> Answered {
        let holder = id.split('.').next().filter(|holder| *holder != self.engine.host.replica);
        let delivered = match self.engine.host.bus.get().zip(holder) {
            None => self.lines.receive(id, bytes, caller),
            Some((bus, holder)) => {
                let private = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE];
                let headers = caller
                    .headers
                    .iter()
                    .filter(|(name, value)| !private.contains(name) && !value.is_sensitive());
                let headers = headers.filter_map(|(name, value)| {
                    Some((name.to_string(), value.to_str().ok()?.into()))
                });
                let forward = async {
                    let body = String::from_utf8(bytes.into())
                        .map_err(|it| Error::new(ErrorKind::Parse, it.to_string()))?;
                    let posted = Posted {
                        line: id.into(),
                        principal: caller.principal.clone(),
                        headers: headers.collect(),
                        body,
                    };
                    bus.ask(Some(holder), &StreamSignal::Post(posted).wrap()?)
                        .await?
                        .then_some(())
                        .ok_or_else(unknown)
                };
                forward.await
            }
        };
        match delivered.map_err(|error| (error.kind(), error)) {
            // A replica that is slow still gets the message; if it is dead, the stream has ended.
            Ok(()) | Err((ErrorKind::Timeout, _)) => body::empty(StatusCode::ACCEPTED),
            Err((ErrorKind::SessionEnded, error)) => self.refuse(StatusCode::NOT_FOUND, error),
            Err((ErrorKind::Parse, error)) => self.refuse(StatusCode::BAD_REQUEST, error),
            Err((_, error)) => self.refuse(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl Lines {
    pub(super) fn deliver(&self, Posted { line, principal, headers, body }: Posted) -> Result<()> {
        let headers = headers.into_iter().filter_map(|(name, value)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
        });
        self.receive(
            &line,
            body.into(),
            Caller { principal, headers: headers.collect(), ..Caller::default() },
        )
    }

    fn receive(&self, id: &str, bytes: Bytes, caller: Caller) -> Result<()> {
        let found = self.0.lock().get(id).filter(|(owner, _)| *owner == caller.principal).cloned();
        let (_, line) = found.ok_or_else(unknown)?;
        if line.outlet.is_full() {
            return Err(Error::new(ErrorKind::Overloaded, "The event stream is not being read"));
        }
        line.receive(bytes, caller);
        Ok(())
    }

    /// Closes the connections once their calls have had the grace to finish.
    pub(super) async fn drain(&self, engine: &Engine) {
        let deadline = Instant::now() + engine.host.limits.shutdown_grace;
        // Each task that is writing to a connection holds its outlet, as do the line and the GET.
        let is_busy =
            |line: &Line| Arc::strong_count(&line.outlet) > 2 && Instant::now() < deadline;
        while !self.0.lock().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
            self.0.lock().retain(|_, (_, line)| is_busy(line));
        }
    }
}

fn unknown() -> Error {
    Error::new(
        ErrorKind::SessionEnded,
        "That event stream has ended or is unknown; open another with a GET",
    )
}

/// Takes a connection out of the table when its GET ends.
struct Open {
    table: Table,
    id: String,
}

impl Drop for Open {
    fn drop(&mut self) {
        let removed = self.table.lock().remove(&self.id);
        drop(removed);
    }
}
