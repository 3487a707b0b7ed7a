//! Puts the arguments that the URL did not take into the query, headers and body.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use reqwest::{Client, RequestBuilder};
use serde_json::value::RawValue;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Method, Place, Placement};
use url::Url;

use super::template::plain;

pub(super) struct Layout {
    method: http::Method,
    placements: IndexMap<String, Placement>,
    is_form: bool,
}

/// An array gives one text for each item, unless a separator joins them. A null gives none.
fn texts(value: &RawValue, separator: Option<&str>) -> Vec<String> {
    let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
    let texts: Vec<String> = items.into_iter().filter_map(plain).collect();
    match separator {
        Some(separator) if !texts.is_empty() => vec![texts.join(separator)],
        _ => texts,
    }
}

fn pairs<'a>(members: &'a Members) -> impl Iterator<Item = (&'a str, String)> {
    members.iter().flat_map(|(name, value)| {
        texts(value, None).into_iter().map(move |text| (name.as_str(), text))
    })
}

impl Layout {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let method = match endpoint.method {
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
            Method::Delete => http::Method::DELETE,
            _ => http::Method::GET,
        };
        Self { method, placements: endpoint.arguments.clone(), is_form: endpoint.form }
    }

    pub(super) fn request(
        &self,
        client: &Client,
        mut url: Url,
        mut arguments: Members,
    ) -> Result<RequestBuilder, String> {
        let (mut query, mut headers, mut body) = (Vec::new(), HeaderMap::new(), None);
        for (argument, placement) in &self.placements {
            let Some(value) = arguments.shift_remove(argument) else { continue };
            let (name, separator) =
                (placement.name.as_ref().unwrap_or(argument), placement.separator.as_deref());
            match placement.place {
                Place::Body => body = Some(value.get().to_owned()),
                Place::Header => {
                    for text in texts(value, separator.or(Some(","))) {
                        let header =
                            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(text).ok());
                        headers.extend(Some(
                            header.ok_or_else(|| format!("{argument} must be one line of text"))?,
                        ));
                    }
                }
                _ => query
                    .extend(texts(value, separator).into_iter().map(|text| (name.as_str(), text))),
            }
        }
        let has_body_argument =
            self.placements.values().any(|placement| placement.place == Place::Body);
        if has_body_argument || matches!(self.method, http::Method::GET | http::Method::DELETE) {
            query.extend(pairs(&arguments));
        } else {
            body = Some(serde_json::to_string(&arguments).map_err(|error| error.to_string())?);
        }
        // A repeated name could override what the contract has fixed, such as an account or a key.
        if let Some((fixed, _)) =
            url.query_pairs().find(|(fixed, _)| query.iter().any(|(name, _)| name == fixed))
        {
            return Err(format!("{fixed} is fixed by the skill; leave it out"));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let request = client.request(self.method.clone(), url).headers(headers);
        Ok(match body {
            None => request,
            Some(json) if self.is_form => {
                let fields: Members =
                    serde_json::from_str(&json).map_err(|_| "the body must be an object")?;
                let form = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(pairs(&fields))
                    .finish();
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            Some(json) => request.header(CONTENT_TYPE, "application/json").body(json),
        })
    }
}
