//! How a skill says no, and why a worker could not start.

use std::time::Duration;

use skillway_proto::v1 as wire;

/// Never sent as a code.
pub(crate) const REFUSAL: &str = "\0refused";

/// A skill's answer when it has no result.
///
/// `?` turns any standard error into a fault, whose text the caller will see.
#[derive(Clone, Debug)]
pub struct SkillError(pub(crate) wire::SkillError);

impl SkillError {
    /// A considered answer, such as `order_not_found`. It is not retried and counts against nothing.
    pub fn new(code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self(wire::SkillError { code: code.into(), detail: detail.into(), ..Default::default() })
    }

    /// The skill or its backend broke. The router tries elsewhere if that is safe.
    pub fn fault(detail: impl Into<String>) -> Self {
        Self(wire::SkillError { fault: true, ..Self::new("execution_failed", detail).0 })
    }

    /// An error that another worker gave, to be passed on as it is.
    pub fn from_wire(error: wire::SkillError) -> Self {
        Self(error)
    }

    /// Tells the model what to do next.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(wire::SkillError { hint: hint.into(), ..self.0 })
    }

    /// Promises that nothing took effect, so that even a `write` may be sent elsewhere.
    pub fn not_started(self) -> Self {
        Self(wire::SkillError { not_started: true, ..self.0 })
    }

    /// Turns the call away unstarted, as an unwell worker does. It costs the call no attempt. Say why
    /// with [`Call::report`](crate::Call::report) first, or the router will take this instance to be busy.
    pub fn refusal() -> Self {
        Self::new(REFUSAL, "")
    }

    /// Asks for a pause before the call is made again.
    pub fn retry_after(self, pause: Duration) -> Self {
        Self(wire::SkillError {
            retry_after_ms: pause.as_millis().try_into().unwrap_or(u32::MAX),
            ..self.0
        })
    }
}

impl<E: std::error::Error> From<E> for SkillError {
    fn from(error: E) -> Self {
        let type_name = std::any::type_name::<E>().split('<').next().unwrap_or_default();
        let error_class = type_name.replace("::", ".");
        Self(wire::SkillError { error_class, ..Self::fault(error.to_string()).0 })
    }
}

/// Why a worker could not start or go on.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A skill whose contract is not sound.
    #[error("{skill}: {cause}")]
    Contract {
        /// Its id and version.
        skill: String,
        /// What is wrong.
        cause: String,
    },
    /// Options that cannot work, or would be unsafe.
    #[error("{0}")]
    Options(String),
    /// The listening socket failed.
    #[error("cannot serve on {address}: {cause}")]
    Listen {
        /// The address that was asked for.
        address: String,
        /// What went wrong.
        cause: String,
    },
}

/// The same as `Display`, because this is what returning it from `main` prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
