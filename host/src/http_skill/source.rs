//! One entry of `endpoints`: how to ask it, and whether it is well.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder};
use skillway_contracts::Template;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Effect, Endpoint};
use skillway_worker::Call;
use url::Url;

use super::reply::{Failure, cause_of};
use super::request::Layout;
use super::template::UrlTemplate;
use crate::environment::Environment;

/// A source that has failed gets one call this often, to see whether it is back.
const TRIAL_EVERY: Duration = Duration::from_secs(1);
/// A degraded instance may get no calls, and so no trials. A failure is therefore believed only this long.
const FORGET_AFTER: Duration = Duration::from_secs(5);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Source {
    pub(super) index: usize,
    pub(super) pick: Option<Template>,
    client: Client,
    layout: Layout,
    url: UrlTemplate,
    headers: HeaderMap,
    timeout: Option<Duration>,
    health_url: Option<Url>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failed_check: Option<String>,
    failed_call: Option<FailedCall>,
}

struct FailedCall {
    reason: String,
    /// Where connecting failed, which can be tried again without sending anything.
    unreachable: Option<String>,
    at: Instant,
}

/// Skills share clients, since each holds a pool and a copy of the root certificates.
pub(crate) fn client(connect_timeout_ms: u64, follows_redirects: bool) -> reqwest::Result<Client> {
    static CLIENTS: LazyLock<Mutex<HashMap<(u64, bool), Client>>> = LazyLock::new(Mutex::default);
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&(connect_timeout_ms, follows_redirects)) {
        return Ok(client.clone());
    }
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Credentials must not be taken to another origin.
    let redirects = Policy::custom(move |attempt| {
        let stays =
            attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
        if follows_redirects && stays && attempt.previous().len() <= 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let client = Client::builder()
        .user_agent(concat!("skillway/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_millis(connect_timeout_ms))
        .redirect(redirects)
        .retry(reqwest::retry::never())
        .build()?;
    clients.insert((connect_timeout_ms, follows_redirects), client.clone());
    Ok(client)
}

impl Source {
    pub(super) fn new(
        index: usize,
        endpoint: &Endpoint,
        effect: Effect,
        environment: &mut Environment,
    ) -> Result<Self, String> {
        Self::resolve(index, endpoint, effect, environment)
            .map_err(|cause| format!("endpoint {}: {cause}", index + 1))
    }

    fn resolve(
        index: usize,
        endpoint: &Endpoint,
        effect: Effect,
        environment: &mut Environment,
    ) -> Result<Self, String> {
        let mut headers =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        for (name, value) in &endpoint.headers {
            let illegal =
                || format!("the header {name:?} holds characters that HTTP does not allow");
            let mut value =
                HeaderValue::try_from(environment.fill(value)?).map_err(|_| illegal())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| illegal())?, value);
        }
        let health_url = endpoint
            .health
            .as_ref()
            .map(|url| UrlTemplate::new(url, environment)?.render(&mut Members::new()));
        Ok(Self {
            index,
            pick: endpoint
                .result
                .as_deref()
                .map(Template::path)
                .transpose()
                .map_err(|error| error.to_string())?,
            // After a redirect, a refused connection would no longer prove that a write was not sent.
            client: client(endpoint.connect_timeout_ms.unwrap_or(2000), effect.is_retry_safe())
                .map_err(|e| cause_of(&e))?,
            layout: Layout::new(endpoint),
            url: UrlTemplate::new(&endpoint.url, environment)?,
            headers,
            timeout: endpoint.timeout_ms.map(Duration::from_millis),
            health_url: health_url.transpose()?,
            state: Mutex::default(),
        })
    }

    /// The request for `call`, limited to `share` unless the endpoint has its own timeout.
    pub(super) fn request(
        &self,
        call: &Call,
        share: Option<Duration>,
    ) -> Result<RequestBuilder, String> {
        let mut arguments: Members = serde_json::from_slice(call.arguments())
            .map_err(|_| "the arguments must be an object")?;
        let url = self.url.render(&mut arguments)?;
        let mut request = self.layout.request(&self.client, url, arguments)?;
        if let Some(key) = call.idempotency_key() {
            request = request.header("idempotency-key", key);
        }
        if let Some(timeout) = self.timeout.or(share) {
            request = request.timeout(timeout);
        }
        Ok(request.headers(call.trace_headers()).headers(self.headers.clone()))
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
    pub(super) fn is_worth_trying(&self) -> bool {
        match &mut *self.state.lock() {
            State { failed_check: Some(_), .. } => false,
            State { failed_call: Some(failed), .. } if failed.at.elapsed() < TRIAL_EVERY => false,
            State { failed_call, .. } => {
                failed_call.iter_mut().for_each(|failed| failed.at = Instant::now());
                true
            }
        }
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
