//! One listening socket: who a request is from, and which door it is for.

use std::sync::Arc;

use ::http::header::{AUTHORIZATION, CONNECTION, HOST, WWW_AUTHENTICATE};
use ::http::request::Parts;
use ::http::{HeaderValue, Method, Request, Version};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::body::{Body as _, Incoming};
use skillway_control::refusal::Refusal;
use skillway_control::routes::{Access, Identity, PublicUrl, Role, RouteTable, Sandbox};
use skillway_control::state::RouterState;
use skillway_control::{body, routes};
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::guard::{self, Guard};
use crate::Error;
use crate::doors::mcp::PlainCall;
use crate::doors::{grpc, http, mcp};

/// Over all connections.
const MAX_REQUESTS: usize = 32_768;

/// A full router still answers these, or it would be restarted when it is needed most.
pub(super) fn is_health_check(request: &Request<Incoming>) -> bool {
    [Method::GET, Method::HEAD].contains(request.method())
        && ["/healthz", "/readyz", "/metrics"].contains(&request.uri().path())
}

pub(super) struct Port {
    pub(super) shared: Arc<RouterState>,
    pub(super) tls: Option<skillway_tls::Server>,
    is_loopback: bool,
    takes_calls: bool,
    routes: axum::Router,
    elsewhere: Handle,
    grpc: grpc::Utilities,
}

impl Port {
    pub(super) fn new(
        shared: Arc<RouterState>,
        role: Role,
        is_loopback: bool,
        tls: Option<skillway_tls::Server>,
        sandbox: Option<Sandbox>,
    ) -> Result<Arc<Self>, Error> {
        let routes = routes::build(
            door_routes(&shared, role),
            shared.clone(),
            sandbox.filter(|_| is_loopback),
        );
        Ok(Arc::new(Self {
            grpc: grpc::Utilities::new(shared.clone())?,
            takes_calls: role != Role::Admin,
            routes,
            elsewhere: Handle::current(),
            is_loopback,
            tls,
            shared,
        }))
    }

    async fn identify(
        &self,
        request: &Parts,
        certified: &[String],
    ) -> Result<Arc<Caller>, Failure> {
        if self.shared.settings.directory.load().is_open() {
            let is_local = self.is_loopback && !guard::is_forwarded(request);
            return Caller::anonymous(is_local).with_user_from(&request.headers);
        }
        let known = self
            .shared
            .settings
            .directory
            .load_full()
            .identify(&request.headers, certified)
            .await?;
        known
            .ok_or_else(|| {
                Failure::new(
                    Code::Unauthenticated,
                    "this router needs a key, a token or a client certificate",
                )
            })?
            .with_user_from(&request.headers)
    }

    fn public_url(&self, request: &Parts) -> String {
        let configured = self.shared.settings.config.borrow().public_url.clone();
        configured.map(|url| url.trim_end_matches('/').into()).unwrap_or_else(|| {
            let header = || request.headers.get(HOST)?.to_str().ok()?.parse().ok();
            let authority = request.uri.authority().cloned().or_else(header);
            format!(
                "{}://{}",
                if self.tls.is_some() { "https" } else { "http" },
                authority.as_ref().map_or("localhost", |it| it.as_str())
            )
        })
    }

    /// Whether the request may go on, whoever it is from.
    fn admit(&self, request: &Request<Incoming>) -> Result<(), Failure> {
        let directory = self.shared.settings.directory.load();
        Guard {
            is_loopback: self.is_loopback,
            allowed_hosts: directory.allowed_hosts(),
            public_url: directory.public_url(),
        }
        .check(request)?;
        if self.shared.pipeline.work.len() > MAX_REQUESTS && !is_health_check(request) {
            Err(Failure::overloaded(format!("{MAX_REQUESTS} requests are under way")))
        } else {
            Ok(())
        }
    }

    pub(super) async fn handle(
        &self,
        request: Request<Incoming>,
        certified: &[String],
    ) -> Response {
        let _accepted = self.shared.pipeline.work.token();
        let admitted = self.admit(&request);
        let is_grpc = self.takes_calls && grpc::is_for_us(&request);
        let (mut head, body) = request.into_parts();
        mcp::drop_trailing_slash(&mut head.uri);
        let caller = match &admitted {
            Ok(()) => self.identify(&head, certified).await,
            Err(failure) => Err(failure.clone()),
        };
        let path = head.uri.path();
        if is_grpc {
            return match admitted {
                _ if path == grpc::CALL_PATH => {
                    grpc::call(&self.shared, caller, &head.headers, body).await
                }
                _ if grpc::is_about_a_stored_call(path) => {
                    let answering =
                        Box::pin(grpc::fetch_or_cancel(&self.shared, caller, &head, body));
                    answering.await.unwrap_or_else(|failure| grpc::refusal(&failure))
                }
                Ok(()) => Box::pin(self.grpc.handle(Request::from_parts(head, body))).await,
                Err(failure) => grpc::refusal(&failure),
            };
        }
        let url =
            (caller.is_err() || path.starts_with("/.well-known/")).then(|| self.public_url(&head));
        let has_bad_token = caller.is_err() && head.headers.contains_key(AUTHORIZATION);
        let may_linger = head.version < Version::HTTP_2 && !body.is_end_stream();
        // Calls pass by the table of routes, which would cost as much as the rest of the door.
        let is_call = self.takes_calls && head.method == Method::POST;
        let skill = routes::skill_in(path).filter(|_| is_call);
        let (mut response, was_read) = match (skill, caller) {
            (Some(skill), caller) => {
                let is_known = caller.is_ok();
                (http::call(&self.shared, caller, &skill, &head.headers, body).await, is_known)
            }
            (None, Ok(caller))
                if is_call && head.uri.path_and_query().is_some_and(|it| it == "/mcp") =>
            {
                (self.mcp(caller, head, body).await, true)
            }
            (None, caller) => match admitted {
                Ok(()) => (self.route(caller, url.clone(), head, Body::new(body)).await, false),
                Err(failure) => (Refusal::from(failure).into_response(), false),
            },
        };
        // hyper closes a connection whose request was not read, and the client must not count on reusing it.
        if may_linger
            && (response.status() == 413 || (!was_read && response.status().as_u16() >= 400))
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(url) = url.filter(|_| response.status() == 401) {
            let challenge = mcp::challenge(&self.shared, &url, has_bad_token);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }

    async fn mcp(&self, caller: Arc<Caller>, head: Parts, body: Incoming) -> Response {
        let body = match body::read(body, body::MAX_ENVELOPE_BYTES).await {
            Ok(body) => body,
            Err(failure) => return Refusal::from(failure).into_response(),
        };
        let bytes = body.len();
        let read = move || (PlainCall::read(&head.headers, &body), head, body);
        let (plain_call, head, body) = skillway_offload::compute(bytes, read).await;
        match plain_call {
            Some(call) => call.answer(&self.shared, caller, head.headers).await,
            None => self.route(Ok(caller), None, head, body.into()).await,
        }
    }

    /// On the shared runtime, where a long listing holds up no call.
    fn route(
        &self,
        caller: Result<Arc<Caller>, Failure>,
        url: Option<String>,
        mut head: Parts,
        body: Body,
    ) -> impl Future<Output = Response> + use<> {
        head.extensions.insert(Identity(caller));
        head.extensions.insert(PublicUrl(url.unwrap_or_default()));
        let handling =
            self.elsewhere.spawn(self.routes.clone().oneshot(Request::from_parts(head, body)));
        AbortOnDropHandle::new(handling).map(|handled| {
            handled
                // It may have been an MCP call or a release's move, and have taken effect.
                .map_err(|_| {
                    Refusal::from(Failure::outcome_unknown(
                        "the router could not finish the request",
                    ))
                })
                .into_response()
        })
    }
}

#[rustfmt::skip]
fn door_routes(shared: &Arc<RouterState>, role: Role) -> RouteTable {
    const METADATA: &str = "/.well-known/oauth-protected-resource";
    const MCP_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
    let door = mcp::Door::new(shared.clone());
    let same_door = door.clone();
    let mut table = RouteTable::new(role);
    table.list_calls(&grpc::METHODS);
    table.section(Role::Calls, Access::Caller)
        .route(Method::POST, "/mcp", "MCP", move |who, request| door.post(who, request))
        .route(Method::GET, "/mcp", "MCP's stream of changes", move |headers| same_door.get(headers));
    table.section(Role::Everything, Access::Public)
        .route(Method::GET, METADATA, "Where to get a token", mcp::resource_metadata)
        .route(Method::GET, MCP_METADATA, "Where to get a token for MCP", mcp::resource_metadata);
    table
}
