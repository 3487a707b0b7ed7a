//! One entry of `endpoints`: how to ask it, and whether it is well.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder};
use skillway_contracts::Contract;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Reply};
use skillway_worker::Call;
use url::Url;

use super::mapping::Mapping;
use super::reply::Failure;
use super::request;
use super::reserved::ReservedNames;
use super::template::UrlTemplate;
use crate::environment::Secrets;
use crate::oauth::{self, SendError, Sent, Tokens};
use crate::web::{self, cause_of, client};

/// A source that has failed gets one call this often, to see whether it is back.
const TRIAL_EVERY: Duration = Duration::from_secs(1);
/// A degraded instance may get no calls, and so no trials. A failure is therefore believed only this long.
const FORGET_AFTER: Duration = Duration::from_secs(5);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Source {
    pub(super) index: usize,
    pub(super) endpoint: Endpoint,
    pub(super) mapping: Mapping,
    client: Client,
    tokens: Option<Arc<Tokens>>,
    url: UrlTemplate,
    reserved: ReservedNames,
    headers: HeaderMap,
    timeout: Option<Duration>,
    health_url: Option<Url>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failed_check: Option<String>,
    failed_call: Option<FailedCall>,
    /// A hurried call's time, which it has overrun, and when. That makes it no worse for other calls.
    too_slow_for: Option<(Duration, Instant)>,
}

struct FailedCall {
    reason: String,
    /// Where connecting failed, which can be tried again without sending anything.
    unreachable: Option<String>,
    at: Instant,
}

impl Source {
    pub(super) fn new(
        index: usize,
        endpoint: &Endpoint,
        contract: &Contract,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        Self::resolve(index, endpoint, contract, secrets)
            .map_err(|cause| format!("endpoint {}: {cause}", index + 1))
    }

    fn resolve(
        index: usize,
        endpoint: &Endpoint,
        contract: &Contract,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        let mut headers = web::fixed_headers(&endpoint.headers, secrets)?;
        let accepted = if endpoint.reply == Reply::Json {
            "application/json"
        } else {
            "application/json, */*;q=0.8"
        };
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static(accepted));
        let tokens = endpoint.auth.as_ref().map(|auth| Tokens::shared(&auth.oauth2, secrets));
        let health_url = endpoint.health.as_ref().map(|url| {
            UrlTemplate::new(url, secrets)?.render(&mut Members::new(), &endpoint.arguments)
        });
        let url = UrlTemplate::new(&endpoint.url, secrets)?;
        Ok(Self {
            index,
            endpoint: endpoint.clone(),
            mapping: Mapping::new(endpoint)?,
            // After a redirect, a refused connection would no longer prove that a write was not sent.
            client: client(
                endpoint.connect_timeout_ms.unwrap_or(2000),
                contract.effect().is_retry_safe(),
            )
            .map_err(|e| cause_of(&e))?,
            tokens: tokens.transpose()?,
            reserved: ReservedNames::new(contract, endpoint, &url, &headers),
            url,
            headers,
            timeout: endpoint.timeout_ms.map(Duration::from_millis),
            health_url: health_url.transpose()?,
            state: Mutex::default(),
        })
    }

    /// The error is about the arguments.
    pub(super) async fn request(
        &self,
        call: &Call,
        arguments: &[u8],
    ) -> Result<RequestBuilder, String> {
        let mut arguments: Members =
            serde_json::from_slice(arguments).map_err(|_| "the arguments must be an object")?;
        let url = self.url.render(&mut arguments, &self.endpoint.arguments)?;
        let mut headers = call.trace_headers();
        if let Some(key) = call.idempotency_key().and_then(|key| key.try_into().ok()) {
            headers.insert("idempotency-key", key);
        }
        headers.extend(self.headers.clone());
        request::build(&self.client, &self.endpoint, url, &headers, &self.reserved, arguments).await
    }

    /// It may take `share`, unless the endpoint has its own timeout.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        share: Option<Duration>,
    ) -> Result<Sent, SendError> {
        let deadline = self.timeout.or(share).map(|limit| Instant::now() + limit);
        oauth::send(self.tokens.as_ref(), request, deadline.map(Into::into)).await
    }

    pub(super) fn has_health_url(&self) -> bool {
        self.health_url.is_some()
    }

    pub(super) fn fails_its_check(&self) -> bool {
        self.state.lock().failed_check.is_some()
    }

    /// Why it is thought to be down.
    pub(super) fn trouble(&self) -> Option<String> {
        let state = self.state.lock();
        state.failed_check.clone().or_else(|| Some(state.failed_call.as_ref()?.reason.clone()))
    }

    /// Whether it is well, or due for a trial, which this call then is.
    pub(super) fn is_worth_trying(&self, share: Option<Duration>) -> bool {
        match &mut *self.state.lock() {
            State { too_slow_for: Some((time, at)), .. }
                if at.elapsed() < FORGET_AFTER
                    && share.is_some_and(|share| share <= time.mul_f64(1.25)) =>
            {
                false
            }
            State { failed_check: Some(_), .. } => false,
            State { failed_call: Some(failed), .. } if failed.at.elapsed() < TRIAL_EVERY => false,
            State { failed_call, .. } => {
                failed_call.iter_mut().for_each(|failed| failed.at = Instant::now());
                true
            }
        }
    }

    pub(super) fn has_own_timeout(&self) -> bool {
        self.timeout.is_some()
    }

    pub(super) fn note_too_slow_for(&self, time: Duration) {
        self.state.lock().too_slow_for = Some((time, Instant::now()));
    }

    pub(super) fn note_answer(&self) {
        self.state.lock().failed_call = None;
    }

    pub(super) fn note_failure(&self, failure: &Failure) {
        let (reason, unreachable) = (failure.reason.clone(), failure.unreachable.clone());
        self.state.lock().failed_call =
            Some(FailedCall { reason, unreachable, at: Instant::now() });
    }

    pub(super) async fn check(&self) {
        if let Some(url) = &self.health_url {
            let mut request = self.client.head(url.clone()).timeout(CHECK_TIMEOUT);
            if self.url.origin() == Some(url.origin()) {
                request = request.headers(self.headers.clone());
            }
            let problem = match request.send().await {
                Ok(response) if response.status().is_success() => None,
                Ok(response) => Some(format!("answers {}", response.status())),
                Err(_) => Some("does not answer".into()),
            };
            self.state.lock().failed_check = problem
                .map(|problem| format!("endpoint {}: its health URL {problem}", self.index + 1));
        }
        let is_old = |failed: &&FailedCall| failed.at.elapsed() > FORGET_AFTER;
        let Some(unreachable) = self
            .state
            .lock()
            .failed_call
            .as_ref()
            .filter(is_old)
            .map(|failed| failed.unreachable.clone())
        else {
            return;
        };
        let is_back = match unreachable {
            Some(address) => matches!(
                tokio::time::timeout(CHECK_TIMEOUT, tokio::net::TcpStream::connect(address)).await,
                Ok(Ok(_))
            ),
            None => true,
        };
        if is_back {
            self.note_answer();
        }
    }
}
