//! What a handler can ask for. Each refuses a bad request in the router's usual form.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use http::request::Parts;
use serde::de::DeserializeOwned;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;

use crate::body;
use crate::refusal::{Refusal, bad_query};
use crate::state::RouterState;

pub type App = axum::extract::State<Arc<RouterState>>;

/// There on every route that is not public.
pub type Who = axum::Extension<Arc<Caller>>;

/// Who sent a request, or why that is not known. Public routes are served either way.
#[derive(Clone)]
pub struct Identity(pub Result<Arc<Caller>, Failure>);

/// The scheme and authority by which the client knows this router.
#[derive(Clone)]
pub struct PublicUrl(pub String);

/// A body of JSON, whatever its content type says. An empty one reads as `{}`.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        Ok(Self(body::json(request.into_body()).await?))
    }
}

/// The URL's query.
pub(crate) struct Parameters<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let Query(parameters) =
            Query::try_from_uri(&request.uri).map_err(|error| bad_query(error.body_text()))?;
        Ok(Self(parameters))
    }
}
