//! Guards in the config file that guard less than they seem to.
//!
//! A contract with such a slip is refused. The file cannot be, since its skills may come later.

use serde_json::json;
use skillway_contracts::guards::flaws_against;
use skillway_pipeline::config::Config;
use skillway_pipeline::table::Table;

const MAX_FLAWS: usize = 20;

pub(crate) fn flaws(config: &Config, table: &Table) -> Vec<String> {
    let skills = table.skills();
    let mut flaws = Vec::new();
    for (pattern, set) in config.guarded_patterns() {
        let place = format!("[skills.{:?}]", pattern.as_str());
        let matching: Vec<_> =
            skills.iter().filter(|it| pattern.closeness(&it.id).is_some()).collect();
        if matching.is_empty() {
            flaws.push(format!("{place} matches no skill"));
        }
        let keys = set.idempotency.iter().map(|it| ("idempotency", json!(it)));
        let guards = keys.chain(set.approval.iter().map(|it| ("approval", json!(it))));
        for (key, guard) in guards {
            for skill in &matching {
                let Some(stable) = skill.version(skill.stable()) else { continue };
                let found = flaws_against(stable.published.document(), key, guard.clone());
                flaws.extend(found.iter().map(|flaw| format!("{place}, on {}: {flaw}", skill.id)));
                if flaws.len() >= MAX_FLAWS {
                    return flaws;
                }
            }
        }
    }
    flaws
}
