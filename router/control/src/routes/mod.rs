//! Every HTTP route, with who may use it. A route can be added only by giving it a row here.

mod admin;
mod catalog;
mod console;
mod feedback;
mod reviews;
mod status;
mod tools;

use std::sync::Arc;

use admin::{consumers, contracts, rollouts};
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Json, Router};
pub use console::Sandbox;
use console::{calls, fleet, market, releases, sandbox};
use http::{Method, StatusCode};
use serde::Serialize;
use serde_json::json;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};

use crate::refusal::Refusal;
use crate::state::RouterState;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Public,
    /// Any caller. The handler shows and does only what that caller may.
    Caller,
    /// An admin, a caller with the scope `metrics`, or anyone if the router is open.
    Metrics,
    Admin,
}

pub struct RouteTable {
    role: Role,
    router: Router<Arc<RouterState>>,
    rows: Vec<serde_json::Value>,
}

async fn admit(
    State(access): State<Access>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if access != Access::Public {
        let identity = request.extensions_mut().remove::<Identity>();
        let caller: Arc<Caller> =
            identity.ok_or_else(|| Failure::new(Code::Unauthenticated, "no identity"))?.0?;
        let may_scrape =
            || caller.is_anonymous() || caller.scopes.iter().any(|scope| scope == "metrics");
        match access {
            Access::Admin if !caller.admin && caller.is_anonymous() => {
                let failure = Failure::new(
                    Code::PermissionDenied,
                    "with no callers configured, admin routes are served on loopback only",
                );
                return Err(failure.hint("Configure an admin caller, or start the router with --admin-listen 127.0.0.1:7401.").into());
            }
            Access::Admin if !caller.admin => return Err(caller.denied("use admin routes").into()),
            Access::Metrics if !caller.admin && !may_scrape() => {
                return Err(caller.denied("read metrics without the scope metrics").into());
            }
            _ => request.extensions_mut().insert(caller),
        };
    }
    Ok(next.run(request).await)
}

impl RouteTable {
    pub fn new(role: Role) -> Self {
        Self { role, router: Router::new(), rows: Vec::new() }
    }

    pub fn list(&mut self, method: &Method, path: &str, access: Access) {
        self.rows.push(json!({"method": method.as_str(), "path": path, "access": access}));
    }

    /// `port` is the one that serves it when there are two.
    pub fn add<T: 'static>(
        &mut self,
        port: Role,
        access: Access,
        method: Method,
        path: &str,
        handler: impl Handler<T, Arc<RouterState>>,
    ) {
        self.list(&method, path, access);
        if let Ok(filter) = MethodFilter::try_from(method)
            && [self.role, Role::Everything]
                .iter()
                .any(|role| *role == port || self.role == Role::Everything)
        {
            self.router = std::mem::take(&mut self.router)
                .route(path, on(filter, handler).route_layer(from_fn_with_state(access, admit)));
        }
    }
}

#[rustfmt::skip]
pub fn build(mut table: RouteTable, shared: Arc<RouterState>, sandbox: Option<Sandbox>) -> Router {
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    use Access::{Admin, Caller, Metrics, Public};
let both = Role::Everything;
let private = Role::Admin;
let role = table.role;

    table.add(both, Public, GET, "/healthz", async || "ok\n");
    table.add(both, Public, GET, "/readyz", status::ready);
    table.add(both, Caller, GET, "/v1/tools", tools::tools);
    table.add(both, Caller, GET, "/v1/search", tools::search);
    table.add(both, Caller, GET, "/v1/skills", catalog::list);
    table.add(both, Caller, GET, "/v1/skills/{id}", catalog::show);
    table.add(both, Caller, POST, "/v1/feedback", feedback::take);
    table.add(both, Caller, GET, "/v1/reviews", reviews::list);
    table.add(both, Caller, POST, "/v1/reviews/{id}", reviews::answer);

    table.add(private, Metrics, GET, "/metrics", status::metrics);
    table.add(private, Admin, GET, "/v1/admin/status", status::report);
    table.add(private, Admin, GET, "/v1/admin/rollouts/{id}", rollouts::show);
    table.add(private, Admin, POST, "/v1/admin/rollouts/{id}/{action}", rollouts::change);
    table.add(private, Admin, GET, "/v1/admin/history/{id}", rollouts::history);
    table.add(private, Admin, POST, "/v1/admin/overrides/{id}", rollouts::set_overrides);
    table.add(private, Admin, POST, "/v1/admin/contracts", contracts::publish);
    table.add(private, Admin, POST, "/v1/admin/contracts/{id}/{version}", contracts::mark);
    table.add(private, Admin, GET, "/v1/admin/consumers", consumers::list);
    table.add(private, Admin, POST, "/v1/admin/consumers/{name}", consumers::register);
    table.add(private, Admin, Method::DELETE, "/v1/admin/consumers/{name}", consumers::remove);

    table.add(private, Public, GET, "/", console::asset);
    table.add(private, Public, GET, "/console/{*file}", console::asset);
    table.add(private, Caller, GET, "/v1/me", console::me);
    table.add(private, Caller, GET, "/v1/fleet", fleet::list);
    table.add(private, Caller, GET, "/v1/calls", calls::list);
    table.add(private, Caller, GET, "/v1/failures", calls::failures);
    table.add(private, Caller, GET, "/v1/releases", releases::list);
    table.add(private, Caller, GET, "/v1/releases/{id}", releases::show);
    table.add(private, Caller, GET, "/v1/market/skills", market::list);
    table.add(private, Caller, GET, "/v1/market/skills/{id}", market::show);
    table.add(private, Caller, POST, "/v1/market/skills/{id}/{action}", market::act);
    table.add(private, Caller, POST, "/v1/market/submissions", market::submit);
    table.add(private, Caller, GET, "/v1/market/authors", market::authors);
    table.add(private, Caller, POST, "/v1/sandbox/{action}", sandbox::run);

    let rows = Arc::new(std::sync::OnceLock::<serde_json::Value>::new());
    let listed = rows.clone();
    table.add(private, Admin, GET, "/v1/admin/routes", async move || Json(json!({"routes": listed.get()})));
    rows.get_or_init(|| table.rows.into());

    let hint = "Calls are POST /v1/skills/{id}/call. If the router has --admin-listen, admin routes are there.";
    let wrong_method = async || Refusal::Other {
        status: StatusCode::METHOD_NOT_ALLOWED,
        error: "method_not_allowed",
        detail: "this route takes another method".into(),
        hint: "Use POST to act and GET to read.",
    };
    let lost = async move |uri: http::Uri| match skill_in(uri.path()) {
        Some(_) if role != Role::Admin => wrong_method().await,
        _ => Refusal::not_found("there is no such route", hint),
    };
    let router = table.router.fallback(lost).method_not_allowed_fallback(wrong_method);
    router.layer(Extension(sandbox)).with_state(shared)
}

/// The skill that `/v1/skills/{id}/call` names. One that is not UTF-8 is simply a name that no skill has.
pub fn skill_in(path: &str) -> Option<std::borrow::Cow<'_, str>> {
    let name = path
        .strip_prefix("/v1/skills/")?
        .strip_suffix("/call")
        .filter(|name| !name.is_empty() && !name.contains('/'))?;
    Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Everything,
    Calls,
    Admin,
}

/// Who sent a request, or why that is not known. Public routes are served either way.
#[derive(Clone)]
pub struct Identity(pub Result<Arc<Caller>, Failure>);

/// The scheme and authority by which the client knows this router.
#[derive(Clone)]
pub struct PublicUrl(pub String);

pub type App = axum::extract::State<Arc<RouterState>>;

/// There on every route that is not public.
pub type Who = axum::Extension<Arc<Caller>>;
