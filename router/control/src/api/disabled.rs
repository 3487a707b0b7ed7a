//! The off switch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_registry::OffSwitch;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Disable {
    /// An id, an alias, or the start of an id followed by `*`.
    pub pattern: String,
    /// For operators.
    pub reason: String,
    /// For callers and their models.
    pub message: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DisabledList {
    pub disabled: Vec<DisabledSkills>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DisabledSkills {
    pub pattern: String,
    #[serde(flatten)]
    pub switch: OffSwitch,
    /// Those that it matches now.
    pub skills: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Switched {
    pub ok: bool,
    pub pattern: String,
    /// Those that the pattern matches now.
    pub skills: Vec<String>,
    /// After `enable`, those of them that another pattern or the config file still disables.
    pub still_disabled: Vec<String>,
}
