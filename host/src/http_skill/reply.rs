//! Reads an HTTP reply as a result, the skill's own error, or a failure of the source.

use std::fmt::Display;
use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::Response;
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::Contract;
use skillway_contracts::text::clip;
use skillway_proto::MAX_RESULT_BYTES;
use skillway_worker::SkillError;

use super::source::Source;
use crate::environment::Environment;

/// A source did not answer properly.
pub(super) struct Failure {
    /// It becomes the skill's health, which every caller sees. So it holds no URL, no secret and
    /// nothing from the call or its reply.
    pub(super) reason: String,
    /// For this call's own caller.
    particulars: Option<String>,
    pub(super) never_sent: bool,
    /// The `host:port` that could not be reached.
    pub(super) unreachable: Option<String>,
    retry_after: Option<Duration>,
}

impl Failure {
    /// The fault to report when no source answered.
    pub(super) fn all_of(failures: &[Self]) -> SkillError {
        let in_full = |failure: &Self| match &failure.particulars {
            Some(particulars) => format!("{}: {particulars}", failure.reason),
            None => failure.reason.clone(),
        };
        let reasons: Vec<String> = failures.iter().map(in_full).collect();
        let soonest = failures.iter().map(|failure| failure.retry_after.unwrap_or_default()).min();
        let fault = SkillError::fault(reasons.join("; ")).retry_after(soonest.unwrap_or_default());
        if failures.iter().all(|failure| failure.never_sent) { fault.not_started() } else { fault }
    }
}

/// The innermost cause, since the outer ones quote the URL.
pub(super) fn cause_of(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes.last().map_or_else(|| "the request failed".into(), ToString::to_string)
}

pub(super) struct Reader<'a> {
    pub(super) source: &'a Source,
    pub(super) contract: &'a Contract,
    pub(super) environment: &'a Environment,
}

impl Reader<'_> {
    pub(super) fn failure(&self, what: impl Display) -> Failure {
        let reason = self.environment.redact(&format!("endpoint {} {what}", self.source.index + 1));
        Failure {
            reason,
            particulars: None,
            never_sent: false,
            unreachable: None,
            retry_after: None,
        }
    }

    /// `particulars` may quote the reply.
    pub(super) fn bad_reply(&self, what: &str, particulars: impl Display) -> Failure {
        let particulars = Some(self.environment.redact(&particulars.to_string()));
        Failure { particulars, ..self.failure(what) }
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        if error.is_connect() {
            let unreachable = error
                .url()
                .and_then(|url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?)));
            Failure {
                never_sent: true,
                unreachable,
                ..self.failure(format_args!("cannot be reached: {}", cause_of(&error)))
            }
        } else if error.is_timeout() {
            self.failure("timed out")
        } else {
            self.failure(format_args!("broke off: {}", cause_of(&error)))
        }
    }

    pub(super) async fn read(
        &self,
        sent: reqwest::Result<Response>,
    ) -> Result<Result<Vec<u8>, SkillError>, Failure> {
        let mut response = sent.map_err(|error| self.broken(error))?;
        let status = response.status();
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let is_refusal = status.is_client_error()
            && ![StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        if !status.is_success() && !is_refusal {
            let retry_after = header(RETRY_AFTER)
                .and_then(|seconds| seconds.trim().parse().ok())
                .map(Duration::from_secs);
            return Err(Failure { retry_after, ..self.failure(format_args!("answered {status}")) });
        }
        let is_text = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/plain"));
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            if body.len() + chunk.len() > MAX_RESULT_BYTES {
                return Err(
                    self.failure(format_args!("answered with over {MAX_RESULT_BYTES} bytes"))
                );
            }
            body.extend(chunk);
        }
        if is_refusal {
            Ok(Err(self.own_error(status, &body)))
        } else {
            self.result(body, is_text).map(Ok)
        }
    }

    fn result(&self, body: Vec<u8>, is_text: bool) -> Result<Vec<u8>, Failure> {
        let body = match serde_json::from_slice::<&RawValue>(&body) {
            Ok(_) => body,
            Err(_) if body.is_empty() => b"null".into(),
            Err(_) if is_text => Value::from(String::from_utf8_lossy(&body)).to_string().into(),
            Err(error) => {
                return Err(self.bad_reply("did not answer with JSON", error));
            }
        };
        match self.source.pick.as_ref().map(|pick| pick.render(&body)) {
            None => Ok(body),
            Some(Ok(Some(picked))) => Ok(picked.get().into()),
            Some(Ok(None)) => {
                Err(self.failure("answered with nothing at the endpoint's result path"))
            }
            Some(Err(error)) => {
                Err(self.bad_reply("answered with JSON that cannot be used", error))
            }
        }
    }

    /// The code is one that the contract declares, if the body names it, and otherwise `http_404` and so on.
    fn own_error(&self, status: StatusCode, body: &[u8]) -> SkillError {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let named = [&json["error"], &json["code"], &json["error"]["code"]]
            .into_iter()
            .filter_map(Value::as_str);
        let declared =
            named.into_iter().find(|code| self.contract.spec().errors.contains_key(*code));
        let text = self.environment.redact(String::from_utf8_lossy(body).trim());
        let detail = if text.is_empty() {
            status.to_string()
        } else {
            format!("{status}: {}", clip(&text, 500))
        };
        SkillError::new(
            declared.map_or_else(|| format!("http_{}", status.as_u16()), Into::into),
            detail,
        )
    }
}
