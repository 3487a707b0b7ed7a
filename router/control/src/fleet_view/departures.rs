//! The workers that have left the fleet lately, so that a lost one leaves a trace.

use std::collections::{HashMap, VecDeque};

use skillway_contracts::SkillId;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Table;

use crate::api::console::Departure;

const REMEMBERED_FOR_MS: i64 = 3_600_000;
const MAX_DEPARTURES: usize = 100;
const MAX_SKILLS_NAMED: usize = 20;

struct Departed {
    address: String,
    left_ms: i64,
    skills: Vec<SkillId>,
}

#[derive(Default)]
pub(super) struct Departures {
    /// By address, each worker's skills at the last look.
    present: HashMap<String, Vec<SkillId>>,
    /// Newest first.
    departed: VecDeque<Departed>,
}

impl Departures {
    pub(super) fn look(&mut self, table: &Table) {
        let mut present = HashMap::<String, Vec<SkillId>>::new();
        for replica in
            table.all().flat_map(|skill| &skill.versions).flat_map(|version| &version.replicas)
        {
            let skills = present.entry(replica.instance.address.clone()).or_default();
            if skills.last() != Some(&replica.skill) {
                skills.push(replica.skill.clone());
            }
        }
        for (address, skills) in std::mem::take(&mut self.present) {
            if !present.contains_key(&address) {
                self.departed.push_front(Departed { address, left_ms: now_ms(), skills });
            }
        }
        self.departed.retain(|it| {
            it.left_ms > now_ms() - REMEMBERED_FOR_MS && !present.contains_key(&it.address)
        });
        self.departed.truncate(MAX_DEPARTURES);
        self.present = present;
    }

    pub(super) fn recent(&self, is_shown: impl Fn(&str) -> bool) -> Vec<Departure> {
        let describe = |departed: &Departed| {
            let shown = Vec::from_iter(departed.skills.iter().filter(|id| is_shown(id.as_str())));
            (!shown.is_empty()).then(|| Departure {
                address: departed.address.clone(),
                left_ms: departed.left_ms,
                skill_count: shown.len(),
                skills: shown.iter().take(MAX_SKILLS_NAMED).map(ToString::to_string).collect(),
            })
        };
        self.departed.iter().filter_map(describe).collect()
    }
}
