//! Puts the arguments that the URL did not take into the query, headers and body.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Method, Place, Placement, Style};
use url::Url;

use super::body;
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
struct Sorted<'a> {
    query: Vec<Pair>,
    cookies: Vec<Pair>,
    headers: HeaderMap,
    /// With the placement of the argument that is the whole of it, if one is.
    body: Option<(Box<RawValue>, Option<&'a Placement>)>,
}

impl<'a> Sorted<'a> {
    fn new(endpoint: &'a Endpoint, arguments: Members) -> Result<Self, String> {
        let has_whole_body = endpoint.arguments.values().any(|it| it.place == Place::Body);
        let takes_fields =
            !has_whole_body && !matches!(endpoint.method, Method::Get | Method::Delete);
        let mut sorted = Self::default();
        let mut fields = Members::new();
        let mut unplaced = arguments;
        for (argument, placement) in &endpoint.arguments {
            let name = placement.name.as_ref().unwrap_or(argument);
            let Some(value) = unplaced.get(argument).copied() else { continue };
            match placement.place {
                Place::Field if name == argument && takes_fields => continue,
                Place::Field => drop(fields.insert(name.clone(), value)),
                Place::Body => sorted.body = Some((value.to_owned(), Some(placement))),
                Place::Header => sorted.add_header(argument, value, placement)?,
                Place::Cookie => sorted.cookies.extend(values::pairs(name, value, Some(placement))),
                _ => sorted.query.extend(values::pairs(name, value, Some(placement))),
            }
            unplaced.shift_remove(argument);
        }
        if takes_fields {
            fields.extend(unplaced);
        } else {
            sorted
                .query
                .extend(unplaced.iter().flat_map(|(name, value)| values::pairs(name, value, None)));
        }
        if takes_fields || (!has_whole_body && !fields.is_empty()) {
            sorted.body = Some((to_raw_value(&fields).map_err(|error| error.to_string())?, None));
        }
        Ok(sorted)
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
            self.headers.extend(Some(
                header.ok_or_else(|| format!("{argument} must be one line of text"))?,
            ));
        }
        Ok(())
    }
}

/// A repeated name could override what the contract has fixed, such as an account or a key.
fn check_overrides_nothing(
    endpoint: &Endpoint,
    url: &Url,
    arguments: &Members,
    query: &[Pair],
) -> Result<(), String> {
    if let Some((fixed, _)) =
        url.query_pairs().find(|(fixed, _)| query.iter().any(|(name, _)| name == fixed))
    {
        return Err(format!("{fixed} is fixed by the skill; leave it out"));
    }
    // A caller chooses the keys of an object that is spread, and another argument may be a hidden one.
    let name_of = |argument: &'_ String| {
        endpoint
            .arguments
            .get(argument)
            .and_then(|it| it.name.clone())
            .unwrap_or_else(|| argument.clone())
    };
    let spread =
        endpoint.arguments.iter().filter(|(_, placement)| placement.style == Some(Style::Spread));
    for (argument, _) in spread {
        let members: Members = arguments
            .get(argument)
            .and_then(|it| serde_json::from_str(it.get()).ok())
            .unwrap_or_default();
        let mut others = arguments.keys().filter(|other| *other != argument).map(name_of);
        if let Some(other) = others.find(|other| members.contains_key(other)) {
            return Err(format!(
                "{argument} must not have the key {other}, which is an argument of its own"
            ));
        }
    }
    Ok(())
}

/// The error is about the arguments. The `fixed` headers win over them.
pub(super) async fn build(
    client: &Client,
    endpoint: &Endpoint,
    mut url: Url,
    fixed: &HeaderMap,
    arguments: Members<'_>,
) -> Result<RequestBuilder, String> {
    let Sorted { query, cookies, mut headers, body } = Sorted::new(endpoint, arguments.clone())?;
    check_overrides_nothing(endpoint, &url, &arguments, &query)?;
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
