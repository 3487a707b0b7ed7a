//! The router's own HTTP requests. Their addresses may hold secrets, so no error quotes one.

use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Client, RequestBuilder, Url};
use ring::hmac;
use serde::Serialize;

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "a URL must start with http:// or https://".into())
}

/// It follows no redirect, which could take a key or a signed message elsewhere.
pub fn client() -> Result<&'static Client, String> {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let build = || {
        #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| error.to_string())
    };
    CLIENT.get_or_init(build).as_ref().map_err(String::clone)
}

/// The body of a successful reply, cut off a little past `limit`.
pub async fn read(request: RequestBuilder, limit: usize) -> Result<Vec<u8>, String> {
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes =
            std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
        causes.last().map_or_else(|| error.to_string(), ToString::to_string)
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    while body.len() < limit
        && let Some(chunk) = response.chunk().await.map_err(failed)?
    {
        body.extend(chunk);
    }
    Ok(body)
}

/// Posts `message`, signed as Standard Webhooks lays down. Every try of one message has the same `id`.
pub async fn send(
    url: Url,
    secret: Option<&str>,
    id: &str,
    message: &impl Serialize,
) -> Result<(), String> {
    let body = serde_json::to_string(message).map_err(|error| error.to_string())?;
    let time = jiff::Timestamp::now().as_second();
    let mut request =
        client()?.post(url).timeout(TIMEOUT).header("content-type", "application/json");
    if let Some(secret) = secret {
        request = request.header("webhook-signature", signature(secret, id, time, &body));
    }
    read(request.header("webhook-id", id).header("webhook-timestamp", time).body(body), 0)
        .await
        .map(drop)
}

fn signature(secret: &str, id: &str, time: i64, body: &str) -> String {
    let key = secret
        .strip_prefix("whsec_")
        .and_then(|key| STANDARD.decode(key).ok())
        .unwrap_or_else(|| secret.into());
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, &key),
        format!("{id}.{time}.{body}").as_bytes(),
    );
    format!("v1,{}", STANDARD.encode(tag))
}
