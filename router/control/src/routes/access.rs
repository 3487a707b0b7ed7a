//! Who may use a route, and on which port it is served.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};

use super::extract::Identity;
use crate::refusal::Refusal;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Public,
    /// Any caller. The handler shows and does only what that caller may.
    Caller,
    /// An admin, a caller with the scope `metrics`, or anyone if the router is open.
    Metrics,
    Admin,
}

/// What a port serves. There are two if the router has `--admin-listen`.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Everything,
    Calls,
    Admin,
}

impl Role {
    pub(super) fn serves(self, routes_for: Self) -> bool {
        self == routes_for || self == Self::Everything || routes_for == Self::Everything
    }
}

pub(super) async fn admit(
    State(access): State<Access>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if access != Access::Public {
        let identity = request.extensions_mut().remove::<Identity>();
        let caller: Arc<Caller> =
            identity.ok_or_else(|| Failure::new(Code::Unauthenticated, "no identity"))?.0?;
        check(access, &caller)?;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

fn check(access: Access, caller: &Caller) -> Result<(), Failure> {
    let may_scrape =
        || caller.is_anonymous() || caller.scopes.iter().any(|scope| scope == "metrics");
    match access {
        _ if caller.admin => Ok(()),
        Access::Admin if caller.is_anonymous() => {
            let detail = "with no callers configured, admin routes are served on loopback only";
            let hint = "Configure an admin caller, or start the router with --admin-listen 127.0.0.1:7401.";
            Err(Failure::new(Code::PermissionDenied, detail).hint(hint))
        }
        Access::Admin => Err(caller.denied("use admin routes")),
        Access::Metrics if !may_scrape() => {
            Err(caller.denied("read metrics without the scope metrics"))
        }
        _ => Ok(()),
    }
}
