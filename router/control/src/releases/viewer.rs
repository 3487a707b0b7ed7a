//! What one caller may be told about a release.

use std::collections::HashSet;

use skillway_contracts::text::clip;
use skillway_pipeline::identity::Caller;
use skillway_registry::{Event, ReleaseId};

use super::subject::Subject;
use crate::api::releases::CanaryVerdict;
use crate::catalog;
use crate::refusal::Refusal;
use crate::state::RouterState;

pub(crate) fn may_see_deployment(
    shared: &RouterState,
    caller: &Caller,
    deployment: &Subject,
) -> bool {
    caller.admin || deployment.skills.iter().any(|skill| catalog::may_see(shared, caller, skill))
}

pub(crate) fn visible_deployment(
    shared: &RouterState,
    caller: &Caller,
    name: &str,
) -> Result<Subject, Refusal> {
    let found =
        Subject::find(&shared.pipeline.routing.table.load(), &ReleaseId::Deployment(name.into()));
    found
        .filter(|it| may_see_deployment(shared, caller, it))
        .ok_or_else(|| no_such_deployment(name))
}

pub(crate) fn no_such_deployment(name: &str) -> Refusal {
    Refusal::not_found(
        format!("there is no deployment {:?}", clip(name, 80)),
        "skillway status lists them.",
    )
}

pub(crate) struct Viewer<'a> {
    caller: &'a Caller,
    /// The ids of a deployment's skills that it may not see.
    unseen: HashSet<String>,
}

impl<'a> Viewer<'a> {
    pub(crate) fn of(shared: &RouterState, caller: &'a Caller, subject: &Subject) -> Self {
        let unseen = subject.skills.iter().filter(|skill| !catalog::may_see(shared, caller, skill));
        Self { caller, unseen: unseen.map(|skill| skill.id.to_string()).collect() }
    }

    /// For the release of a skill that the caller may see.
    pub(crate) fn of_skill(caller: &'a Caller) -> Self {
        Self { caller, unseen: HashSet::new() }
    }

    /// An entry of the history, without another consumer's words.
    pub(crate) fn event(&self, mut event: Event) -> Event {
        // In stored histories, a notice that went out along with an answer has that answer's note too.
        let is_answer = ["accept", "reject", "grace", "notify"].contains(&event.action.as_str());
        if is_answer && !self.caller.admin && event.by != self.caller.name {
            event.detail.truncate(event.detail.find("; ").unwrap_or(event.detail.len()));
        }
        event.detail = self.without_unseen_skills(&event.detail);
        event
    }

    pub(crate) fn verdict(&self, mut verdict: CanaryVerdict) -> CanaryVerdict {
        verdict.why = self.without_unseen_skills(&verdict.why);
        for measure in &mut verdict.measures {
            measure.skill.take_if(|id| self.unseen.contains(id));
        }
        verdict
    }

    fn without_unseen_skills(&self, text: &str) -> String {
        let hide = |word: &str| {
            let id = word.trim_end_matches([',', ';', ':']);
            if self.unseen.contains(id) { word.replace(id, "another skill") } else { word.into() }
        };
        text.split(' ').map(hide).collect::<Vec<String>>().join(" ")
    }
}
