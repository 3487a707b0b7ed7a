//! The table of routes. A route is served only through a row here, which says who may use it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Json, Router};
use http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::access::{Access, Role, admit};
use super::openapi::{self, Describe, Signature};
use crate::state::RouterState;

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Route")]
pub(super) struct Row {
    method: String,
    path: &'static str,
    access: Access,
    #[serde(skip)]
    summary: &'static str,
    /// `None` for a route that is not plain HTTP.
    #[serde(skip)]
    describe: Option<Describe>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct RouteList {
    routes: Arc<[Row]>,
}

pub struct RouteTable {
    pub(super) role: Role,
    router: Router<Arc<RouterState>>,
    rows: Vec<Row>,
}

/// Routes that share a port and an access.
pub struct Section<'a> {
    table: &'a mut RouteTable,
    port: Role,
    access: Access,
}

impl RouteTable {
    pub fn new(role: Role) -> Self {
        Self { role, router: Router::new(), rows: Vec::new() }
    }

    /// `port` is the one that serves them when there are two.
    pub fn section(&mut self, port: Role, access: Access) -> Section<'_> {
        Section { table: self, port, access }
    }

    /// Lists the routes that the listener answers without this table. Each of gRPC's comes with its summary.
    pub fn list_calls(&mut self, grpc: &[(&'static str, &'static str)]) {
        let http: (_, _, Option<Describe>) =
            ("/v1/skills/{id}/call", "Call a skill", Some(openapi::describe_call));
        for (path, summary, describe) in
            [http].into_iter().chain(grpc.iter().map(|&(path, summary)| (path, summary, None)))
        {
            let method = Method::POST.to_string();
            self.rows.push(Row { method, path, access: Access::Caller, summary, describe });
        }
    }

    pub(super) fn into_router(self) -> Router<Arc<RouterState>> {
        self.router.layer(Extension(RouteList { routes: self.rows.into() }))
    }
}

impl Section<'_> {
    pub fn route<H, T: 'static, S>(
        self,
        method: Method,
        path: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, Arc<RouterState>> + Signature<S>,
    {
        let Self { table, port, access } = self;
        table.rows.push(Row {
            method: method.to_string(),
            path,
            access,
            summary,
            describe: Some(H::describe),
        });
        if let Ok(filter) = MethodFilter::try_from(method)
            && table.role.serves(port)
        {
            let guarded = on(filter, handler).route_layer(from_fn_with_state(access, admit));
            table.router = std::mem::take(&mut table.router).route(path, guarded);
        }
        Self { table, port, access }
    }
}

pub(super) async fn list(Extension(list): Extension<RouteList>) -> Json<RouteList> {
    Json(list)
}

pub(super) async fn document(Extension(list): Extension<RouteList>) -> Json<Value> {
    let mut document = openapi::Document::default();
    for Row { method, path, access, summary, describe } in list.routes.iter() {
        if let Some(describe) = describe {
            document.add(method, path, *access, summary, *describe);
        }
    }
    Json(document.finish())
}
