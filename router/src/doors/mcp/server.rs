//! MCP's requests, as the router's own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, DetailedTask, GetTaskParams,
    GetTaskResult, Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, SubscriptionFilter, TaskPayload, TaskStatus, UpdateTaskParams,
};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, ServerHandler};
use serde_json::{Value, json};
use skillway_contracts::views::Provider;
use skillway_control::catalog::{self, Mode, listing};
use skillway_control::state::RouterState;
use skillway_pipeline::outcome::Failure;

use super::request::{Cancellable, Context, internal, read, typed};
use super::tool_call::ToolCall;
use super::{Incoming, list_changes, reply, result_tool, search_mode, tasks};

#[derive(Clone)]
pub(super) struct Server {
    pub(super) shared: Arc<RouterState>,
    pub(super) cancellable: Arc<Cancellable>,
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

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_tasks()
            .build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("skillway", env!("CARGO_PKG_VERSION")))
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
        let filter = SubscriptionFilter::builder();
        Some(
            if requested.tools_list_changed == Some(true) {
                filter.tools_list_changed()
            } else {
                filter
            }
            .build(),
        )
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = pin!(list_changes(self.shared.clone()).take_until(context.cancelled()));
        while changes.next().await.is_some() {
            let _ = context.sink().notify_tool_list_changed().await;
        }
        Ok(())
    }
}
