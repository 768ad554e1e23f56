//! What clients ask, read by servers and written by clients.

use std::time::Duration;

use super::{
    Codec, Era, Frame, Id, Message, Method, shape::Wire, tasks::TaskDialect, values::member,
};
use crate::model::{
    Answer, CompletionRequest, Error, ErrorKind, Interests, Json, LogLevel, Meta, Operation,
    Reference, Result, quoted,
};
use crate::text::unquote;

/// A request other than `initialize`.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Operation(Operation),
    Ping,
    SetLevel(LogLevel),
    Subscribe(String),
    Unsubscribe(String),
    Discover,
    Listen(Box<Interests>),
    GetTask(String),
    TaskResult(String),
    ListTasks(Option<String>),
    CancelTask(String),
    UpdateTask(String, Vec<(String, Answer)>),
}

/// What a request says about how it is to be served.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) progress_token: Option<Id>,
    pub(crate) log_level: Option<LogLevel>,
    /// The client asks for a task, and may say how long to keep it.
    pub(crate) task: Option<Option<Duration>>,
    /// What a retry brings.
    pub(crate) state: Option<String>,
    pub(crate) answers: Vec<(String, Answer)>,
    /// `_meta` has a trace context.
    pub(crate) traced: bool,
}

impl Request {
    pub(crate) fn method(&self) -> &str {
        let method = match self {
            Self::Operation(operation) => return operation.method(),
            Self::Ping => Method::Ping,
            Self::SetLevel(_) => Method::SetLevel,
            Self::Subscribe(_) => Method::Subscribe,
            Self::Unsubscribe(_) => Method::Unsubscribe,
            Self::Discover => Method::Discover,
            Self::Listen(_) => Method::Listen,
            Self::GetTask(_) => Method::GetTask,
            Self::TaskResult(_) => Method::TaskResult,
            Self::ListTasks(_) => Method::ListTasks,
            Self::CancelTask(_) => Method::CancelTask,
            Self::UpdateTask(..) => Method::UpdateTask,
        };
        method.as_str()
    }

    /// What `Mcp-Name` repeats.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Operation(operation) => operation.name(),
            Self::GetTask(id) | Self::CancelTask(id) | Self::UpdateTask(id, _) => Some(id),
            _ => None,
        }
    }
}

impl Codec {
    /// Reads a request. One whose method no revision has is for an extension to serve.
    pub(crate) fn read_request(&self, method: &str, message: &Message<'_>) -> Result<Request> {
        let known = Method::named(method);
        if known.is_some_and(|known| !self.has(known)) {
            return Err(unknown_method(method));
        }
        if message.params.is_not_object {
            return Err(Error::invalid_params("`params` must be an object"));
        }
        let params = &message.params;
        let cursor = || match params.cursor {
            None => Ok(None),
            cursor => text("cursor", cursor).map(Some),
        };
        let arguments = || match params.arguments {
            Some(raw) if !holds_object(raw) => Err(not_an_object("arguments")),
            raw => Ok(raw.map(|it| message.source.part(it)).unwrap_or_default()),
        };
        let (name, uri) = (|| text("name", params.name), || text("uri", params.uri));
        let task = || text("taskId", params.task_id);
        let Some(known) = known else {
            let (method, params) = (method.into(), message.all_params());
            return Ok(Request::Operation(Operation::Extension { method, params }));
        };
        Ok(Request::Operation(match known {
            Method::CallTool => Operation::CallTool { name: name()?, arguments: arguments()? },
            Method::GetPrompt => Operation::GetPrompt { name: name()?, arguments: arguments()? },
            Method::ReadResource => Operation::ReadResource { uri: uri()? },
            Method::ListTools => Operation::ListTools { cursor: cursor()? },
            Method::ListPrompts => Operation::ListPrompts { cursor: cursor()? },
            Method::ListResources => Operation::ListResources { cursor: cursor()? },
            Method::ListTemplates => Operation::ListTemplates { cursor: cursor()? },
            Method::Complete => Operation::Complete(self.read_completion(message)?),
            Method::Initialize => {
                return Err(Error::invalid_request("`initialize` cannot be part of a batch"));
            }
            Method::Ping => return Ok(Request::Ping),
            Method::Discover => return Ok(Request::Discover),
            Method::Subscribe => return uri().map(Request::Subscribe),
            Method::Unsubscribe => return uri().map(Request::Unsubscribe),
            Method::SetLevel => {
                let level = message.all_params().member("level").unwrap_or_default();
                return self.read_level(&level).map(Request::SetLevel);
            }
            Method::Listen => {
                let interests = member(&message.all_params(), "notifications", self);
                let missing = || Error::invalid_params("`notifications` must be an object");
                return interests.map(Box::new).map(Request::Listen).ok_or_else(missing);
            }
            Method::GetTask => return task().map(Request::GetTask),
            Method::TaskResult => return task().map(Request::TaskResult),
            Method::CancelTask => return task().map(Request::CancelTask),
            Method::ListTasks => return cursor().map(Request::ListTasks),
            Method::UpdateTask => {
                return Ok(Request::UpdateTask(task()?, self.read_answers(message)?));
            }
        }))
    }

    pub(crate) fn read_extras(&self, message: &Message<'_>) -> Result<Extras> {
        let (params, meta) = (&message.params, message.meta());
        let part = |raw| message.source.part(raw);
        let mut extras = Extras {
            progress_token: meta.progress_token.map(part).and_then(Id::new),
            traced: meta.traceparent.is_some(),
            ..Extras::default()
        };
        if self.tasks == TaskDialect::Core {
            if params.task.is_some_and(|task| !task.starts_with('{')) {
                return Err(not_an_object("task"));
            }
            extras.task = params.task.map(|task| member(&part(task), "ttl", self));
        }
        if self.era == Era::Modern {
            extras.log_level = meta.log_level.map(|it| self.read_level(&part(it))).transpose()?;
            if params.request_state.is_some() {
                extras.state = Some(text("requestState", params.request_state)?);
            }
            extras.answers = self.read_answers(message)?;
        }
        Ok(extras)
    }

    fn read_answers(&self, message: &Message<'_>) -> Result<Vec<(String, Answer)>> {
        let Some(raw) = message.params.input_responses else { return Ok(Vec::new()) };
        let responses = message.source.part(raw);
        if super::question::is_oversized(&responses) {
            return Err(Error::invalid_params("`inputResponses` has too many parts"));
        } else if !responses.is_object() {
            return Err(Error::invalid_params("`inputResponses` must be an object"));
        }
        let answers = responses.members().into_iter();
        Ok(answers.filter_map(|(key, answer)| Some((key, Answer::read(&answer, self)?))).collect())
    }

    fn read_level(&self, level: &Json) -> Result<LogLevel> {
        LogLevel::read(level, self).ok_or_else(|| {
            Error::invalid_params(
                "The log level must be one of debug, info, notice, warning, error, critical, \
                 alert and emergency",
            )
        })
    }

    fn read_completion(&self, message: &Message<'_>) -> Result<Box<CompletionRequest>> {
        let (params, part) = (&message.params, |raw| message.source.part(raw));
        let read = || {
            let [kind, prompt, uri] = part(params.reference?).texts(["type", "name", "uri"]);
            let [argument, value] = part(params.argument?).texts(["name", "value"]);
            let reference = match &*kind? {
                "ref/prompt" => Reference::Prompt(prompt?),
                "ref/resource" => Reference::Template(uri?),
                _ => return None,
            };
            let context = params.context.filter(|_| self.completion_context).map(part);
            let context = context.and_then(|it| it.member("arguments")?.parse().ok());
            Some(Box::new(CompletionRequest {
                reference,
                argument: argument?,
                value: value.unwrap_or_default(),
                context: context.unwrap_or_default(),
            }))
        };
        read().ok_or_else(|| {
            Error::invalid_params(
                "Completion needs `ref`, a prompt or a resource template, and `argument.name`",
            )
        })
    }

    pub(crate) fn write_initialize(&self, id: &Id, introduction: &Json) -> Frame {
        envelope(Some(id), Method::Initialize.as_str(), |out| out.json(introduction))
    }

    /// Writes a request. `introduction` is this codec's, and `meta` is more for `_meta`.
    pub(crate) fn write_request(
        &self,
        id: &Id,
        request: &Request,
        extras: &Extras,
        introduction: &Json,
        meta: &Meta,
    ) -> Frame {
        let modern = self.era == Era::Modern;
        let write_meta = |out: &mut Frame| {
            if modern {
                let members = introduction.as_str();
                out.literal(&members[1..members.len() - 1]);
                if let Some(level) = extras.log_level {
                    level.write(self, out.key("io.modelcontextprotocol/logLevel"));
                }
            }
            if let Some(token) = &extras.progress_token {
                token.write(out.key("progressToken"));
            }
            meta.iter().for_each(|(key, value)| out.any_key(key).json(value));
        };
        let params = |out: &mut Frame| {
            self.write_params(request, out);
            if let Some(ttl) = extras.task {
                out.key("task")
                    .nested(|out| ttl.iter().for_each(|it| it.write(self, out.key("ttl"))));
            }
            if let Some(state) = &extras.state {
                out.key("requestState").string(state);
            }
            if !extras.answers.is_empty() {
                self.write_answers(&extras.answers, out);
            }
            if modern || extras.progress_token.is_some() || !meta.is_empty() {
                out.key("_meta").nested(write_meta);
            }
        };
        envelope(Some(id), request.method(), |out| out.nested(params))
    }

    fn write_params(&self, request: &Request, out: &mut Frame) {
        use {Operation::*, Request::Operation as Op};
        match request {
            Op(CallTool { name, arguments } | GetPrompt { name, arguments }) => {
                out.key("name").string(name);
                out.key("arguments").json(arguments);
            }
            Op(ReadResource { uri }) | Request::Subscribe(uri) | Request::Unsubscribe(uri) => {
                out.key("uri").string(uri);
            }
            Op(ListTools { cursor } | ListPrompts { cursor })
            | Op(ListResources { cursor } | ListTemplates { cursor })
            | Request::ListTasks(cursor) => {
                cursor.iter().for_each(|cursor| out.key("cursor").string(cursor));
            }
            Op(Complete(request)) => {
                let (kind, key, value) = match &request.reference {
                    Reference::Prompt(name) => ("ref/prompt", "name", name),
                    Reference::Template(uri) => ("ref/resource", "uri", uri),
                };
                out.key("ref").nested(|out| {
                    out.key("type").string(kind);
                    out.key(key).string(value);
                });
                out.key("argument").nested(|out| {
                    out.key("name").string(&request.argument);
                    out.key("value").string(&request.value);
                });
                if self.completion_context && !request.context.is_empty() {
                    let given = request.context.iter().map(|(key, it)| (key, Json::string(it)));
                    out.key("context")
                        .nested(|out| out.key("arguments").json(&Json::object(given)));
                }
            }
            Op(Extension { params, .. }) => params.each_member(|key, value| {
                if key != "_meta" {
                    out.any_key(key).json(&value);
                }
            }),
            Request::Ping | Request::Discover => {}
            Request::SetLevel(level) => level.write(self, out.key("level")),
            Request::Listen(interests) => interests.write(self, out.key("notifications")),
            Request::GetTask(id) | Request::TaskResult(id) | Request::CancelTask(id) => {
                out.key("taskId").string(id);
            }
            Request::UpdateTask(id, answers) => {
                out.key("taskId").string(id);
                self.write_answers(answers, out);
            }
        }
    }

    fn write_answers(&self, answers: &[(String, Answer)], out: &mut Frame) {
        out.key("inputResponses").nested(|out| {
            answers.iter().for_each(|(key, answer)| answer.write(self, out.any_key(key)));
        });
    }
}

/// A request, or without an id a notification. `params` writes a value or nothing.
pub(super) fn envelope(id: Option<&Id>, method: &str, params: impl FnOnce(&mut Frame)) -> Frame {
    Frame::object(|out| {
        out.literal(r#""jsonrpc":"2.0""#);
        if let Some(id) = id {
            id.write(out.key("id"));
        }
        out.key("method").string(method);
        out.member("params", params);
    })
}

pub(crate) fn unknown_method(method: &str) -> Error {
    Error::new(ErrorKind::UnknownMethod, format!("Method not found: {}", quoted(method)))
}

/// Whether `raw` is an object, or one sent as JSON text, as models do.
fn holds_object(raw: &str) -> bool {
    raw.starts_with('{') || unquote(raw).is_some_and(|text| text.trim_start().starts_with('{'))
}

fn not_an_object(name: &str) -> Error {
    Error::invalid_params(format!("`params.{name}` must be an object"))
}

fn text(name: &str, raw: Option<&str>) -> Result<String> {
    match raw.and_then(unquote) {
        Some(text) => Ok(text.into()),
        None => Err(Error::invalid_params(format!("`params.{name}` must be a string"))),
    }
}
