//! MCP's requests, as the router's own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CompleteRequestParams,
    CompleteResult, DetailedTask, DiscoverResult, GetPromptRequestParams, GetPromptResponse,
    GetTaskParams, GetTaskResult, Implementation, InitializeRequestParams, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, Prompt, ReadResourceRequestParams, ReadResourceResponse, Resource,
    ResourceTemplate, ServerCapabilities, ServerConfig, SubscriptionFilter, TaskPayload,
    TaskStatus, UpdateTaskParams,
};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, ServerHandler};
use serde_json::{Value, json};
use skillway_contracts::views::Provider;
use skillway_contracts::wrapped::Part;
use skillway_control::catalog::{self, Mode, listing};
use skillway_control::state::RouterState;
use skillway_pipeline::outcome::Failure;

use super::changes::{Changes, List};
use super::request::{Cancellable, Context, internal, read, typed};
use super::tool_call::ToolCall;
use super::wrapped::WrappedServers;
use super::{Incoming, reply, result_tool, search_mode, tasks};

#[derive(Clone)]
pub(super) struct Server {
    pub(super) shared: Arc<RouterState>,
    pub(super) cancellable: Arc<Cancellable>,
    pub(super) changes: Arc<Changes>,
}

impl Server {
    async fn tools(
        &self,
        headers: &http::HeaderMap,
        Incoming { caller, filters, .. }: Incoming,
    ) -> Result<Vec<Value>, Failure> {
        let (mut tools, needs_result_tool) = match filters.mode {
            Some(Mode::Search) => {
                (search_mode::tools(), catalog::may_leave_any_record(&self.shared, caller).await?)
            }
            None => {
                let pipeline = self.shared.pipeline.clone();
                let listed_for = caller.clone();
                let view = move |contract: &_, published: &_| {
                    let tool = catalog::tool(contract, published, Provider::Mcp, false)?;
                    Ok((tool, pipeline.may_leave_a_record(&listed_for, published)))
                };
                let (listed, _) = listing(&self.shared, caller, filters, headers, view).await?;
                let (tools, needs): (Vec<Value>, Vec<bool>) = listed.into_iter().unzip();
                (tools, needs.contains(&true))
            }
        };
        if needs_result_tool && self.shared.pipeline.skill(reply::RESULT_TOOL).is_none() {
            tools.extend(result_tool::definition());
        }
        Ok(tools)
    }
}

fn cursor_of(page: Option<PaginatedRequestParams>) -> Option<String> {
    page?.cursor
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_resources()
            .enable_resources_list_changed()
            .enable_prompts()
            .enable_prompts_list_changed()
            .enable_completions()
            .enable_tasks()
            .build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("skillway", env!("CARGO_PKG_VERSION")))
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Result<InitializeResult, ErrorData> {
        context.peer.set_peer_info(request.clone());
        let mut result = self.negotiate_initialize(&request)?;
        result.instructions = WrappedServers::new(&self.shared, &context)?.instructions().await;
        Ok(result)
    }

    async fn discover(&self, context: Context) -> Result<DiscoverResult, ErrorData> {
        let mut info = self.get_info();
        info.instructions = WrappedServers::new(&self.shared, &context)?.instructions().await;
        Ok(DiscoverResult::from_server_info(self.supported_protocol_versions().into_owned(), info))
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        let servers = WrappedServers::new(&self.shared, &context)?;
        typed(servers.list::<Resource>(Part::Resources, "resources/list", cursor_of(page)).await?)
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let servers = WrappedServers::new(&self.shared, &context)?;
        typed(
            servers
                .list::<ResourceTemplate>(
                    Part::Resources,
                    "resources/templates/list",
                    cursor_of(page),
                )
                .await?,
        )
    }

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        let servers = WrappedServers::new(&self.shared, &context)?;
        typed(servers.list::<Prompt>(Part::Prompts, "prompts/list", cursor_of(page)).await?)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let result =
            WrappedServers::new(&self.shared, &context)?.read_resource(&request.uri).await?;
        typed(result).map(ReadResourceResponse::Complete)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default().into();
        let result = WrappedServers::new(&self.shared, &context)?
            .get_prompt(&request.name, arguments)
            .await?;
        typed(result).map(GetPromptResponse::Complete)
    }

    async fn complete(
        &self,
        mut request: CompleteRequestParams,
        context: Context,
    ) -> Result<CompleteResult, ErrorData> {
        request.meta = None;
        typed(WrappedServers::new(&self.shared, &context)?.complete(json!(request)).await?)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let (headers, incoming) = read(&context)?;
        let tools =
            self.tools(&headers, incoming).await.map_err(|failure| internal(&failure.detail))?;
        // A rollback must show at once, and a session can change what is listed.
        typed(
            json!({"resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "private"}),
        )
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        // With progress or keep-alives, the HTTP request is answered long before the call ends.
        let _accepted = self.shared.pipeline.work.token();
        ToolCall::new(&self.shared, &self.cancellable, &context)?.answer(&request.name).await
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        let call = ToolCall::new(&self.shared, &self.cancellable, &context)?;
        let fetching =
            self.shared.pipeline.result(&call.incoming.caller, &request.task_id, Duration::ZERO);
        let result = fetching.await.map_err(tasks::refusal)?;
        let task = tasks::of_result(&request.task_id, &result);
        let payload = match task.status {
            TaskStatus::Completed => TaskPayload::Completed {
                result: typed(call.result_of_task(request.task_id, result).await)?,
            },
            TaskStatus::Cancelled => TaskPayload::Cancelled,
            _ => TaskPayload::Working,
        };
        Ok(GetTaskResult::new(DetailedTask::new(task, payload)))
    }

    /// No task asks its client for anything, so there is nothing to update.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        let (_, Incoming { caller, .. }) = read(&context)?;
        self.shared
            .pipeline
            .result(&caller, &request.task_id, Duration::ZERO)
            .await
            .map(drop)
            .map_err(tasks::refusal)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        let (_, Incoming { caller, .. }) = read(&context)?;
        self.shared
            .pipeline
            .cancel(&caller, &request.task_id)
            .await
            .map(drop)
            .map_err(tasks::refusal)
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        let mut accepted = requested.clone();
        accepted.resource_subscriptions = None;
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = pin!(self.changes.clone().follow().await.take_until(context.cancelled()));
        while let Some(list) = changes.next().await {
            // The sink refuses what the client has not asked for.
            let _ = match list {
                List::Tools => context.sink().notify_tool_list_changed().await,
                List::Resources => context.sink().notify_resource_list_changed().await,
                List::Prompts => context.sink().notify_prompt_list_changed().await,
            };
        }
        Ok(())
    }
}
