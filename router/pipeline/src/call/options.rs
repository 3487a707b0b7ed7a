//! The options that come with a call, as HTTP headers or gRPC metadata.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;
use skillway_contracts::Selector;
use skillway_contracts::text::clip;
use skillway_proto::parse_grpc_timeout;
use skillway_registry::{Label, check_name};

use crate::outcome::{Code, Failure};
use crate::table::{Draw, Placement};

const MAX_KEY_BYTES: usize = 256;
const MAX_INTENT_BYTES: usize = 1024;
const MAX_REQUIRED: usize = 64;

#[derive(Debug, Default)]
pub struct CallOptions {
    pub version: Option<Selector>,
    pub build: Option<Label>,
    pub session: Option<String>,
    pub required: Vec<String>,
    pub timeout: Option<Duration>,
    /// When a gRPC caller hangs up. It is also the deadline of a call that does not outlive its caller.
    pub hangs_up_after: Option<Duration>,
    /// `Prefer: respond-async`.
    pub is_async: bool,
    pub idempotency_key: Option<String>,
    pub intent: Option<String>,
    /// The token of a failed flow to go on with.
    pub resume: Option<String>,
}

/// A call has few headers, and most options are absent. So going through them is quicker than hashing each name.
fn values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a HeaderValue> {
    headers.iter().filter(move |(other, _)| other.as_str() == name).map(|(_, value)| value)
}

fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).trim().to_owned()
}

/// RFC 7240. Other preferences are passed over, as it asks.
pub fn prefers_async(headers: &HeaderMap) -> bool {
    let is_async = |preference: &str| preference.trim().eq_ignore_ascii_case("respond-async");
    values(headers, "prefer").any(|list| text(list).split([',', ';']).any(is_async))
}

impl CallOptions {
    /// Where a list of tools for `caller` is from. With no session, that is stable.
    pub fn placement<'a>(&'a self, caller: &'a str) -> Placement<'a> {
        Placement {
            caller,
            draw: self.session.as_deref().map_or(Draw::Stable, Draw::BySession),
            pinned_build: self.build.as_ref(),
            flow_build: None,
        }
    }

    /// Fills in place, so that what was read before a mistake still reaches the log.
    pub fn read(&mut self, headers: &HeaderMap) -> Result<(), Failure> {
        let first = |name| values(headers, name).next();
        let get = |name| first(name).map(text).filter(|value| !value.is_empty());
        let bad = |detail: String| {
            Failure::new(Code::InvalidParameters, detail)
                .hint("Correct that header and call again.")
        };

        let intent = first("x-skill-intent")
            .map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
        self.intent = intent.map(|intent| clip(&intent, MAX_INTENT_BYTES).into());
        self.session = get("x-session-id");
        // Taken byte for byte: decoding could make two keys one.
        let key = first("idempotency-key");
        self.idempotency_key = key.map(|key| key.as_bytes().escape_ascii().to_string());
        if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
            return Err(bad(format!("Idempotency-Key must have 1 to {MAX_KEY_BYTES} bytes")));
        }
        self.resume = get("x-skill-resume");
        if let Some(token) = &self.resume {
            // A flow goes on from one point at most once. No caller's key can hold a line break.
            self.idempotency_key = Some(format!("resume\n{token}"));
        }
        let version = get("x-skill-version").map(|selector| Selector::parse(&selector)).transpose();
        self.version = version.map_err(|error| bad(format!("X-Skill-Version {error}")))?;
        if let Some(build) = get("x-skill-build") {
            check_name("build", &build).map_err(|error| bad(format!("X-Skill-Build: {error}")))?;
            self.build = Some(build.into());
        }

        for list in values(headers, "x-skill-require").map(text) {
            self.required.extend(
                list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from),
            );
        }
        if self.required.len() > MAX_REQUIRED {
            return Err(bad(format!(
                "X-Skill-Require may name at most {MAX_REQUIRED} capabilities"
            )));
        }

        let own = get("x-skill-timeout-ms").map(|text| match text.parse() {
            Ok(milliseconds @ 1..) => Ok(Duration::from_millis(milliseconds)),
            _ => Err(bad(format!(
                "X-Skill-Timeout-Ms must be a whole number above 0; got {:?}",
                clip(&text, 40)
            ))),
        });
        self.timeout = own.transpose()?;
        self.hangs_up_after =
            first("grpc-timeout").and_then(|value| parse_grpc_timeout(value.as_bytes()));
        self.is_async = prefers_async(headers);
        Ok(())
    }
}
