//! The names that a caller must not set by way of another argument.
//!
//! On most servers the last of a repeated name wins. So it could override an account that the contract has fixed
//! or a hidden argument, or get round a declared argument's limits.

use std::collections::HashSet;

use http::HeaderMap;
use http::header::COOKIE;
use skillway_contracts::Contract;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Place, Style};
use url::Url;

use super::template::UrlTemplate;
use super::values::Pair;

pub(super) struct ReservedNames {
    in_url: Vec<String>,
    cookies: Vec<String>,
    /// The arguments that the contract declares, and that may travel as a name and a value.
    declared: Vec<String>,
}

impl ReservedNames {
    pub(super) fn new(
        contract: &Contract,
        endpoint: &Endpoint,
        url: &UrlTemplate,
        headers: &HeaderMap,
    ) -> Self {
        let cookies = headers.get(COOKIE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        // An optional one that is not set is only there as it was written.
        let written = endpoint.headers.iter().filter(|(name, _)| COOKIE == name.as_str());
        let cookies = written.map(|(_, value)| value.as_str()).chain([cookies]);
        let cookies =
            cookies.flat_map(|all| all.split(';')).filter_map(|cookie| cookie.split_once('='));
        let document = contract.to_value();
        let properties = document["input_schema"]["properties"].as_object().into_iter().flatten();
        let is_elsewhere = |name: &String| {
            let place = endpoint.arguments.get(name).map(|it| it.place);
            url.takes(name) || matches!(place, Some(Place::Header | Place::Body))
        };
        let declared = properties.map(|(name, _)| name).chain(endpoint.arguments.keys());
        Self {
            in_url: url.fixed_names.clone(),
            cookies: cookies.map(|(name, _)| name.trim().into()).collect(),
            declared: declared.filter(|name| !is_elsewhere(name)).cloned().collect(),
        }
    }

    /// `url` has the fixed pairs, of which a variable may have brought some.
    pub(super) fn check_query(&self, url: &Url, query: &[Pair]) -> Result<(), String> {
        let filled = url.query_pairs().map(|(name, _)| name.into_owned());
        let mut fixed = self.in_url.iter().cloned().chain(filled);
        match fixed.find(|fixed| query.iter().any(|(name, _)| is_or_is_inside(name, fixed))) {
            Some(name) => Err(format!("{name} is fixed by the skill; leave it out")),
            None => Ok(()),
        }
    }

    /// A caller chooses the keys of an object that is spread.
    pub(super) fn check_spread(
        &self,
        endpoint: &Endpoint,
        arguments: &Members,
    ) -> Result<(), String> {
        let sent_name = |argument: &String| {
            let own = endpoint.arguments.get(argument).and_then(|it| it.name.clone());
            own.unwrap_or_else(|| argument.clone())
        };
        let mut spread_so_far = HashSet::new();
        let spread = endpoint.arguments.iter().filter(|(_, it)| it.style == Some(Style::Spread));
        for (argument, _) in spread {
            let members = arguments
                .get(argument)
                .and_then(|it| serde_json::from_str::<Members>(it.get()).ok());
            let others =
                self.declared.iter().chain(arguments.keys()).filter(|other| *other != argument);
            let taken: HashSet<String> =
                others.map(sent_name).chain(self.cookies.iter().cloned()).collect();
            for key in members.unwrap_or_default().into_keys() {
                let is_taken = taken.contains(&key) || taken.contains(before_brackets(&key));
                if is_taken || !spread_so_far.insert(key.clone()) {
                    return Err(format!(
                        "{argument} must not have the key {key}, which is fixed or is an argument of its own"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn before_brackets(name: &str) -> &str {
    name.split_once('[').map_or(name, |(outer, _)| outer)
}

fn is_or_is_inside(name: &str, fixed: &str) -> bool {
    name == fixed || before_brackets(name) == fixed
}
