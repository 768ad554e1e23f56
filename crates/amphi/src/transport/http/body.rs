//! Response bodies: whole, or a stream of events that is kept alive.

mod held;
mod unread;

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use http::{
    HeaderValue, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use http_body::SizeHint;
use tokio::time::{Instant, Sleep};

pub(super) use self::{
    held::{Held, SMALL},
    unread::Unread,
};
use super::media;
use crate::wire::Frame;

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The body of a response from an [`HttpService`](super::HttpService).
pub struct HttpBody(Kind);

enum Kind {
    Whole([Bytes; 3]),
    Events { events: BoxStream<'static, Bytes>, quiet: Pin<Box<Sleep>>, comment: &'static [u8] },
    Watched(unread::Watched),
}

pub(crate) fn empty(status: StatusCode) -> Response<HttpBody> {
    let mut response = Response::new(HttpBody(Kind::Whole(Default::default())));
    *response.status_mut() = status;
    response
}

pub(crate) fn whole(
    status: StatusCode,
    content_type: &'static str,
    bytes: impl Into<Bytes>,
) -> Response<HttpBody> {
    parts(
        status,
        HeaderValue::from_static(content_type),
        [bytes.into(), Bytes::new(), Bytes::new()],
    )
}

pub(super) fn json(status: StatusCode, frame: Frame) -> Response<HttpBody> {
    parts(status, const { HeaderValue::from_static(media::JSON) }, frame.into_parts())
}

fn parts(status: StatusCode, content_type: HeaderValue, parts: [Bytes; 3]) -> Response<HttpBody> {
    let mut response = Response::new(HttpBody(Kind::Whole(parts)));
    *response.status_mut() = status;
    // hyper reads the next request's headers into this map.
    response.headers_mut().reserve(12);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// An event stream that starts with a comment, so that proxies pass it on at once.
pub(super) fn events(
    has_ids: bool,
    events: impl Stream<Item = Bytes> + Send + 'static,
) -> Response<HttpBody> {
    // Once an event has had an id, some clients take a blank line for an event with no data.
    let comment: &[u8] = if has_ids { b": ping\n" } else { b": ping\n\n" };
    let events =
        futures_util::stream::iter([Bytes::from_static(b": open\n\n")]).chain(events).boxed();
    let quiet = Box::pin(tokio::time::sleep(KEEP_ALIVE));
    let mut response = Response::new(HttpBody(Kind::Events { events, quiet, comment }));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media::EVENTS));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// Adds one message to an event stream.
pub(super) fn write_event(
    out: &mut Vec<u8>,
    id: Option<fmt::Arguments<'_>>,
    data: impl FnOnce(&mut Vec<u8>),
) {
    out.extend_from_slice(b"event: message\n");
    if let Some(id) = id {
        out.extend_from_slice(format!("id: {id}\n").as_bytes());
    }
    out.extend_from_slice(b"data: ");
    data(out);
    out.extend_from_slice(b"\n\n");
}

impl HttpBody {
    fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<Option<Bytes>> {
        match &mut self.0 {
            Kind::Whole(parts) => {
                Poll::Ready(parts.iter_mut().find(|part| !part.is_empty()).map(std::mem::take))
            }
            Kind::Events { events, quiet, comment } => match events.poll_next_unpin(task) {
                Poll::Pending => {
                    std::task::ready!(quiet.as_mut().poll(task));
                    quiet.as_mut().reset(Instant::now() + KEEP_ALIVE);
                    Poll::Ready(Some(Bytes::from_static(comment)))
                }
                ready => ready,
            },
            Kind::Watched(watched) => watched.poll_next(task),
        }
    }
}

impl http_body::Body for HttpBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Infallible>>> {
        self.poll_next(task).map(|next| next.map(|bytes| Ok(http_body::Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Kind::Whole(parts) if parts.iter().all(Bytes::is_empty))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(parts) => {
                SizeHint::with_exact(parts.iter().map(|part| part.len() as u64).sum())
            }
            Kind::Events { .. } => SizeHint::new(),
            Kind::Watched(watched) => watched.size_hint(),
        }
    }
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpBody").finish_non_exhaustive()
    }
}
