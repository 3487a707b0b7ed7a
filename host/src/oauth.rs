//! Access tokens by OAuth 2's client credentials grant: one for all calls, renewed before it ends.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use http::StatusCode;
use http::header::{ACCEPT, CONTENT_TYPE};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use skillway_contracts::model::OAuth2;
use tokio::time::{Instant, timeout};
use url::{Url, form_urlencoded};

use crate::environment::{Secrets, encode};
use crate::web::{self, Body};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 256 << 10;
/// For a server that does not say. If it is less, a 401 tells.
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
/// The least time between token requests that do no good.
const PAUSE: Duration = Duration::from_secs(1);
/// The codes of RFC 6749. Nothing else that a token endpoint says is repeated, since it may quote the secret.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

#[derive(Clone, PartialEq, Eq, Hash)]
struct Credentials {
    token_url: Url,
    client_id: String,
    client_secret: String,
    /// Those of the request, besides the client's.
    fields: Vec<(String, String)>,
}

#[derive(Clone)]
struct Token {
    secret: Arc<str>,
    issued_at: Instant,
    lifetime: Duration,
    /// It replaces one that was refused, and has not been accepted yet itself.
    is_unproven: bool,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// When the last request failed, and why.
    failure: Option<(Instant, String)>,
    /// The server wants the client's credentials in the body, and not as basic authentication.
    prefers_body: bool,
}

pub(crate) struct Tokens {
    credentials: Credentials,
    state: Mutex<State>,
    /// Held by whoever asks for a token. The others wait, and take that one.
    asking: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) enum SendError {
    /// The request was not carried out, for want of a token that the server takes.
    NoToken(String),
    Http(reqwest::Error),
}

pub(crate) struct Sent {
    pub(crate) response: Response,
    /// Hides the token that was sent, which a server may echo.
    pub(crate) secrets: Secrets,
}

/// Sends `request`, with a token if there are `tokens`, and after a 401 once more with a new one. The deadline
/// is for all of that.
pub(crate) async fn send(
    tokens: Option<&Arc<Tokens>>,
    request: RequestBuilder,
    deadline: Option<Instant>,
) -> Result<Sent, SendError> {
    let Some(tokens) = tokens else {
        return Ok(Sent {
            response: send_by(deadline, request).await?,
            secrets: Secrets::default(),
        });
    };
    let spare = request.try_clone();
    let mut token = tokens.get_by(deadline, None).await?;
    let mut response = send_by(deadline, request.bearer_auth(&token)).await?;
    if let Some(request) = spare.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
        token = tokens.get_by(deadline, Some(token)).await?;
        response = send_by(deadline, request.bearer_auth(&token)).await?;
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        return Err(SendError::NoToken(REFUSES_NEW_TOKENS.into()));
    }
    tokens.note_accepted(&token);
    let mut secrets = Secrets::default();
    secrets.hide(&token);
    Ok(Sent { response, secrets })
}

async fn send_by(
    deadline: Option<Instant>,
    mut request: RequestBuilder,
) -> Result<Response, SendError> {
    if let Some(deadline) = deadline {
        request = request.timeout(deadline - Instant::now());
    }
    request.send().await.map_err(SendError::Http)
}

const REFUSES_NEW_TOKENS: &str = "it answers 401 Unauthorized to a new one";

impl Tokens {
    /// All sources with the same credentials get the same one.
    pub(crate) fn shared(client: &OAuth2, secrets: &mut Secrets) -> Result<Arc<Self>, String> {
        static ALL: LazyLock<Mutex<HashMap<Credentials, Weak<Tokens>>>> =
            LazyLock::new(Mutex::default);
        let mut fields = vec![("grant_type".to_owned(), "client_credentials".to_owned())];
        if !client.scopes.is_empty() {
            fields.push(("scope".into(), secrets.fill(&client.scopes.join(" "))?));
        }
        for (name, value) in &client.parameters {
            fields.push((name.clone(), secrets.fill(value)?));
        }
        let token_url = Url::parse(&secrets.fill(&client.token_url)?);
        let credentials = Credentials {
            token_url: token_url.map_err(|error| format!("its token_url is not a URL: {error}"))?,
            client_id: secrets.fill(&client.client_id)?,
            client_secret: secrets.fill(&client.client_secret)?,
            fields,
        };
        secrets.hide(&credentials.client_secret);

        let mut all = ALL.lock();
        if let Some(tokens) = all.get(&credentials).and_then(Weak::upgrade) {
            return Ok(tokens);
        }
        all.retain(|_, tokens| tokens.strong_count() > 0);
        let tokens = Arc::new(Self {
            credentials: credentials.clone(),
            state: Mutex::default(),
            asking: Arc::default(),
        });
        all.insert(credentials, Arc::downgrade(&tokens));
        Ok(tokens)
    }

    fn note_accepted(&self, secret: &str) {
        if let Some(token) = self.state.lock().token.as_mut().filter(|it| *it.secret == *secret) {
            token.is_unproven = false;
        }
    }

    async fn get_by(
        self: &Arc<Self>,
        deadline: Option<Instant>,
        refused: Option<Arc<str>>,
    ) -> Result<Arc<str>, SendError> {
        let time_left = deadline.map_or(Duration::MAX, |it| it - Instant::now());
        let token = timeout(time_left, self.get(refused)).await;
        token
            .unwrap_or_else(|_| Err("its token endpoint timed out".into()))
            .map_err(SendError::NoToken)
    }

    /// A token other than the one that has just been `refused`.
    async fn get(self: &Arc<Self>, refused: Option<Arc<str>>) -> Result<Arc<str>, String> {
        if let Some(known) = self.settle_from_memory(refused.as_ref()) {
            self.renew_if_due();
            return known;
        }
        let turn = self.asking.clone().lock_owned().await;
        if let Some(known) = self.settle_from_memory(refused.as_ref()) {
            return known;
        }
        // A task of its own, so that a caller who leaves does not waste the request.
        let renewing = tokio::spawn(self.clone().renew(refused.is_some(), turn));
        renewing.await.map_err(|error| error.to_string())?
    }

    /// `None` if the token endpoint has to be asked. A token that is of no more use is forgotten.
    fn settle_from_memory(&self, refused: Option<&Arc<str>>) -> Option<Result<Arc<str>, String>> {
        let mut state = self.state.lock();
        // By address, since some servers issue the same text again.
        let is_refused = |token: &Token| refused.is_some_and(|it| Arc::ptr_eq(it, &token.secret));
        if let Some(token) = &state.token {
            let age = token.issued_at.elapsed();
            if !is_refused(token) && age < token.lifetime {
                return Some(Ok(token.secret.clone()));
            }
            if is_refused(token) && token.is_unproven && age < PAUSE {
                return Some(Err(REFUSES_NEW_TOKENS.into()));
            }
        }
        state.token = None;
        let (_, reason) = state.failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE)?;
        Some(Err(reason.clone()))
    }

    /// In the last quarter of a token's life, calls go on with it while the next is fetched.
    fn renew_if_due(self: &Arc<Self>) {
        let state = self.state.lock();
        let is_due =
            state.token.as_ref().is_some_and(|it| it.issued_at.elapsed() > it.lifetime * 3 / 4);
        let has_just_failed = state.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < PAUSE);
        if is_due
            && !has_just_failed
            && let Ok(turn) = self.asking.clone().try_lock_owned()
        {
            tokio::spawn(self.clone().renew(false, turn));
        }
    }

    async fn renew(
        self: Arc<Self>,
        follows_refusal: bool,
        _turn: tokio::sync::OwnedMutexGuard<()>,
    ) -> Result<Arc<str>, String> {
        let issued = self.ask().await.map_err(|cause| format!("its token endpoint {cause}"));
        let mut state = self.state.lock();
        state.failure = issued.as_ref().err().map(|reason| (Instant::now(), reason.clone()));
        let token = Token { is_unproven: follows_refusal, ..issued? };
        Ok(state.token.insert(token).secret.clone())
    }

    /// Servers differ on where the client's credentials go, so it tries both and remembers.
    async fn ask(&self) -> Result<Token, String> {
        let issued_at = Instant::now();
        let mut in_body = self.state.lock().prefers_body;
        let (mut status, mut reply) = self.post(in_body).await?;
        if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
            in_body = !in_body;
            (status, reply) = self.post(in_body).await?;
        }
        let fits_a_header =
            |text: &str| !text.is_empty() && http::HeaderValue::try_from(text).is_ok();
        let Some(secret) =
            reply["access_token"].as_str().filter(|it| status.is_success() && fits_a_header(it))
        else {
            let code = ERROR_CODES.iter().find(|code| reply["error"] == **code);
            let particulars = code.map_or("no access_token", |code| code);
            return Err(format!("answered {status}, with {particulars}"));
        };
        self.state.lock().prefers_body = in_body;
        let seconds =
            reply["expires_in"].as_f64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let lifetime =
            seconds.filter(|it| *it > 0.0).and_then(|it| Duration::try_from_secs_f64(it).ok());
        let lifetime = lifetime.unwrap_or(USUAL_LIFETIME).min(MAX_LIFETIME);
        Ok(Token { secret: secret.into(), issued_at, lifetime, is_unproven: false })
    }

    async fn post(&self, has_client_in_body: bool) -> Result<(StatusCode, Value), String> {
        let Credentials { token_url, client_id, client_secret, fields } = &self.credentials;
        let unreachable =
            |error: reqwest::Error| format!("cannot be reached: {}", web::cause_of(&error));
        let mut request = web::client(2000, false).map_err(unreachable)?.post(token_url.clone());
        let mut fields = fields.clone();
        if has_client_in_body {
            fields.push(("client_id".into(), client_id.clone()));
            fields.push(("client_secret".into(), client_secret.clone()));
        } else {
            request = request.basic_auth(encode(client_id), Some(encode(client_secret)));
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .timeout(REQUEST_TIMEOUT)
            .body(form);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = Body::read(response, MAX_REPLY_BYTES).await.map_err(unreachable)?;
        Ok((status, body.and_then(|it| serde_json::from_str(&it.text()).ok()).unwrap_or_default()))
    }
}
