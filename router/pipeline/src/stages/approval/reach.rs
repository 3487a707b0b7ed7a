//! Which calls can come to a request that needs approval.

use std::collections::HashSet;

use crate::stages::Pipeline;
use crate::table::CompiledContract;

impl Pipeline {
    /// Whether any step, undo or fallback of it, at any depth and in any version, may need approval.
    pub(in crate::stages) fn may_reach_approval(&self, compiled: &CompiledContract) -> bool {
        let spec = compiled.contract.spec();
        if spec.flow.is_none() && spec.fallback.is_empty() {
            return false;
        }
        let table = self.routing.table.load();
        if table.with_approval.is_empty() {
            return false;
        }
        let mut seen = HashSet::new();
        let mut names: Vec<String> = compiled.called_skills().cloned().collect();
        while let Some(name) = names.pop() {
            let Some(skill) = table.find_called(&name).filter(|skill| seen.insert(&skill.id))
            else {
                continue;
            };
            if table.with_approval.contains(&skill.id) {
                return true;
            }
            let callers = skill.versions.iter().filter(|it| it.published.calls_others());
            for compiled in callers.filter_map(|it| it.published.compiled().ok()) {
                names.extend(compiled.called_skills().cloned());
            }
        }
        false
    }
}
