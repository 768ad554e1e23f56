//! The official SDK, doing what `work-server` does. It checks no schema, matches its templates by
//! hand, and signs its request state but does not spend it.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use base64::Engine;
use peers::{
    Definition, Echo, option,
    sdk::{self, parse},
    work::{self, Count, Order, Review},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::*,
    service::{RequestContext, SubscriptionContext},
    task_manager::{TaskManager, TaskOptions},
};
use serde_json::{Value, json};
use tokio::sync::watch;

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let definitions = std::iter::repeat_with(|| peers::definitions().split_off(2)).flatten();
    let named = definitions.take(option("--tools").unwrap_or(0)).enumerate();
    named
        .map(|(index, it)| sdk::tool(Definition { name: work::tool_name(&it.name, index), ..it }))
        .collect()
});

static BY_NAME: LazyLock<HashMap<&str, &Tool>> =
    LazyLock::new(|| TOOLS.iter().map(|tool| (&*tool.name, tool)).collect());

/// By the fixed text of each.
static TEMPLATES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let entry = |index| (work::template(index).replace("/{row}", ""), format!("table{index}"));
    (0..option("--templates").unwrap_or(0)).map(entry).collect()
});

static LANGUAGES: LazyLock<usize> = LazyLock::new(|| option("--languages").unwrap_or(0));
static TASKS: LazyLock<TaskManager> = LazyLock::new(TaskManager::new);
static CHANGES: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));
static SIGNER: LazyLock<RequestStateCodec> =
    LazyLock::new(|| RequestStateCodec::try_new([7; 32]).expect("key"));

static CONFIRMATION: LazyLock<ElicitationSchema> = LazyLock::new(|| {
    let properties = json!({"confirm": {"type": "boolean"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["confirm"]});
    serde_json::from_value(schema).expect("schema")
});

fn failed(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

fn text(text: impl Into<String>) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

fn question(round: usize) -> ElicitRequestParams {
    ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: format!("Go on with part {round}?"),
        requested_schema: CONFIRMATION.clone(),
    }
}

async fn approve(
    request: CallToolRequestParams,
    context: RequestContext<RoleServer>,
) -> Result<CallToolResponse, ErrorData> {
    let Count { count } = parse(request.arguments)?;
    let agrees = |content: Option<&Value>| match content.is_some_and(|it| it["confirm"] == true) {
        true => Ok(()),
        false => Err(failed("declined")),
    };
    if context.protocol_version() != Some(ProtocolVersion::V_2026_07_28) {
        for round in 0..count {
            let answer = context.peer.create_elicitation(question(round)).await.map_err(failed)?;
            agrees(answer.content.as_ref())?;
        }
        return Ok(text("approved").into());
    }
    let (bound, mut round) = (format!("approve {count}"), 0);
    if let Some(state) = request.request_state {
        round = SIGNER.open_json_with(&state, bound.as_bytes()).map_err(failed)?;
        let answers = request.input_responses.unwrap_or_default();
        agrees(answers.values().next().and_then(|answer| answer.get("content")))?;
    }
    if round == count {
        return Ok(text("approved").into());
    }
    let options =
        SealOptions::new().associated_data(bound.as_bytes()).ttl(Duration::from_secs(600));
    let state = SIGNER.seal_json_with(&(round + 1), &options).map_err(failed)?;
    let ask = InputRequest::Elicitation(ElicitRequest::new(question(round)));
    let asks = InputRequests::from([(format!("question_{round}"), ask)]);
    Ok(InputRequiredResult::new(Some(asks), Some(state)).into())
}

struct Server;

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_completions()
            .enable_prompts()
            .enable_resources()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_tasks();
        ServerConfig::new(capabilities.build())
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        BY_NAME.get(name).map(|&tool| tool.clone())
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = CHANGES.subscribe();
        while changes.changed().await.is_ok() {
            context.sink().notify_tool_list_changed().await.map_err(failed)?;
        }
        Ok(())
    }

    async fn on_initialized(&self, context: rmcp::service::NotificationContext<RoleServer>) {
        let mut changes = CHANGES.subscribe();
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && context.peer.notify_tool_list_changed().await.is_ok()
            {}
        });
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let list = ListToolsResult::with_all_items(TOOLS.clone());
        Ok(list.with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match &*request.name {
            "echo" => text(parse::<Echo>(request.arguments)?.text),
            "order" => text(parse::<Order>(request.arguments)?.receipt()),
            "report" => {
                let builds = work::builds(parse::<Count>(request.arguments)?.count);
                CallToolResult::structured(serde_json::to_value(builds).map_err(failed)?)
            }
            "picture" => {
                let bytes = work::picture(parse::<Count>(request.arguments)?.count);
                let image = ContentBlock::image(work::base64().encode(bytes), "image/png");
                CallToolResult::success(vec![image])
            }
            "upload" => {
                let bytes = work::base64().decode(parse::<Echo>(request.arguments)?.text);
                text(format!("kept {} bytes", bytes.map_err(failed)?.len()))
            }
            "count" => {
                let Count { count } = parse(request.arguments)?;
                let token = context.meta.get_progress_token().ok_or_else(|| failed("no token"))?;
                for done in 1..=count {
                    let progress = ProgressNotificationParam::new(token.clone(), done as f64);
                    let progress = progress.with_total(count as f64);
                    context.peer.notify_progress(progress).await.map_err(failed)?;
                }
                text("counted")
            }
            "announce" => {
                CHANGES.send_replace(());
                text("announced")
            }
            "approve" => return approve(request, context).await,
            "job" => {
                let Count { count } = parse(request.arguments)?;
                let task = TASKS.spawn(TaskOptions::new(), move |_| {
                    Box::pin(async move { Ok(text(format!("finished {}", "step ".repeat(count)))) })
                });
                return Ok(CallToolResponse::Task(CreateTaskResult::new(task)));
            }
            name if BY_NAME.contains_key(name) => text("ok"),
            _ => return Err(ErrorData::invalid_params("unknown tool", None)),
        };
        Ok(result.into())
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        TASKS.get_task(&request.task_id).map(GetTaskResult::new)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (fixed, row) = request.uri.rsplit_once('/').unwrap_or_default();
        let table = TEMPLATES.get(fixed).ok_or_else(|| failed("not found"))?;
        let contents = ResourceContents::text(work::row(table, row), request.uri.clone());
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let text = parse::<Review>(request.arguments)?.request();
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).into())
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CompleteResult, ErrorData> {
        let values = work::languages(*LANGUAGES, &request.argument.value).take(100);
        let values = CompletionInfo::with_all_values(values.map(String::from).collect());
        Ok(CompleteResult::new(values.map_err(failed)?))
    }
}

fn main() {
    peers::run(async {
        LazyLock::force(&BY_NAME);
        LazyLock::force(&TEMPLATES);
        sdk::serve(|| Server).await;
    });
}
