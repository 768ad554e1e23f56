//! A POST: its body, and its classification.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
    task::Poll,
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderValue, StatusCode};
use tokio::time::timeout;

use super::{
    body::SMALL,
    endpoint::{Answered, Endpoint},
    media::{self, Accept},
};
use crate::{
    lifecycle::{Caller, Exchange},
    model::{Error, ErrorKind, Json},
    server::Limits,
    wire::{
        Body, Class, Kind, Message, Rejection, SessionState, classify, classify_stream,
        headers::{self, Mirrored},
    },
};

/// How long a body that was refused is still read, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// A body, as far as it can be read while its headers are borrowed.
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub(super) enum Classified<'a> {
    One(Class, Message<'a>),
    Batch(Class, &'a [Json]),
}

impl Endpoint {
    /// The whole body, or the status and the cause of its refusal.
    pub(super) async fn read_body<B>(
        &self,
        is_json: bool,
        mut body: B,
    ) -> Result<Bytes, (StatusCode, Error)>
    where
        B: http_body::Body<Data: Send> + Send + Unpin + 'static,
    {
        let limits = &self.engine.host.limits;
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("A body may hold {} bytes", limits.message_size),
            )
        };
        let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut first, mut whole, mut share) = (Bytes::new(), Vec::new(), Share(&self.reading, 0));
        let (status, why) = if !is_json {
            (StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("Content-Type must be {}", media::JSON))
        } else if expected > limits.message_size {
            too_large()
        } else {
            loop {
                let mut data = match next_data(&mut body, limits.read_timeout).await {
                    Ok(Some(data)) => data,
                    Ok(None) => return Ok(if whole.is_empty() { first } else { whole.into() }),
                    Err(status) => break (status, "The body did not arrive whole".into()),
                };
                if first.len() + whole.len() + data.remaining() > limits.message_size {
                    break too_large();
                } else if first.is_empty() && whole.is_empty() {
                    first = data.copy_to_bytes(data.remaining());
                } else {
                    if !share.grow(first.len() + data.remaining(), limits) {
                        discard(body);
                        let why = "The server is reading too many large bodies; try again shortly";
                        let error = Error::new(ErrorKind::Overloaded, why).passing();
                        return Err((StatusCode::SERVICE_UNAVAILABLE, error));
                    }
                    // A length that is only claimed gets no more room than this.
                    whole.reserve(expected.min(1 << 20).saturating_sub(whole.len()));
                    whole.put(std::mem::take(&mut first).chain(data));
                }
            }
        };
        if status != StatusCode::REQUEST_TIMEOUT {
            discard(body);
        }
        Err((status, Error::invalid_request(why)))
    }

    pub(super) fn classify<'a>(
        &self,
        body: &'a Body,
        headers: &Mirrored<'_>,
        state: SessionState,
        caller: &Caller,
    ) -> Result<Classified<'a>, Box<Answered>> {
        let engine = &self.engine;
        let reply = match body {
            Body::Batch(members) => match classify_stream(engine.served, headers.version, state) {
                Ok(class) => return Ok(Classified::Batch(class, members)),
                Err(rejection) => engine.reject(rejection, None, caller),
            },
            Body::One(json) => match Message::parse(json) {
                Ok(message) => match classify(engine.served, &message, Some(headers), state) {
                    Ok(class) => return Ok(Classified::One(class, message)),
                    Err(rejection) => engine.reject(rejection, Some(&message), caller),
                },
                Err((id, error)) => engine.reject_unread(id.as_ref(), error, caller),
            },
        };
        Err(Box::new(self.reply(reply)))
    }

    /// Begins to serve. `initialize` is answered here and now.
    pub(super) fn begin(
        &self,
        body: Classified<'_>,
        accept: Accept,
        caller: Caller,
    ) -> Result<(Class, Exchange), Box<Answered>> {
        let (class, message) = match body {
            Classified::Batch(class, members) => {
                return Ok((class, self.engine.serve_batch(class, members, &caller)));
            }
            Classified::One(class, message) => (class, message),
        };
        let (Class::Initialize(codec), Kind::Request { id, .. }) = (class, &message.kind) else {
            let exchange = self.engine.serve(class, &message, caller);
            if exchange.stream().is_some() && !accept.events() {
                let error = Error::invalid_request(format!(
                    "To listen, Accept must allow {}",
                    media::EVENTS
                ));
                let rejection =
                    Rejection { error, status: StatusCode::NOT_ACCEPTABLE, codec: class.codec() };
                return Err(Box::new(self.reply(rejection.reply(message.id()))));
            }
            return Ok((class, exchange));
        };
        let (session, reply) = self.engine.initialize(codec, &message, id, &caller);
        let Some(session) = session else { return Err(Box::new(self.reply(reply))) };
        let sealed = self.session_ids.seal(&session, &caller.principal);
        Err(Box::new(match sealed.and_then(|id| Ok(HeaderValue::try_from(id)?)) {
            Ok(id) => {
                let mut response = self.at_once(Some(reply), accept, true);
                response.headers_mut().insert(headers::SESSION, id);
                response
            }
            Err(error) => self.reply(codec.error(Some(id), error)),
        }))
    }
}

/// Reads the rest of a refused request's body, in the background.
pub(super) fn discard<B: http_body::Body<Data: Send> + Send + Unpin + 'static>(mut body: B) {
    if !body.is_end_stream() {
        let drain = async move { while let Ok(Some(_)) = next_data(&mut body, LINGER).await {} };
        tokio::spawn(timeout(LINGER, drain));
    }
}

/// One body's part of the bytes that all the bodies being read may hold.
struct Share<'a>(&'a AtomicUsize, usize);

impl Share<'_> {
    fn grow(&mut self, bytes: usize, limits: &Limits) -> bool {
        self.1 += bytes;
        let before = self.0.fetch_add(bytes, Ordering::Relaxed);
        self.1 <= SMALL || before < limits.buffered.max(limits.message_size)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.fetch_sub(self.1, Ordering::Relaxed);
        }
    }
}

/// The next piece of a body. The timer is set only if the piece is really late.
async fn next_data<B: http_body::Body + Unpin>(
    body: &mut B,
    patience: Duration,
) -> Result<Option<B::Data>, StatusCode> {
    let mut deadline = None;
    poll_fn(|task| {
        while !body.is_end_stream() {
            match Pin::new(&mut *body).poll_frame(task) {
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => return Poll::Ready(Ok(Some(data))),
                    Err(_trailers) => continue,
                },
                Poll::Ready(Some(Err(_))) => return Poll::Ready(Err(StatusCode::BAD_REQUEST)),
                Poll::Ready(None) => break,
                Poll::Pending => {}
            }
            let deadline = deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience)));
            return deadline.as_mut().poll(task).map(|()| Err(StatusCode::REQUEST_TIMEOUT));
        }
        Poll::Ready(Ok(None))
    })
    .await
}
