//! What a call has done.

use serde::Serialize;

/// One approach to one instance.
#[derive(Clone, Debug, Serialize)]
pub struct AttemptRecord {
    pub skill: String,
    pub version: String,
    pub instance: String,
    /// Stays `cancelled` if the attempt is dropped.
    pub outcome: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// False where the handshake failed or the worker refused, which is no attempt by the contract's count.
    pub counted: bool,
    pub start_ms: f64,
    pub duration_ms: Option<f64>,
}
