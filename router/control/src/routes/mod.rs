//! Every HTTP route but the doors' own, with who may use it.

mod access;
mod admin;
mod approvals;
mod calls;
mod catalog;
mod console;
mod extract;
mod feedback;
mod openapi;
mod results;
mod reviews;
mod status;
mod table;
mod tools;

use std::borrow::Cow;
use std::sync::Arc;

pub use access::{Access, Role};
use admin::{consumers, contracts, deployments, disabled, rollouts, store};
use axum::{Extension, Router};
pub use console::Sandbox;
use console::{fleet, market, releases, sandbox};
pub use extract::{App, Identity, PublicUrl, Who};
use http::{Method, StatusCode, Uri};
pub use table::RouteTable;

use crate::refusal::Refusal;
use crate::state::RouterState;

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const DELETE: Method = Method::DELETE;

#[rustfmt::skip]
fn add_agent_routes(table: &mut RouteTable) {
    table.section(Role::Everything, Access::Public)
        .route(GET, "/healthz", "Whether the router runs", status::alive)
        .route(GET, "/readyz", "Whether it takes calls", status::ready);
    table.section(Role::Everything, Access::Caller)
        .route(GET, "/v1/openapi.json", "This document", table::document)
        .route(GET, "/v1/tools", "Skills in a model provider's form", tools::tools)
        .route(GET, "/v1/search", "Find skills by words", tools::search)
        .route(GET, "/v1/skills", "List skills", catalog::list)
        .route(GET, "/v1/skills/{id}", "A skill's contracts and instances", catalog::show)
        .route(GET, "/v1/calls", "Find calls", calls::list)
        .route(GET, "/v1/calls/{id}/result", "What a pending call has answered", results::fetch)
        .route(DELETE, "/v1/calls/{id}", "Withdraw or cancel a pending call", results::cancel)
        .route(GET, "/v1/approvals", "Calls that wait for your approval", approvals::list)
        .route(POST, "/v1/approvals/{id}", "Approve or deny a call", approvals::answer)
        .route(POST, "/v1/feedback", "Say how a call or a session went", feedback::take)
        .route(GET, "/v1/reviews", "Releases that you are asked about", reviews::list)
        .route(POST, "/v1/reviews/{id}", "Answer about a release", reviews::answer)
        .route(POST, "/v1/deployments/{name}/review", "Answer about a build", reviews::answer_for_deployment);
}

#[rustfmt::skip]
fn add_admin_routes(table: &mut RouteTable) {
    table.section(Role::Admin, Access::Metrics)
        .route(GET, "/metrics", "Metrics for Prometheus", status::metrics);
    table.section(Role::Admin, Access::Admin)
        .route(GET, "/v1/admin/status", "What is unwell, and why", status::report)
        .route(GET, "/v1/admin/routes", "Every route, and who may use it", table::list)
        .route(GET, "/v1/admin/rollouts/{id}", "How a rollout stands", rollouts::show)
        .route(POST, "/v1/admin/rollouts/{id}/{action}", "Move a rollout", rollouts::change)
        .route(GET, "/v1/admin/history/{id}", "Who did what to a release", rollouts::history)
        .route(GET, "/v1/admin/deployments/{name}", "How a deployment's rollout stands", deployments::show)
        .route(POST, "/v1/admin/deployments/{name}/{action}", "Move it", deployments::change)
        .route(GET, "/v1/admin/deployments/{name}/history", "Who did what to it", deployments::history)
        .route(POST, "/v1/admin/overrides/{id}", "Set overrides", rollouts::set_overrides)
        .route(POST, "/v1/admin/contracts", "Publish a contract", contracts::publish)
        .route(POST, "/v1/admin/contracts/{id}/{version}", "Deprecate or retire", contracts::mark)
        .route(POST, "/v1/admin/store/switch", "Make this router's store the fleet's", store::switch)
        .route(GET, "/v1/admin/disabled", "The off switches", disabled::list)
        .route(POST, "/v1/admin/disabled", "Disable skills", disabled::disable)
        .route(DELETE, "/v1/admin/disabled/{pattern}", "Enable them again", disabled::enable)
        .route(GET, "/v1/admin/consumers", "List consumers", consumers::list)
        .route(POST, "/v1/admin/consumers/{name}", "Register a consumer", consumers::register)
        .route(DELETE, "/v1/admin/consumers/{name}", "Remove a consumer", consumers::remove);
}

#[rustfmt::skip]
fn add_console_routes(table: &mut RouteTable) {
    table.section(Role::Admin, Access::Public)
        .route(GET, "/", "The console", console::asset)
        .route(GET, "/console/{*file}", "The console's files", console::asset);
    table.section(Role::Admin, Access::Caller)
        .route(GET, "/v1/me", "Who you are", console::me)
        .route(GET, "/v1/fleet", "Every skill's health and traffic", fleet::list)
        .route(GET, "/v1/failures", "What recent failures have in common", calls::failures)
        .route(GET, "/v1/releases", "What is being released", releases::list)
        .route(GET, "/v1/releases/{id}", "One skill's releases", releases::show)
        .route(GET, "/v1/deployments", "Deployments and their builds", console::deployments::list)
        .route(GET, "/v1/deployments/{name}", "One deployment's releases", console::deployments::show)
        .route(GET, "/v1/market/skills", "Browse the marketplace", market::list)
        .route(GET, "/v1/market/skills/{id}", "One listing", market::show)
        .route(POST, "/v1/market/skills/{id}/{action}", "Rate, review, withdraw or report", market::act)
        .route(POST, "/v1/market/submissions", "Submit a skill", market::submit)
        .route(GET, "/v1/market/authors", "Authors and their points", market::authors)
        .route(POST, "/v1/sandbox/{action}", "Run an upload, under skillway dev", sandbox::run);
}

/// `table` has the doors' routes already.
pub fn build(mut table: RouteTable, shared: Arc<RouterState>, sandbox: Option<Sandbox>) -> Router {
    add_agent_routes(&mut table);
    add_admin_routes(&mut table);
    add_console_routes(&mut table);
    let role = table.role;
    table
        .into_router()
        .fallback(async move |uri: Uri| no_route(role, &uri))
        .method_not_allowed_fallback(async || wrong_method())
        .layer(Extension(sandbox))
        .with_state(shared)
}

fn wrong_method() -> Refusal {
    Refusal::Other {
        status: StatusCode::METHOD_NOT_ALLOWED,
        error: "method_not_allowed",
        detail: "this route takes another method".into(),
        hint: "Use POST to act and GET to read.",
    }
}

fn no_route(role: Role, uri: &Uri) -> Refusal {
    if role != Role::Admin && skill_in(uri.path()).is_some() {
        return wrong_method();
    }
    let hint = "Calls are POST /v1/skills/{id}/call. If the router has --admin-listen, admin routes are there.";
    Refusal::not_found("there is no such route", hint)
}

/// The skill that `/v1/skills/{id}/call` names. One that is not UTF-8 is simply a name that no skill has.
pub fn skill_in(path: &str) -> Option<Cow<'_, str>> {
    let name = path
        .strip_prefix("/v1/skills/")?
        .strip_suffix("/call")
        .filter(|name| !name.is_empty() && !name.contains('/'))?;
    Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy())
}
