//! One `tools/call` that goes through rmcp: to a skill, or to one of the router's own tools.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use rmcp::ErrorData;
use rmcp::model::{CallToolResponse, CreateTaskResult, ProgressNotificationParam};
use serde_json::{Value, json};
use skillway_contracts::json::has_long_integer;
use skillway_control::catalog::Mode;
use skillway_control::state::RouterState;
use skillway_pipeline::CallResult;
use skillway_pipeline::outcome::{Answer, Code, Failure, Outcome};
use skillway_proto::v1::Progress;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::long_result::{self, Part};
use super::request::{Cancellable, Context, cancellation_key, internal, read, typed};
use super::{Incoming, keep_alive, links, reply, result_tool, search_mode, tasks};
use crate::doors;

/// Reports that a slow client has not taken yet. Further ones are dropped.
const PROGRESS_BACKLOG: usize = 64;
/// Progress must rise, so a keep-alive adds this much. It is too little to hide a real report.
const KEEP_ALIVE_STEP: f64 = 1e-6;

pub(super) struct ToolCall<'a> {
    shared: &'a Arc<RouterState>,
    cancellable: &'a Cancellable,
    context: &'a Context,
    headers: HeaderMap,
    pub(super) incoming: Incoming,
}

fn complete(outcome: Result<Value, Failure>) -> Value {
    let mut result = outcome.unwrap_or_else(|failure| reply::error(&failure));
    result["resultType"] = "complete".into();
    result
}

fn respond(outcome: Result<Value, Failure>) -> Result<CallToolResponse, ErrorData> {
    typed(complete(outcome)).map(CallToolResponse::Complete)
}

impl<'a> ToolCall<'a> {
    pub(super) fn new(
        shared: &'a Arc<RouterState>,
        cancellable: &'a Cancellable,
        context: &'a Context,
    ) -> Result<Self, ErrorData> {
        let (headers, incoming) = read(context)?;
        Ok(Self { shared, cancellable, context, headers, incoming })
    }

    pub(super) async fn answer(self, name: &str) -> Result<CallToolResponse, ErrorData> {
        let Incoming { caller, filters, arguments, .. } = self.incoming.clone();
        // A skill that has the name keeps it.
        if name == reply::RESULT_TOOL && self.shared.pipeline.skill(name).is_none() {
            return self.answer_result_tool(&arguments).await;
        }
        match filters.mode.and_then(|Mode::Search| search_mode::Request::read(name, &arguments)) {
            None => match self.call(name, arguments).await? {
                Err(failure) if let Some(error) = reply::unknown_tool(&failure) => Err(error),
                outcome => self.respond_to_call(name, outcome).await,
            },
            Some(Ok(search_mode::Request::Call { skill, arguments, resume })) => {
                self.call_for_model(&skill, arguments, resume).await
            }
            Some(Ok(search_mode::Request::Find { query, limit })) => respond(
                search_mode::find(self.shared, caller, filters, &self.headers, query, limit).await,
            ),
            Some(Ok(search_mode::Request::Describe { skill })) => {
                respond(search_mode::describe(self.shared, &caller, &self.headers, &skill))
            }
            Some(Err(failure)) => respond(Err(failure)),
        }
    }

    async fn answer_result_tool(self, arguments: &[u8]) -> Result<CallToolResponse, ErrorData> {
        let pipeline = &self.shared.pipeline;
        let caller = &self.incoming.caller;
        match result_tool::Request::read(arguments) {
            Ok(result_tool::Request::Fetch { call_id, wait, path, offset }) => respond(
                async {
                    let result = pipeline.result(caller, &call_id, wait).await?;
                    self.show_while_following(call_id, result, path, offset).await
                }
                .await,
            ),
            Ok(result_tool::Request::Cancel { call_id }) => respond(self.cancel(call_id).await),
            Ok(result_tool::Request::Resume { token }) => match pipeline
                .call_to_resume(caller, &token)
                .await
            {
                Ok((skill, arguments)) => self.call_for_model(&skill, arguments, Some(token)).await,
                Err(failure) => respond(Err(failure)),
            },
            Err(failure) => respond(Err(failure)),
        }
    }

    async fn cancel(&self, call_id: String) -> Result<Value, Failure> {
        let result = self.shared.pipeline.cancel(&self.incoming.caller, &call_id).await?;
        let note = match &result.outcome {
            Err(failure) if failure.error == Code::CallDenied => None,
            Err(failure) if failure.is_pending() => Some(
                "Note: it has not been stopped, and may still take effect. Do not tell the user that it was cancelled.",
            ),
            _ => Some("Note: it was not cancelled, since it had ended. This is how it ended."),
        };
        let mut shown = complete(self.show_while_following(call_id, result, None, None).await);
        if let Some((note, blocks)) = note.zip(shown["content"].as_array_mut()) {
            blocks.push(reply::text(note));
        }
        Ok(shown)
    }

    /// "Still pending" is no error here, since frameworks end a run after a few of those.
    async fn show_while_following(
        &self,
        call_id: String,
        result: CallResult,
        path: Option<String>,
        offset: Option<usize>,
    ) -> Result<Value, Failure> {
        match self.show_stored(call_id, result, path, offset).await {
            Err(pending) if pending.is_pending() => {
                let mut shown = reply::error(&pending);
                shown["isError"] = false.into();
                Ok(shown)
            }
            shown => shown,
        }
    }

    /// The tool result of a call that was fetched by its id.
    pub(super) async fn result_of_task(&self, call_id: String, result: CallResult) -> Value {
        complete(self.show_stored(call_id, result, None, None).await)
    }

    async fn show_stored(
        &self,
        call_id: String,
        result: CallResult,
        path: Option<String>,
        offset: Option<usize>,
    ) -> Result<Value, Failure> {
        let answer = links::with_followable_links(self.shared, result.outcome?);
        let limit = long_result::limit_of(
            self.shared,
            &self.incoming.caller,
            &self.headers,
            &result.about.skill,
        );
        let is_too_long = limit.is_some_and(|limit| long_result::size_of(&answer) > limit);
        if !is_too_long && path.is_none() && offset.is_none() {
            return Ok(self.whole(answer));
        }
        let limit = limit.unwrap_or(long_result::USUAL_LIMIT);
        Part { call_id: Some(call_id), limit, path, offset: offset.unwrap_or(0) }.of(answer).await
    }

    /// For a skill that the model has named in another tool's arguments.
    async fn call_for_model(
        mut self,
        skill: &str,
        arguments: Bytes,
        resume: Option<String>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(token) = resume {
            // Without it, the flow would start again from the top.
            let Ok(token) = HeaderValue::try_from(token) else {
                return respond(Err(Failure::new(
                    Code::InvalidParameters,
                    "resume_token must be as the error gave it",
                )));
            };
            self.headers.insert("x-skill-resume", token);
        }
        let outcome = self.call(skill, arguments).await?;
        self.respond_to_call(skill, outcome).await
    }

    async fn respond_to_call(
        &self,
        skill: &str,
        outcome: Outcome,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller = &self.incoming.caller;
        let takes_tasks =
            || self.context.client_capabilities().is_some_and(|it| it.supports_tasks());
        match outcome.map(|answer| links::with_followable_links(self.shared, answer)) {
            Ok(answer) => respond(
                match long_result::exceeded_limit(
                    self.shared,
                    caller,
                    &self.headers,
                    skill,
                    &answer,
                ) {
                    Some(limit) => {
                        long_result::cut(self.shared, caller, skill, answer, limit).await
                    }
                    None => Ok(self.whole(answer)),
                },
            ),
            Err(pending) if pending.is_pending() && takes_tasks() => {
                Ok(CallToolResponse::Task(CreateTaskResult::new(tasks::of_pending(&pending))))
            }
            Err(failure) => respond(Err(failure)),
        }
    }

    fn whole(&self, answer: Answer) -> Value {
        let marker = answer.meta.call_id.clone() + "/result";
        let result = answer.result.clone();
        let mut reply = reply::success(answer);
        if reply.get("structuredContent").is_some()
            && serde_json::from_slice(&result).is_ok_and(has_long_integer)
        {
            reply["structuredContent"] = json!({&marker: 0});
            self.incoming.exact_result.get_or_init(|| (marker, result));
        }
        reply
    }

    /// The error means that the client has left.
    async fn call(&self, skill: &str, arguments: Bytes) -> Result<Outcome, ErrorData> {
        let caller = &self.incoming.caller;
        let (sender, mut reports) = mpsc::channel::<Progress>(PROGRESS_BACKLOG);
        let mut call = doors::begin(self.shared, "mcp", skill, &self.headers, caller.clone());
        call.progress = self.context.meta.get_progress_token().is_some().then_some(sender);
        let calling =
            doors::run(self.shared, call, &self.headers, std::future::ready(Ok(arguments)));

        let cancelled = Arc::new(self.context.ct.child_token());
        if let Some(key) = cancellation_key(&self.incoming.sender, &self.headers, &self.context.id)
        {
            let mut calls = self.cancellable.lock();
            if calls.len() == calls.capacity() {
                calls.retain(|_, call| call.strong_count() > 0);
            }
            calls.insert(key, Arc::downgrade(&cancelled));
        }
        let answering = async {
            let mut calling = std::pin::pin!(calling);
            let mut reached = f64::NEG_INFINITY;
            let outcome = loop {
                let report = tokio::select! {
                    biased;
                    outcome = &mut calling => break outcome,
                    report = next_report(&mut reports, reached) => report,
                };
                tokio::select! {
                    biased;
                    () = self.relay(report, &mut reached) => {}
                    outcome = &mut calling => break outcome,
                }
            };
            // Every report is out before the answer.
            while let Ok(report) = reports.try_recv() {
                self.relay(report, &mut reached).await;
            }
            outcome
        };
        cancelled.run_until_cancelled(answering).await.ok_or_else(|| internal("cancelled"))
    }

    async fn relay(&self, Progress { done, total, message }: Progress, reached: &mut f64) {
        // Progress must only rise, though a retry or the next step of a flow starts again.
        if let Some(token) =
            self.context.meta.get_progress_token().filter(|_| done > *reached && done.is_finite())
        {
            let mut report = ProgressNotificationParam::new(token, done);
            *reached = done;
            report.total = Some(total).filter(|total| *total > 0.0);
            report.message = Some(message).filter(|text| !text.is_empty());
            let _ = self.context.peer.notify_progress(report).await;
        }
    }
}

/// The skill's next report, or a keep-alive. Some clients put off their timeout only for progress.
async fn next_report(reports: &mut mpsc::Receiver<Progress>, reached: f64) -> Progress {
    match timeout(keep_alive::EVERY, reports.recv()).await {
        Ok(Some(report)) => report,
        Ok(None) => std::future::pending().await,
        Err(_) => Progress {
            done: (reached + KEEP_ALIVE_STEP).max(0.0),
            total: 0.0,
            message: "still running".into(),
        },
    }
}
