//! Turns a classified message into the exchange that answers it.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use futures_util::FutureExt;
use http::HeaderMap;

use super::{
    Call, Engine, Exchange, Session, SessionId,
    batch::Batch,
    call::Done,
    calls::Permit,
    listen,
    observe::Observed,
    operate::{Terms, operate},
    session, tasks,
};
use crate::{
    model::{Error, Json, LogLevel, Offers, Operation, Peer, Principal, Result},
    server::{CallState, Context, Mode},
    signal::Signal,
    telemetry::{EventKind, Origin, Source},
    wire::{
        Class, Codec, Era, Extras, Id, Kind, Message, Method, Rejection, Replier, Reply, Request,
        SessionState, classify, unknown_method,
    },
};

/// Where a message comes from.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    pub(crate) principal: Principal,
    /// When its credentials run out.
    pub(crate) expires: Option<SystemTime>,
    pub(crate) headers: HeaderMap,
    /// The headers came with this message, and are to agree with it.
    pub(crate) mirrors: bool,
    pub(crate) session: Option<Session>,
    /// The connection, where all messages share one.
    pub(crate) line: Option<SessionId>,
    /// Nothing but the reply can reach the client.
    pub(crate) deaf: bool,
}

impl Caller {
    fn source(&self) -> Source<'_> {
        let session = self.session.as_ref();
        let (spoken, client) =
            (session.map(|it| it.codec.labels()), session.and_then(|it| it.peer.name.as_ref()));
        let origin = Origin::Request(None, &self.headers);
        Source { spoken, client, principal: Some(&self.principal), origin }
    }

    /// For a message that could be read.
    fn source_of<'a>(&'a self, message: &Message<'a>) -> Source<'a> {
        Source { origin: Origin::Request(Some(message.source), &self.headers), ..self.source() }
    }

    /// Within what its ids mean something. Without a session or a line they might be anyone's.
    fn scope(&self) -> Option<SessionId> {
        self.line.or(self.session.as_ref().map(|session| session.id))
    }
}

impl Engine {
    /// Answers `initialize`. There is no session if it is refused.
    pub(crate) fn initialize(
        &self,
        codec: &'static Codec,
        message: &Message<'_>,
        id: &Id,
        caller: &Caller,
    ) -> (Option<Session>, Reply) {
        let session = Session::new(codec, codec.read_hello(message));
        let source = Source {
            client: session.peer.name.as_ref(),
            spoken: Some(codec.labels()),
            ..caller.source_of(message)
        };
        if let Err(error) = self.rates.check(&caller.principal, "initialize", None) {
            let refusal = codec.error(Some(id), error);
            return (None, self.observed(source, message.method(), codec, refusal));
        }
        self.emit(source, || {
            let asked = message.asked_version().unwrap_or_default().chars().take(32).collect();
            EventKind::Negotiation { asked, answered: codec.name }
        });
        let reply =
            self.replier(codec, id.clone()).initialized(&self.info(), session.peer.capabilities);
        let reply = self.observed(source, message.method(), codec, reply);
        (Some(session), reply)
    }

    /// The reply to a message that is not served.
    pub(crate) fn reject(
        &self,
        rejection: Rejection,
        message: Option<&Message<'_>>,
        caller: &Caller,
    ) -> Reply {
        let (codec, client) = (
            rejection.codec,
            message.filter(|_| self.host.telemetry.is_some()).and_then(Message::client_name),
        );
        let source = message.map_or(caller.source(), |message| caller.source_of(message));
        let source = Source { client: client.as_ref().or(source.client), ..source };
        self.observed(
            source,
            message.and_then(Message::method),
            codec,
            rejection.reply(message.and_then(Message::id)),
        )
    }

    /// The reply to a message that is not JSON-RPC.
    pub(crate) fn reject_unread(&self, id: Option<&Id>, error: Error, caller: &Caller) -> Reply {
        let rejection = Rejection::early(http::StatusCode::BAD_REQUEST, error);
        self.observed(caller.source(), None, rejection.codec, rejection.reply(id))
    }

    pub(crate) fn serve(
        self: &Arc<Self>,
        class: Class,
        message: &Message<'_>,
        mut caller: Caller,
    ) -> Exchange {
        let codec = class.codec();
        if !matches!(class, Class::Session(_)) {
            caller.session = None;
        }
        match &message.kind {
            Kind::Request { id, method } => {
                let replier = self.replier(codec, id.clone());
                self.request(replier, method, message, caller)
            }
            Kind::Notification { .. } => {
                if let (Some(scope), Some(id)) = (caller.scope(), message.cancels())
                    && !self.calls.cancel(scope, Some(&id.key()))
                    && caller.line.is_none()
                {
                    self.signal(None, Signal::Cancel { session: scope, request: id.key() });
                }
                Exchange::Ready(None)
            }
            Kind::Response { .. } if codec.era == Era::Modern && caller.line.is_none() => {
                let error = Error::invalid_request("A client of this revision sends no responses");
                let reply = codec.error(None, error);
                Exchange::Ready(Some(self.observed(caller.source(), None, codec, reply)))
            }
            Kind::Response { id, outcome } => {
                if let (Some(session), Some(id)) =
                    (&caller.session, id.as_ref().and_then(Id::as_text))
                {
                    self.route_answer(session.id, &id, codec.read_answer(outcome));
                }
                Exchange::Ready(None)
            }
        }
    }

    /// `class` is what the batch's session or version header says.
    pub(crate) fn serve_batch(
        self: &Arc<Self>,
        class: Class,
        members: &[Json],
        caller: &Caller,
    ) -> Exchange {
        let codec = class.codec();
        let refuse = |id: Option<&Id>, error| {
            Exchange::Ready(Some(self.observed(
                caller.source(),
                None,
                codec,
                codec.error(id, error),
            )))
        };
        if !codec.batches {
            return refuse(
                None,
                Error::invalid_request(format!("Revision {} has no batches", codec.name)),
            );
        }
        if members.is_empty() {
            return refuse(None, Error::invalid_request("A batch must hold at least one message"));
        }
        let state = SessionState::Live(codec);
        let members = members.iter().map(|member| match Message::parse(member) {
            Err((id, error)) => (id.clone(), refuse(id.as_ref(), error)),
            Ok(message) => {
                let exchange = match (classify(self.served, &message, None, state), message.id()) {
                    (Ok(Class::Session(_)), _) | (_, None) => {
                        self.serve(class, &message, caller.clone())
                    }
                    (_, id) => {
                        let why =
                            "A batch cannot hold `initialize`, or a request of another revision";
                        refuse(id, Error::invalid_request(why))
                    }
                };
                (message.id().cloned(), exchange)
            }
        });
        Exchange::Batch(Box::new(Batch::new(
            codec,
            members.collect(),
            2 * self.host.limits.message_size,
        )))
    }

    pub(super) fn replier(&self, codec: &'static Codec, id: Id) -> Replier {
        Replier { codec, id, signature: (codec.era == Era::Modern).then(|| self.signature.clone()) }
    }

    fn request(
        self: &Arc<Self>,
        mut replier: Replier,
        method: &str,
        message: &Message<'_>,
        caller: Caller,
    ) -> Exchange {
        let codec = replier.codec;
        let on_the_spot = |reply| {
            let client = self.host.telemetry.as_ref().and_then(|_| message.client_name());
            let source = Source {
                spoken: Some(codec.labels()),
                client: caller.source().client.or(client.as_ref()),
                ..caller.source_of(message)
            };
            if matches!(
                (&reply, Method::named(method)),
                (Reply { error: None, .. }, Some(Method::Discover))
            ) {
                self.emit(source, || EventKind::Discovery);
            }
            Exchange::Ready(Some(self.observed(source, Some(method), codec, reply)))
        };
        let admitted = codec.read_request(method, message).and_then(|request| {
            self.check_offered(codec, &request)?;
            if !self.rates.is_empty() {
                self.rates.check(&caller.principal, method, request.name())?;
            }
            // A busy server is alive, and says so.
            let permit = match request {
                Request::Ping | Request::Discover => None,
                _ => Some(Permit::take(self, matches!(request, Request::Listen(_)))?),
            };
            Ok((request, codec.read_extras(message)?, permit))
        });
        let (request, mut extras, permit) = match admitted {
            Ok((Request::Ping, ..)) => return on_the_spot(replier.empty()),
            Ok((Request::Discover, ..)) => {
                return on_the_spot(replier.discovered(
                    &self.info(),
                    self.served,
                    self.host.router.list_cache,
                ));
            }
            Ok(admitted) => admitted,
            Err(error) => return on_the_spot(replier.error(error)),
        };
        let observed = self
            .host
            .telemetry
            .as_ref()
            .map(|_| Observed { method: Method::label(method), began: Instant::now() });
        let (scope, expires, mirrors) = (caller.scope(), caller.expires, caller.mirrors);
        let (mut call, session) = self.call_state(
            codec,
            message,
            &extras,
            caller,
            matches!(request, Request::Operation(_) | Request::Listen(_) | Request::Subscribe(_)),
        );
        if matches!(request, Request::Listen(_)) {
            // A stream lasts, and must not keep the buffers that its request was read into.
            replier.id = replier.id.detached();
            call.peer = call.peer.detached();
            call.headers = HeaderMap::new();
            (call.request, extras.progress_token) = (None, None);
        }
        let (cx, engine) = (Context::from(call), self.clone());
        let progress_token = extras.progress_token.take();
        let work = match request {
            Request::Operation(operation) => {
                let session = session.map(|session| session.id);
                operate(engine, cx.clone(), operation, Terms { codec, extras, session, mirrors })
                    .boxed()
            }
            Request::Listen(interests) => {
                listen::listen(engine, cx.clone(), codec, *interests, expires).boxed()
            }
            Request::SetLevel(_) | Request::Subscribe(_) | Request::Unsubscribe(_) => {
                session::configure(engine, cx.clone(), session, request)
                    .map(|it| it.map(|()| Done::Empty))
                    .boxed()
            }
            _ => tasks::serve(engine, cx.clone(), codec, session.map(|it| it.id), request).boxed(),
        };
        let work = Some(work);
        Exchange::Call(Call {
            work,
            cx,
            replier,
            progress_token,
            permit,
            scope,
            reply: None,
            observed,
        })
    }

    fn call_state(
        &self,
        codec: &Codec,
        message: &Message<'_>,
        extras: &Extras,
        caller: Caller,
        may_need_scope: bool,
    ) -> (CallState, Option<Session>) {
        let Caller { principal, headers, mut session, deaf, .. } = caller;
        let (mode, mut peer, log_level) = match (codec.era, &mut session) {
            (Era::Modern, _) => (Mode::Stateless, codec.read_caller(message), extras.log_level),
            (Era::Legacy, Some(session)) => {
                (Mode::Session, std::mem::take(&mut session.peer), Some(session.level))
            }
            (Era::Legacy, None) => (Mode::Session, Peer::default(), Some(LogLevel::default())),
        };
        if deaf && mode == Mode::Session {
            peer.capabilities = Default::default();
        }
        let call = CallState {
            headers,
            spoken: Some(codec.labels()),
            traced: extras.traced,
            admitted: (!may_need_scope).into(),
            request: Some(message.source.clone()),
            log_level: log_level.filter(|_| !deaf),
            wants_progress: extras.progress_token.is_some() && !deaf,
            ..CallState::bare(self.host.clone(), mode, principal, peer)
        };
        (call, session)
    }

    /// Legacy clients list whatever they like, and one takes an unknown method for a failed start.
    fn check_offered(&self, codec: &Codec, request: &Request) -> Result<()> {
        use Operation::*;
        let needed = match (request, codec.era) {
            (Request::Operation(ListTools { .. }), Era::Modern) => Offers::TOOLS,
            (Request::Operation(ListPrompts { .. } | GetPrompt { .. }), Era::Modern) => {
                Offers::PROMPTS
            }
            (Request::Operation(ListResources { .. } | ListTemplates { .. }), Era::Modern) => {
                Offers::RESOURCES
            }
            (Request::Operation(Complete(_)), _) => Offers::COMPLETIONS,
            (Request::ListTasks(_), _) if !self.authenticates => {
                return Err(unknown_method(request.method()));
            }
            (Request::GetTask(_) | Request::TaskResult(_) | Request::ListTasks(_), _)
            | (Request::CancelTask(_) | Request::UpdateTask(..), _) => Offers::TASKS,
            _ => return Ok(()),
        };
        if self.host.router.offers().has(needed) {
            Ok(())
        } else {
            Err(unknown_method(request.method()))
        }
    }
}
