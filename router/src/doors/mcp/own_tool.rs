//! A tool that the router serves itself. It is a contract too, so that its arguments are checked and
//! repaired like any others.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Checker, Contract};
use skillway_pipeline::outcome::{Code, Failure};

pub(super) struct OwnTool {
    contract: Contract,
    checker: Checker,
}

impl OwnTool {
    pub(super) fn new(
        name: &str,
        effect: &str,
        description: &str,
        required: &[&str],
        properties: Value,
    ) -> Self {
        let input = json!({"type": "object", "required": required, "properties": properties});
        let document = json!({"name": name, "version": "1", "effect": effect, "description": description, "input_schema": input});
        let compiled = Contract::from_value(document)
            .and_then(|contract| Ok(Self { checker: contract.compile()?, contract }));
        compiled.expect("the router's own tools are sound")
    }

    pub(super) fn name(&self) -> &str {
        self.contract.id().name()
    }

    pub(super) fn definition(&self) -> Option<Value> {
        views::tool(&self.contract, Provider::Mcp, false).ok()
    }

    pub(super) fn read<T: DeserializeOwned>(&self, sent: &[u8]) -> Result<T, Failure> {
        let sent = if sent.is_empty() { b"{}" } else { sent };
        let checked = self.checker.arguments(sent).map_err(Failure::bad_arguments)?;
        serde_json::from_slice(checked.rewritten.as_deref().unwrap_or(sent))
            .map_err(|error| Failure::new(Code::InvalidParameters, error.to_string()))
    }
}
