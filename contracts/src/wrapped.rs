//! What a wrapped MCP server has besides tools.
//!
//! Each part is served as a skill that no list shows, so that rights, off switches, limits and the call log
//! hold for it as they do for a tool. Its arguments are an MCP request's `method` and `params`.

use serde_json::{Value, json};

use crate::SkillId;

/// The method of [`Part::Server`].
pub const DESCRIBE: &str = "describe";
/// The own error of [`Part::Resources`] for a URI that the server does not have.
pub const RESOURCE_NOT_FOUND: &str = "resource_not_found";

/// One such skill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Gives the server's `instructions`, and in `resources` and `prompts` marks that change when its lists do.
    Server,
    /// Resources and their templates.
    Resources,
    /// Prompts.
    Prompts,
}

impl Part {
    /// The skill's name, within the server's domain.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "mcp.server",
            Self::Resources => "mcp.resources",
            Self::Prompts => "mcp.prompts",
        }
    }

    /// The part that a skill with this id would be.
    pub fn named(id: &SkillId) -> Option<Self> {
        [Self::Server, Self::Resources, Self::Prompts].into_iter().find(|it| it.name() == id.name())
    }

    /// The id of this part of the server `domain`.
    pub fn id_in(self, domain: &str) -> String {
        format!("{domain}.{}", self.name())
    }

    /// The requests that it takes.
    pub fn methods(self) -> &'static [&'static str] {
        match self {
            Self::Server => &[DESCRIBE],
            Self::Resources => &[
                "resources/list",
                "resources/templates/list",
                "resources/read",
                "completion/complete",
            ],
            Self::Prompts => &["prompts/list", "prompts/get", "completion/complete"],
        }
    }

    /// Its contract, which says nothing of the server and so needs no entry in `skills.lock`. Any change to
    /// it needs a new version.
    pub fn contract(self, domain: &str) -> Value {
        json!({
            "domain": domain,
            "name": self.name(),
            "version": "1.0.0",
            "description": "Sends a request to an MCP server, for what it has besides tools.",
            "effect": "read",
            "replicas": false,
            "validation": "schema",
            "input_schema": {
                "type": "object",
                "properties": {"method": {"enum": self.methods()}, "params": {"type": "object"}},
                "required": ["method"],
            },
            "x-mcp": {"part": true},
        })
    }
}

/// The member of its result that holds the items, if `method` asks for a list.
pub fn listed_by(method: &str) -> Option<&'static str> {
    match method {
        "tools/list" => Some("tools"),
        "resources/list" => Some("resources"),
        "resources/templates/list" => Some("resourceTemplates"),
        "prompts/list" => Some("prompts"),
        _ => None,
    }
}
