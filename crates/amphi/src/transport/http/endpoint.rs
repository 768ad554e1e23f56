//! What every request goes through, and the requests that have no body.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize},
};

use http::{
    Extensions, HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{ALLOW, AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE},
    request::Parts,
};

use super::{
    HttpBody,
    body::{self, Held, Unread},
    guard::{self, Guard},
    listener::Crowded,
    media::{self, Accept},
    session_id::SessionIds,
    settings::Tls,
    sse::{self, Lines},
    streams::Streams,
};
use crate::{
    auth::Gate,
    lifecycle::{Caller, Engine, Facts, Place, Session},
    model::{Error, ErrorKind, Principal},
    server::Server,
    wire::{Class, Era, Rejection, Reply, SessionState, classify_stream, headers::Mirrored, split},
};

pub(super) type Answered = Response<HttpBody>;

pub(super) struct Endpoint {
    pub(super) engine: Arc<Engine>,
    pub(super) session_ids: SessionIds,
    pub(super) streams: Arc<Streams>,
    pub(super) lines: Lines,
    /// The bytes that bodies hold while they are being read.
    pub(super) reading: AtomicUsize,
    held: Held,
    unread: Arc<Unread>,
    guard: Guard,
    /// The one path that is served. A router that has the service mounted does its own matching.
    pub(super) path: Option<String>,
    pub(super) public_url: Option<Uri>,
    pub(super) gate: Option<Gate>,
    pub(super) tls: Option<Tls>,
    /// The endpoint at the address that it listens on.
    pub(super) local_url: String,
}

/// The headers that the endpoint acts on, found in one pass.
#[derive(Default)]
pub(super) struct Head<'a> {
    pub(super) mirrored: Mirrored<'a>,
    pub(super) accept: Accept,
    pub(super) is_json: bool,
    host: Option<&'a [u8]>,
    origin: Option<&'a HeaderValue>,
    authorization: Option<&'a [u8]>,
    last_event_id: Option<&'a [u8]>,
}

impl<'a> Head<'a> {
    fn of(headers: &'a HeaderMap, uri: &'a Uri) -> Self {
        let mut head =
            Self { host: uri.authority().map(|it| it.as_str().as_bytes()), ..Self::default() };
        for (name, value) in headers {
            match name.as_str() {
                "host" => head.host = head.host.or(Some(value.as_bytes())),
                "accept" => head.accept.note(value.as_bytes()),
                "content-type" => head.is_json = media::is_json(value.as_bytes()),
                "authorization" => head.authorization = Some(value.as_bytes()),
                "origin" => head.origin = Some(value),
                "last-event-id" => head.last_event_id = Some(value.as_bytes()),
                name => head.mirrored.note(name, value.as_bytes()),
            }
        }
        head
    }
}

impl Endpoint {
    /// `given` is the address as it was asked for, and `bound` as it came out.
    pub(super) async fn start(
        mut server: Server,
        given: SocketAddr,
        bound: SocketAddr,
        standalone: bool,
    ) -> crate::Result<Arc<Self>> {
        let settings = server.take_http_settings();
        let path = standalone.then(|| settings.path.unwrap_or("/mcp".into()));
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let local_url = format!("{scheme}://{bound}{}", path.as_deref().unwrap_or_default());
        if settings.public_url.is_none() && !settings.verifiers.issuers().is_empty() {
            let advice = "tokens name the URL that clients use; set it with `.public_url(…)` or AMPHI_PUBLIC_URL";
            if !standalone {
                server.noting::<()>(Err(Error::setup(advice)));
            } else if bound.ip().is_unspecified() {
                log!(warn, "{advice}");
            }
        }
        let resource = settings.public_url.clone().map_or_else(|| local_url.parse(), Ok)?;
        let gate =
            (!settings.verifiers.is_empty()).then(|| Gate::new(settings.verifiers, &resource));
        let engine = Engine::start(server, Place::Http(given)).await?;
        let limits = &engine.host.limits;
        let endpoint = Arc::new(Self {
            session_ids: SessionIds::new(engine.host.store().await?.keys().clone()),
            streams: Streams::new(engine.clone()),
            lines: Lines::default(),
            reading: AtomicUsize::new(0),
            held: Held::new(limits.buffered),
            unread: Unread::new(limits.buffered, limits.read_timeout.saturating_mul(2)),
            guard: Guard::new(
                bound,
                settings.public_url.as_ref(),
                settings.hosts,
                settings.origins,
            ),
            path,
            gate,
            local_url,
            tls: settings.tls,
            public_url: settings.public_url,
            engine,
        });
        let weak = Arc::downgrade(&endpoint);
        let take = move |from: &str, signal: &crate::Json| {
            weak.upgrade()
                .zip(signal.parse().ok())
                .is_some_and(|(endpoint, signal)| endpoint.hear(from, signal))
        };
        endpoint.engine.on_stream_signal.set(Box::new(take)).ok();
        Ok(endpoint)
    }

    pub(super) async fn shut_down(&self) {
        tokio::join!(self.engine.shut_down(), self.lines.drain(&self.engine));
    }

    pub(super) async fn handle<B>(
        self: Arc<Self>,
        request: Request<B>,
    ) -> Result<Answered, Infallible>
    where
        B: http_body::Body<Data: Send> + Send + Unpin + 'static,
    {
        let (parts, body) = request.into_parts();
        let head = Head::of(&parts.headers, &parts.uri);
        let allowed = self.guard.check_host(head.host);
        if parts.method != Method::POST
            && allowed.is_ok()
            && let Some(response) = Box::pin(self.public_document(&parts)).await
        {
            return Ok(response);
        }
        if let Err(error) =
            allowed.and_then(|()| head.origin.map_or(Ok(()), |it| self.guard.check_origin(it)))
        {
            return Ok(self.refuse(StatusCode::FORBIDDEN, error));
        }
        let origin = head.origin.cloned();
        let mut response = 'answered: {
            if let Some(path) =
                self.path.as_ref().filter(|path| parts.uri.path().trim_end_matches('/') != *path)
            {
                let error = Error::invalid_request(format!("The endpoint is at {path}"));
                break 'answered self.refuse(StatusCode::NOT_FOUND, error);
            }
            let mut caller = Caller::default();
            // So that a refusal is recorded with its trace.
            if self.engine.host.telemetry.as_ref().is_some_and(|it| it.has_subscribers())
                && parts.method == Method::POST
                && let Some(parent) = parts.headers.get("traceparent")
            {
                caller.headers.insert("traceparent", parent.clone());
            }
            if let Some(gate) = self.gate.as_ref().filter(|_| parts.method != Method::OPTIONS) {
                match gate.admit(head.authorization).await {
                    Ok(verified) => {
                        (caller.principal, caller.expires) = (verified.principal, verified.expires)
                    }
                    Err(error) => {
                        super::post::discard(body);
                        break 'answered self.refuse_token(error, &caller);
                    }
                }
            }
            if parts.method != Method::POST {
                break 'answered Box::pin(self.without_body(&parts, &head, caller)).await;
            }
            let admit =
                |it| self.held.admit(it).map_err(|it| (StatusCode::SERVICE_UNAVAILABLE, it));
            let bytes = match self.read_body(head.is_json, body).await.and_then(admit) {
                Ok(bytes) => bytes,
                Err((status, error)) => break 'answered self.refuse_from(&caller, status, error),
            };
            if let Some(line) = sse::named_in(&parts.uri) {
                caller.headers = self.without_token(parts.headers);
                break 'answered Box::pin(self.post_to_line(line, bytes, caller)).await;
            }
            let accept = head.accept;
            if !accept.json() && !accept.events() {
                let why = format!("Accept must allow {} or {}", media::JSON, media::EVENTS);
                break 'answered self.refuse_from(
                    &caller,
                    StatusCode::NOT_ACCEPTABLE,
                    Error::invalid_request(why),
                );
            }
            let (state, found) = match self.session(head.mirrored.session, &caller.principal).await
            {
                Ok(session) => session,
                Err(error) => {
                    break 'answered self.refuse_from(
                        &caller,
                        StatusCode::SERVICE_UNAVAILABLE,
                        error,
                    );
                }
            };
            let session = found.as_ref().map(|(session, _)| session.id);
            (caller.session, caller.deaf, caller.mirrors) =
                (found.map(|it| it.0), !accept.events(), true);
            let begun = {
                let body = match split(bytes) {
                    Ok(body) => body,
                    Err(error) => {
                        break 'answered self.refuse_from(&caller, StatusCode::BAD_REQUEST, error);
                    }
                };
                let classified = self.classify(&body, &head.mirrored, state, &caller);
                caller.headers = self.without_token(parts.headers);
                drop(parts.uri);
                classified.and_then(|classified| self.begin(classified, accept, caller))
            };
            match begun {
                Ok((class, exchange)) => {
                    if let Some(replier) = exchange.stream()
                        && let Err(error) = self.check_room(&parts.extensions, 0)
                    {
                        break 'answered self.reply(replier.error(error));
                    }
                    self.respond(exchange, class, session, accept).await
                }
                Err(answered) => *answered,
            }
        };
        self.unread.watch(response.body_mut(), parts.version);
        if let Some(origin) = origin {
            guard::share_with(origin, response.headers_mut());
        }
        Ok(response)
    }

    async fn without_body(&self, parts: &Parts, head: &Head<'_>, mut caller: Caller) -> Answered {
        if parts.method == Method::OPTIONS {
            let mut response = body::empty(StatusCode::NO_CONTENT);
            guard::allow_preflight(&parts.headers, response.headers_mut());
            return response;
        }
        if parts.method == Method::GET
            && let Err(error) = self.check_room(&parts.extensions, 1)
        {
            return self.refuse(StatusCode::SERVICE_UNAVAILABLE, error);
        }
        let (served, Mirrored { session, version, .. }) = (self.engine.served, head.mirrored);
        let has_legacy = served.newest(Era::Legacy).is_some();
        match (&parts.method, session, version) {
            (&Method::GET | &Method::DELETE, Some(_), _) if has_legacy => {}
            (&Method::GET, None, None) if has_legacy && head.accept.names_events() => {
                return self.open_line(&parts.uri, caller);
            }
            _ => {
                let why = "Send requests by POST. GET and DELETE are for a session, named in Mcp-Session-Id";
                let mut response =
                    self.refuse(StatusCode::METHOD_NOT_ALLOWED, Error::invalid_request(why));
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                return response;
            }
        }
        let (state, found) = match self.session(session, &caller.principal).await {
            Ok(session) => session,
            Err(error) => return self.refuse(StatusCode::SERVICE_UNAVAILABLE, error),
        };
        let (session, facts) = match (classify_stream(served, version, state), found) {
            (Ok(Class::Session(_)), Some(found)) => found,
            (Err(rejection), _) => return self.reply(self.engine.reject(rejection, None, &caller)),
            _ => return body::empty(StatusCode::NOT_FOUND),
        };
        let response = if parts.method == Method::DELETE {
            let end = |facts: &mut Facts| {
                *facts = Facts { ended: true, ..Facts::default() };
                Ok(())
            };
            self.engine.change_session(&session, end).await.map(|()| body::empty(StatusCode::OK))
        } else if head.accept.events() {
            caller.session = Some(session.clone());
            self.streams
                .open(&session, facts.unwrap_or_default(), &caller, head.last_event_id)
                .await
        } else {
            let error = Error::invalid_request("A GET must accept text/event-stream");
            return self.refuse(StatusCode::NOT_ACCEPTABLE, error);
        };
        response.unwrap_or_else(|error| match error.kind() {
            ErrorKind::InvalidRequest => self.refuse(StatusCode::BAD_REQUEST, error),
            _ => self.refuse(StatusCode::SERVICE_UNAVAILABLE, error),
        })
    }

    /// Streams last, so they must not take the last connections, which calls need.
    fn check_room(&self, request: &Extensions, uncounted: usize) -> crate::Result<()> {
        match request.get() {
            Some(&Crowded(most)) if self.engine.calls.gauges().1 + uncounted > most => {
                let why = format!(
                    "The server has connections for {most} streams at once; try again shortly"
                );
                Err(Error::new(ErrorKind::Overloaded, why).passing())
            }
            _ => Ok(()),
        }
    }

    /// The session that `token` names, with its stored facts if it has any.
    pub(super) async fn session(
        &self,
        token: Option<&[u8]>,
        principal: &Principal,
    ) -> crate::Result<(SessionState, Option<(Session, Option<Arc<Facts>>)>)> {
        let Some(token) = token.filter(|token| !token.is_empty()) else {
            return Ok((SessionState::None, None));
        };
        let Some(mut session) = self.session_ids.open(token, principal) else {
            return Ok((SessionState::Gone, None));
        };
        let facts = self.engine.facts(session.id).await?;
        match &facts {
            Some(facts) if facts.ended => return Ok((SessionState::Gone, None)),
            Some(facts) => session.level = facts.level,
            None => {}
        }
        Ok((SessionState::Live(session.codec), Some((session, facts))))
    }

    /// Refuses a request before it is known what it asks.
    pub(super) fn refuse(&self, status: StatusCode, error: Error) -> Answered {
        self.refuse_from(&Caller::default(), status, error)
    }

    fn refuse_from(&self, caller: &Caller, status: StatusCode, error: Error) -> Answered {
        self.reply(self.engine.reject(Rejection::early(status, error), None, caller))
    }

    pub(super) fn reply(&self, reply: Reply) -> Answered {
        let mut response = body::json(reply.status, reply.frame);
        let Some(error) = reply.error.filter(|_| reply.status != StatusCode::OK) else {
            return response;
        };
        let headers = response.headers_mut();
        if matches!(reply.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            let seconds = error.data().and_then(|data| data.member("retryAfter")?.parse().ok());
            headers.insert(RETRY_AFTER, seconds.unwrap_or(1_u64).into());
        }
        headers.extend(
            self.gate
                .as_ref()
                .and_then(|gate| gate.challenge(&error))
                .map(|it| (WWW_AUTHENTICATE, it)),
        );
        response
    }

    fn refuse_token(&self, error: Error, caller: &Caller) -> Answered {
        let status = match error.kind() {
            ErrorKind::Unauthorized => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        self.refuse_from(caller, status, error)
    }

    /// A token that this server checks is for it alone, so handlers cannot log it or pass it on.
    fn without_token(&self, mut headers: HeaderMap) -> HeaderMap {
        if self.gate.is_some() {
            headers.remove(AUTHORIZATION);
        }
        headers
    }
}
