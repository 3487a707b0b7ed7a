//! A client for a Skillway router, over HTTP. It never sends a call twice: retries are the router's job.
//!
//! ```no_run
//! # async fn example() -> Result<(), skillway_client::Error> {
//! let client = skillway_client::Client::new("http://127.0.0.1:7400")?;
//! let reply = client.call("weather.get", r#"{"city": "Oslo"}"#).version("v2").send().await?;
//! println!("{}", reply.text());
//! # Ok(()) }
//! ```

mod call;
mod mcp;

use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use url::Url;

pub use call::{Call, Reply};
pub use mcp::Mcp;

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);

/// Why there is no answer. A call that the router answered with an error is still a [`Reply`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address or an option cannot be sent.
    #[error("{0}")]
    Invalid(String),
    /// Nothing was sent.
    #[error("cannot reach a router at {address}: {cause}")]
    Unreachable {
        /// Its host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The request may have been acted on, but no router's answer came.
    #[error("no proper answer from {address}: {cause}")]
    NoAnswer {
        /// Its host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The router turned down a request for a report or a rollout.
    #[error("{}", [.detail.as_str(), .hint].join(". ").trim_end_matches(". "))]
    Refused {
        /// The router's error code.
        error: String,
        /// What is wrong.
        detail: String,
        /// What to do about it.
        hint: String,
    },
}

/// A connection pool to one router. Clones share it.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    user: Option<HeaderValue>,
}

impl Client {
    /// `url` may be a bare `HOST:PORT`.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_tls(url, None, None)
    }

    /// Trusts only `ca`, if given, and presents `identity`: a certificate chain and its key. Both are PEM.
    pub fn with_tls(url: &str, ca: Option<&[u8]>, identity: Option<&[u8]>) -> Result<Self, Error> {
        let base =
            Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") });
        let base = base.ok().filter(|base| matches!(base.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::Invalid("the router's address must look like http://HOST:PORT".into())
        })?;
        #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(5))
            .retry(reqwest::retry::never());
        if base.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        if let Some(ca) = ca {
            let roots =
                reqwest::Certificate::from_pem_bundle(ca).ok().filter(|all| !all.is_empty());
            http = http.tls_certs_only(
                roots.ok_or_else(|| Error::Invalid("the CA holds no PEM certificate".into()))?,
            );
        }
        if let Some(identity) = identity {
            http = http.identity(
                reqwest::Identity::from_pem(identity)
                    .map_err(|_| Error::Invalid("the certificate or its key is not PEM".into()))?,
            );
        }
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        let http = http
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { http, base, token: None, user: None })
    }

    /// Presents `token` with every request.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Acts for `user` in every request. Clones share their connections, so make one for each user.
    pub fn for_user(self, user: &str) -> Result<Self, Error> {
        // HTTP would drop outer spaces, and so name someone else.
        let name = HeaderValue::from_bytes(user.as_bytes()).ok().filter(|_| user.trim() == user);
        let invalid =
            || Error::Invalid("a user's name must be one line, with no space at either end".into());
        Ok(Self { user: Some(name.ok_or_else(invalid)?), ..self })
    }

    /// Prepares a call to a skill, named by id or alias. `arguments` are JSON, and are sent as they are.
    pub fn call(&self, skill: &str, arguments: impl Into<Vec<u8>>) -> Call<'_> {
        let request = self.request(Method::POST, &["v1", "skills", skill, "call"]);
        Call::new(self, request.header("content-type", "application/json").body(arguments.into()))
    }

    /// `GET /v1/skills`.
    pub async fn skills(&self) -> Result<Value, Error> {
        self.report(self.request(Method::GET, &["v1", "skills"])).await
    }

    /// `GET /v1/skills/{id}`: contracts, instances, health and breakers.
    pub async fn skill(&self, skill: &str) -> Result<Value, Error> {
        self.report(self.request(Method::GET, &["v1", "skills", skill])).await
    }

    /// `GET /v1/search`: up to `limit` skills that fit `words`, best first.
    pub async fn search(&self, words: &str, limit: usize) -> Result<Value, Error> {
        self.get(&["v1", "search"], &[("q", words), ("limit", &limit.to_string())]).await
    }

    /// Reads any route, such as `["v1", "admin", "history", id]`.
    pub async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value, Error> {
        let mut url = self.url(path);
        url.query_pairs_mut().extend_pairs(query);
        self.report(self.request_to(Method::GET, url)).await
    }

    /// Like [`Client::get`], as the text that came, in which integers past 64 bits are not rounded.
    #[doc(hidden)]
    pub async fn get_text(&self, path: &[&str], query: &[(&str, &str)]) -> Result<String, Error> {
        let mut url = self.url(path);
        url.query_pairs_mut().extend_pairs(query);
        Ok(self.report_with_text(self.request_to(Method::GET, url)).await?.1)
    }

    /// Posts to any route but a call's.
    pub async fn post(&self, path: &[&str], body: &Value) -> Result<Value, Error> {
        self.report(self.request(Method::POST, path).body(body.to_string())).await
    }

    /// Deletes what any route names.
    pub async fn delete(&self, path: &[&str]) -> Result<Value, Error> {
        self.report(self.request(Method::DELETE, path)).await
    }

    /// `GET /v1/admin/status`: what is unwell, and why.
    pub async fn status(&self) -> Result<Value, Error> {
        self.report(self.request(Method::GET, &["v1", "admin", "status"])).await
    }

    /// Disables the skills that `pattern` matches, on every router. Callers are told `message`.
    pub async fn disable(
        &self,
        pattern: &str,
        reason: &str,
        message: Option<&str>,
    ) -> Result<Value, Error> {
        let body = serde_json::json!({"pattern": pattern, "reason": reason, "message": message});
        self.post(&["v1", "admin", "disabled"], &body).await
    }

    /// Lifts the off switch that has this pattern.
    pub async fn enable(&self, pattern: &str) -> Result<Value, Error> {
        self.delete(&["v1", "admin", "disabled", pattern]).await
    }

    /// How a skill's rollout stands.
    pub async fn rollout(&self, skill: &str) -> Result<Value, Error> {
        self.report(self.request(Method::GET, &["v1", "admin", "rollouts", skill])).await
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.request_to(method, self.url(segments))
    }

    fn request_to(&self, method: Method, url: Url) -> RequestBuilder {
        let mut request = self.http.request(method, url);
        if let Some(user) = &self.user {
            request = request.header("x-skill-user", user);
        }
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    async fn report(&self, request: RequestBuilder) -> Result<Value, Error> {
        Ok(self.report_with_text(request).await?.0)
    }

    async fn report_with_text(&self, request: RequestBuilder) -> Result<(Value, String), Error> {
        let (status, as_sent, body) = self.send(request.timeout(REPORT_TIMEOUT)).await?;
        let text = |key: &str| body[key].as_str().unwrap_or_default().to_owned();
        match status {
            200 => Ok((body, as_sent)),
            _ => Err(Error::Refused {
                error: text("error"),
                detail: text("detail"),
                hint: text("hint"),
            }),
        }
    }

    fn address(&self) -> String {
        self.base[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
    }

    fn failure(&self, error: reqwest::Error) -> Error {
        let causes =
            std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
        let cause = causes.last().map_or_else(|| "the request failed".into(), ToString::to_string);
        match (error.is_builder(), error.is_connect()) {
            (true, _) => Error::Invalid(format!("an option cannot be sent as a header: {cause}")),
            (_, true) => Error::Unreachable { address: self.address(), cause },
            _ if cause.contains("invalid HTTP version") => Error::NoAnswer {
                address: self.address(),
                cause: format!("{cause}; if the router serves TLS, use https://"),
            },
            _ => Error::NoAnswer { address: self.address(), cause },
        }
    }

    /// The HTTP status, and the body both as text and parsed.
    async fn send(&self, request: RequestBuilder) -> Result<(u16, String, Value), Error> {
        let failed = |error| self.failure(error);
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        let text = response.text().await.map_err(failed)?;
        match serde_json::from_str::<Value>(&text) {
            Ok(body) if status.is_success() || body["error"].is_string() => {
                Ok((status.as_u16(), text, body))
            }
            _ => Err(Error::NoAnswer {
                address: self.address(),
                cause: format!("it said {status}, and not as a router would"),
            }),
        }
    }
}
