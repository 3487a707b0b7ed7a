//! Requests to other people's servers: the client, and reading a reply within a limit.

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};
use mime::Mime;
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, Response};

use crate::environment::{Secrets, is_unset_credential};
use crate::large_replies::{Claim, Places};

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
        // Large replies that wait unread must not use up the window of those that share their connection.
        .http2_initial_stream_window_size(512 << 10)
        .http2_initial_connection_window_size(1 << 30)
        .retry(reqwest::retry::never())
        .build()?;
    clients.insert((connect_timeout_ms, follows_redirects), client.clone());
    Ok(client)
}

/// The innermost cause, since the outer ones quote the URL.
pub(crate) fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.last().map_or_else(|| "the request failed".into(), ToString::to_string)
}

/// Fills in the variables of fixed headers, and leaves out those that need an optional one which is not set.
pub(crate) fn fixed_headers<'a>(
    written: impl IntoIterator<Item = (&'a String, &'a String)>,
    secrets: &mut Secrets,
) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in written.into_iter().filter(|(_, value)| !is_unset_credential(value)) {
        let illegal = || format!("the header {name:?} holds characters that HTTP does not allow");
        let mut value = HeaderValue::try_from(secrets.fill(value)?).map_err(|_| illegal())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| illegal())?, value);
    }
    Ok(headers)
}

pub(crate) fn media_type(response: &Response) -> Option<Mime> {
    let written = response.headers().get(CONTENT_TYPE)?.to_str().ok()?;
    // HTTP allows spaces before a semicolon, and the parser does not.
    Vec::from_iter(written.split(';').map(str::trim)).join(";").parse().ok()
}

pub(crate) fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// A reply's body, with any compression undone.
pub(crate) struct Body {
    pub(crate) bytes: Vec<u8>,
    pub(crate) media_type: Option<Mime>,
}

impl Body {
    /// `None` if it takes over `limit` bytes.
    pub(crate) async fn read(response: Response, limit: usize) -> reqwest::Result<Option<Self>> {
        static OF_ALL_OTHERS: LazyLock<Places> = LazyLock::new(Places::for_one_skill);
        Self::read_claiming(response, limit, &OF_ALL_OTHERS, &mut Claim::default()).await
    }

    /// The same, for whoever keeps the `claim` for as long as it works on the body.
    pub(crate) async fn read_claiming(
        mut response: Response,
        limit: usize,
        places: &Places,
        claim: &mut Claim,
    ) -> reqwest::Result<Option<Self>> {
        let announced = response.content_length().unwrap_or(0) as usize;
        if announced > limit {
            return Ok(None);
        }
        claim.grow_to(announced, places).await;
        let mut bytes = Vec::with_capacity(announced);
        while let Some(chunk) = response.chunk().await? {
            if bytes.len() + chunk.len() > limit {
                return Ok(None);
            }
            claim.grow_to(bytes.len() + chunk.len(), places).await;
            bytes.extend_from_slice(&chunk);
        }
        // The client has undone, and removed, the usual spellings.
        let encoding =
            response.headers().get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
        if matches!(encoding.as_deref(), Some(b"gzip" | b"x-gzip")) {
            let mut inflated = Vec::new();
            if MultiGzDecoder::new(&bytes[..])
                .take(limit as u64 + 1)
                .read_to_end(&mut inflated)
                .is_ok()
            {
                bytes = inflated;
            }
        }
        Ok((bytes.len() <= limit).then(|| Self { bytes, media_type: media_type(&response) }))
    }

    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        let charset = self.media_type.as_ref().and_then(|it| it.get_param(mime::CHARSET));
        let encoding = charset.and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
        encoding.unwrap_or(UTF_8).decode(&self.bytes).0
    }
}
