//! Reads an HTTP reply as a result, the skill's own error, or a failure of the source.

use std::fmt::Display;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::model::Reply;
use skillway_contracts::text::clip;
use skillway_proto::{MAX_RESULT_BYTES, v1 as wire};
use skillway_worker::{Call, SkillError};

use super::source::Source;
use crate::environment::Secrets;
use crate::large_replies::{Claim, Places};
use crate::oauth::{SendError, Sent};
use crate::peer_json;
use crate::web::{self, Body, cause_of};

/// Subtypes of `application` that are text.
const TEXT_SUBTYPES: [&str; 10] = [
    "xml",
    "yaml",
    "x-yaml",
    "x-ndjson",
    "jsonl",
    "javascript",
    "x-www-form-urlencoded",
    "sql",
    "toml",
    "graphql",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Source,
    /// The source took longer than it was given.
    Timeout,
    /// These three say nothing of the source.
    Arguments,
    ReplyTooLarge,
    NoRoom,
}

/// A reply that has been read, and not yet looked into.
pub(super) struct Received {
    status: StatusCode,
    pub(super) body: Body,
    secrets: Secrets,
    _claim: Claim,
}

/// A source did not answer properly.
pub(super) struct Failure {
    /// It becomes the skill's health, which every caller sees. So it holds no URL, no secret and
    /// nothing from the call or its reply.
    pub(super) reason: String,
    /// For this call's own caller.
    particulars: Option<String>,
    pub(super) never_sent: bool,
    pub(super) cause: Cause,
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
        if failures.iter().all(|failure| failure.cause == Cause::ReplyTooLarge) {
            return SkillError::from_wire(wire::SkillError::result_too_large());
        }
        if failures.iter().all(|failure| failure.cause == Cause::Arguments) {
            return SkillError::new("invalid_parameters", reasons.join("; ")).not_started();
        }
        let fault = SkillError::fault(reasons.join("; ")).retry_after(soonest.unwrap_or_default());
        if failures.iter().all(|failure| failure.never_sent) { fault.not_started() } else { fault }
    }
}

pub(super) struct Reader<'a> {
    pub(super) source: &'a Source,
    pub(super) call: &'a Call,
    pub(super) contract: &'a Contract,
    pub(super) secrets: &'a Secrets,
}

impl Reader<'_> {
    pub(super) fn failure(&self, what: impl Display) -> Failure {
        let reason = self.secrets.redact(&format!("endpoint {} {what}", self.source.index + 1));
        Failure {
            reason,
            particulars: None,
            never_sent: false,
            cause: Cause::Source,
            unreachable: None,
            retry_after: None,
        }
    }

    /// `particulars` may quote the reply.
    pub(super) fn bad_reply(&self, what: &str, particulars: impl Display) -> Failure {
        let particulars = Some(self.secrets.redact(&particulars.to_string()));
        Failure { particulars, ..self.failure(what) }
    }

    pub(super) fn unmappable(&self, cause: String) -> Failure {
        let failure = self.bad_reply("cannot be given these arguments", cause);
        Failure { never_sent: true, cause: Cause::Arguments, ..failure }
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
            Failure { cause: Cause::Timeout, ..self.failure("timed out") }
        } else {
            self.failure(format_args!("broke off: {}", cause_of(&error)))
        }
    }

    fn too_large(&self) -> Failure {
        let failure = self.failure(format_args!("answered with over {MAX_RESULT_BYTES} bytes"));
        Failure { cause: Cause::ReplyTooLarge, ..failure }
    }

    pub(super) async fn receive(
        &self,
        sent: Result<Sent, SendError>,
        places: &Places,
    ) -> Result<Received, Failure> {
        let Sent { response, secrets } = sent.map_err(|error| match error {
            SendError::Http(error) => self.broken(error),
            SendError::NoToken(cause) => Failure {
                never_sent: true,
                ..self.failure(format_args!("has no access token: {cause}"))
            },
        })?;
        let status = response.status();
        let is_refusal = status.is_client_error()
            && ![StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        if !status.is_success() && !is_refusal {
            let retry_after = web::retry_after(&response);
            return Err(Failure { retry_after, ..self.failure(format_args!("answered {status}")) });
        }
        let mut claim = Claim::default();
        let body = match Body::read_claiming(response, MAX_RESULT_BYTES, places, &mut claim).await {
            Ok(body) => body.ok_or_else(|| self.too_large())?,
            Err(_) if claim.has_waited => {
                let failure = self.failure("answered, but other large replies took all the room");
                return Err(Failure { cause: Cause::NoRoom, ..failure });
            }
            Err(error) => return Err(self.broken(error)),
        };
        Ok(Received { status, body, secrets, _claim: claim })
    }

    /// The inner result is the source's answer, which may be the skill's own error.
    pub(super) fn interpret(
        &self,
        received: &Received,
    ) -> Result<Result<Vec<u8>, SkillError>, Failure> {
        let Received { status, body, secrets, .. } = received;
        let text = secrets.redact(&body.text());
        if !status.is_success() {
            return Ok(Err(self.own_error(*status, &text)));
        }
        let reply = self.as_json(body, &text)?;
        drop(text);
        match self.source.mapping.result(self.call, reply.into()) {
            Ok(Some(result)) if result.len() > MAX_RESULT_BYTES => Err(self.too_large()),
            Ok(Some(result)) => Ok(Ok(result)),
            Ok(None) => Err(self.failure("answered with nothing at the endpoint's result path")),
            // Only a template's output can fail to be written.
            Err(error) if error.is_io() => Err(self.too_large()),
            Err(error) => Err(self.bad_reply("answered with JSON that cannot be used", error)),
        }
    }

    fn as_json(&self, body: &Body, text: &str) -> Result<String, Failure> {
        if text.trim_ascii().is_empty() {
            return Ok("null".into());
        }
        let mended = peer_json::mend(text);
        let json = serde_json::from_str::<&RawValue>(&mended);
        let essence = body.media_type.as_ref().map_or("", |it| it.essence_str());
        let says_json = essence.ends_with("/json") || essence.ends_with("+json");
        let takes_any = self.source.endpoint.reply == Reply::Any && !says_json;
        // Many servers send JSON under a vague type. A file that merely looks like a number is no JSON.
        let is_vague =
            ["", "text/plain", "text/html", "application/octet-stream"].contains(&essence);
        match json {
            Ok(json) if !takes_any || (is_vague && json.get().starts_with(['{', '['])) => {
                let unique = peer_json::with_unique_keys(json);
                Ok(unique
                    .map_err(|error| {
                        self.bad_reply("answered with JSON that cannot be used", error)
                    })?
                    .into())
            }
            _ if essence == "text/plain" || (takes_any && is_text(body)) => {
                Ok(Value::from(text).to_string())
            }
            Err(error) if !takes_any => Err(self.bad_reply("did not answer with JSON", error)),
            _ => Ok(self.file(essence, &body.bytes)),
        }
    }

    fn file(&self, media_type: &str, bytes: &[u8]) -> String {
        let encoded = BASE64_STANDARD.encode(bytes);
        let kind = ["image", "audio"].into_iter().find(|kind| media_type.starts_with(kind));
        if let Some(kind) = kind.filter(|_| {
            self.source.endpoint.result.is_none() && encoded.len() < MAX_RESULT_BYTES / 2
        }) {
            let blocks = json!([{"type": kind, "mimeType": media_type, "data": encoded}]);
            self.call.set_content(Some(blocks.to_string().into()));
        }
        json!({"media_type": media_type, "base64": encoded}).to_string()
    }

    /// The code is one that the contract declares, if the body names it, and otherwise `http_404` and so on.
    fn own_error(&self, status: StatusCode, body: &str) -> SkillError {
        let json: Value = serde_json::from_str(&peer_json::mend(body)).unwrap_or_default();
        let named = [&json["error"], &json["code"], &json["error"]["code"]]
            .into_iter()
            .filter_map(Value::as_str);
        let declared =
            named.into_iter().find(|code| self.contract.spec().errors.contains_key(*code));
        let text = self.secrets.redact(body.trim());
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

fn is_text(body: &Body) -> bool {
    let Some(media_type) = &body.media_type else { return str::from_utf8(&body.bytes).is_ok() };
    let subtypes = [Some(media_type.subtype()), media_type.suffix()];
    media_type.type_() == mime::TEXT
        || media_type.get_param(mime::CHARSET).is_some()
        || subtypes.into_iter().flatten().any(|name| TEXT_SUBTYPES.contains(&name.as_str()))
}
