//! Which skills are disabled, and why.

use skillway_pipeline::config::Pattern;
use skillway_pipeline::table::Table;

use crate::api::disabled::DisabledSkills;

/// The ids of the skills that `pattern` matches, in order.
pub(crate) fn matching(table: &Table, pattern: &str) -> Vec<String> {
    let Ok(pattern) = Pattern::try_from(pattern.to_owned()) else { return Vec::new() };
    let skills = table.each().filter(|skill| pattern.closeness(&skill.id).is_some());
    let mut ids: Vec<String> = skills.map(|skill| skill.id.to_string()).collect();
    ids.sort();
    ids
}

/// The fleet's off switches, and then each skill that only this router's config file disables.
pub(crate) fn list(table: &Table) -> Vec<DisabledSkills> {
    let mut all = Vec::new();
    for (pattern, switch) in &table.off_switches.by_pattern {
        all.push(DisabledSkills {
            pattern: pattern.clone(),
            switch: switch.clone(),
            skills: matching(table, pattern),
        });
    }
    for skill in table.disabled.iter().filter_map(|id| table.find(id.as_str())) {
        if let Some(switch) = skill.disabled.as_deref().filter(|switch| switch.since.is_none()) {
            let id = skill.id.to_string();
            all.push(DisabledSkills {
                pattern: id.clone(),
                switch: switch.clone(),
                skills: vec![id],
            });
        }
    }
    all
}
