//! The crate as its users see it.
#![allow(clippy::unwrap_used)]

mod arguments;
mod costs;
mod diff;
mod format;
mod repairs;
mod results;
mod search;
mod views;

use serde_json::{Value, json};
use skillway_contracts::{Checker, Contract, ContractError};

/// A minimal contract with `keys` added.
fn contract(keys: Value) -> Result<Contract, ContractError> {
    let mut document = json!({"name": "skill", "version": "1.0.0"});
    document.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    Contract::from_value(document)
}

fn load(keys: Value) -> Result<Checker, ContractError> {
    contract(keys)?.compile()
}
