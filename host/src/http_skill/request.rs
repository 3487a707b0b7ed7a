//! Puts the arguments that the URL did not take into the query, headers and body.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Method, Place, Placement};
use url::Url;

use super::body;
use super::reserved::ReservedNames;
use super::values::{self, Pair};
use crate::environment::encode;

fn method_of(endpoint: &Endpoint) -> http::Method {
    match endpoint.method {
        Method::Post => http::Method::POST,
        Method::Put => http::Method::PUT,
        Method::Patch => http::Method::PATCH,
        Method::Delete => http::Method::DELETE,
        _ => http::Method::GET,
    }
}

/// The arguments, sorted into the parts of a request.
#[derive(Default)]
struct RequestParts<'a> {
    query: Vec<Pair>,
    cookies: Vec<Pair>,
    headers: HeaderMap,
    /// With the placement of the argument that is the whole of it, if one is.
    body: Option<(Box<RawValue>, Option<&'a Placement>)>,
}

impl<'a> RequestParts<'a> {
    fn new(endpoint: &'a Endpoint, arguments: Members) -> Result<Self, String> {
        let has_whole_body = endpoint.arguments.values().any(|it| it.place == Place::Body);
        let has_no_body =
            endpoint.no_body || matches!(endpoint.method, Method::Get | Method::Delete);
        let takes_fields = !has_whole_body && !has_no_body;
        let mut parts = Self::default();
        let mut fields = Members::new();
        let mut unplaced = arguments;
        for (argument, placement) in &endpoint.arguments {
            let name = placement.name.as_ref().unwrap_or(argument);
            let Some(value) = unplaced.get(argument).copied() else { continue };
            match placement.place {
                Place::Field if name == argument && takes_fields => continue,
                Place::Field => {
                    fields.insert(name.clone(), value);
                }
                Place::Body => parts.body = Some((value.to_owned(), Some(placement))),
                Place::Header => parts.add_header(argument, value, placement)?,
                Place::Cookie => parts.cookies.extend(values::pairs(name, value, Some(placement))),
                _ => parts.query.extend(values::pairs(name, value, Some(placement))),
            }
            unplaced.shift_remove(argument);
        }
        if takes_fields {
            fields.extend(unplaced);
        } else {
            parts
                .query
                .extend(unplaced.iter().flat_map(|(name, value)| values::pairs(name, value, None)));
        }
        if takes_fields || (!has_whole_body && !fields.is_empty()) {
            parts.body = Some((to_raw_value(&fields).map_err(|error| error.to_string())?, None));
        }
        Ok(parts)
    }

    fn add_header(
        &mut self,
        argument: &str,
        value: &RawValue,
        placement: &Placement,
    ) -> Result<(), String> {
        let name = placement.name.as_deref().unwrap_or(argument);
        // With no separator of its own, an object is JSON text.
        let usual =
            Some(",").filter(|_| !value.get().starts_with('{') || placement.style.is_some());
        for text in values::texts(value, placement.style, placement.separator.as_deref().or(usual))
        {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(text).ok());
            let (name, value) =
                header.ok_or_else(|| format!("{argument} must be one line of text"))?;
            self.headers.append(name, value);
        }
        Ok(())
    }
}

/// The error is about the arguments. The `fixed` headers win over them.
pub(super) async fn build(
    client: &Client,
    endpoint: &Endpoint,
    mut url: Url,
    fixed: &HeaderMap,
    reserved: &ReservedNames,
    arguments: Members<'_>,
) -> Result<RequestBuilder, String> {
    let RequestParts { query, cookies, mut headers, body } =
        RequestParts::new(endpoint, arguments.clone())?;
    reserved.check_query(&url, &query)?;
    reserved.check_spread(endpoint, &arguments)?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    headers.extend(fixed.clone());
    if !cookies.is_empty() {
        let own = headers.get(COOKIE).map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        let added =
            cookies.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let all = Vec::from_iter(own.into_iter().chain(added)).join("; ");
        headers.insert(COOKIE, all.try_into().map_err(|_| "a cookie must be one line of text")?);
    }

    let request = client.request(method_of(endpoint), url);
    let Some((value, placement)) = body else {
        if !matches!(endpoint.method, Method::Get | Method::Delete) {
            // Some servers answer 411 without it.
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        return Ok(request.headers(headers));
    };
    let body::Body { media_type, bytes } = body::encode(endpoint, &value, placement).await?;
    // Only this one names the boundary.
    if endpoint.multipart || !headers.contains_key(CONTENT_TYPE) {
        headers.insert(
            CONTENT_TYPE,
            media_type.try_into().map_err(|_| "media_type must be one line of text")?,
        );
    }
    Ok(request.headers(headers).body(bytes))
}
