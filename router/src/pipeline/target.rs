//! From a name to a version that may be called with these arguments.

use std::sync::Arc;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use skillway_contracts::text::{clip, list};
use skillway_contracts::{Selector, Version};

use super::Pipeline;
use crate::call::{Call, Code, Executed, Failure};
use crate::table::{Canary, Route, Skill, Terms};

/// What is asked of one skill: by the caller, or on the caller's behalf by a fallback entry or a flow.
pub(super) struct Ask<'a> {
    pub(super) skill: &'a str,
    pub(super) version: Option<&'a Selector>,
    pub(super) required: &'a [String],
    pub(super) arguments: Bytes,
    /// It stands in for another skill, or is a step of something that does, and so has no chain of its own.
    pub(super) is_fallback: bool,
    /// How many flows and fallbacks lie between the caller and this.
    pub(super) depth: usize,
    /// Where it is in a flow, as `/outer/inner`.
    pub(super) step: &'a str,
    /// The strongest effect that whoever asks has reckoned with.
    pub(super) max_effect: Effect,
}

/// A version that has accepted an [`Ask`].
pub(super) struct Target {
    pub(super) skill: Arc<Skill>,
    pub(super) route: Route,
    pub(super) terms: Arc<Terms>,
    /// The contract's, or for a flow its strongest step's.
    pub(super) effect: Effect,
    /// As this version's check left them.
    pub(super) arguments: Bytes,
}

impl Pipeline {
    pub(super) fn target(&self, call: &Call, ask: &Ask) -> Result<Target, Failure> {
        let skill = self.skill(ask.skill)?;
        let canary = call
            .options
            .session
            .as_deref()
            .map_or_else(|| Canary::ByLot(fastrand::u8(..100)), Canary::BySession);
        let route = skill.route(ask.version, canary)?;
        let (number, has_backstop) = (route.version.number.clone(), route.backstop.is_some());
        note_route(call, ask, &skill, &number);
        self.accept(call, ask, skill.clone(), route).or_else(|refusal| {
            // A canary that is stricter than stable must not cost callers their calls.
            let stable = skill.route(ask.version, Canary::Never).ok().filter(|_| has_backstop);
            stable
                .and_then(|route| self.move_on(call, ask, skill, route, &number, &refusal))
                .ok_or(refusal)
        })
    }

    /// Where the call would go now, canaries aside, unless it has been there.
    pub(super) fn next_target(
        &self,
        call: &Call,
        ask: &Ask,
        last: &Target,
        tried: &[Version],
        failure: &Failure,
    ) -> Option<Target> {
        let skill = self.skill(last.skill.id.as_str()).ok()?;
        let route = skill.route(ask.version, Canary::Never).ok()?;
        // An instance may have joined since the snapshot that this call began with.
        let is_new = !tried.contains(&route.version.number)
            || (call.trail().attempts.iter().all(|attempt| !attempt.counted)
                && !Arc::ptr_eq(&route.version, &last.route.version));
        // Another version may call it a write, and then must not follow one that may have had its effect.
        let may_have_acted = last.effect != Effect::Read && failure.executed != Executed::No;
        let ask = &Ask {
            arguments: ask.arguments.clone(),
            max_effect: if may_have_acted {
                ask.max_effect.min(Effect::Idempotent)
            } else {
                ask.max_effect
            },
            ..*ask
        };
        is_new
            .then(|| self.move_on(call, ask, skill, route, &last.route.version.number, failure))
            .flatten()
    }

    pub(crate) fn skill(&self, name: &str) -> Result<Arc<Skill>, Failure> {
        self.current.table.load().find(name).cloned().map_err(|not_found| {
            match self.current.is_loaded() {
                true => not_found,
                false => {
                    Failure::overloaded("this router has not been able to read the registry yet")
                }
            }
        })
    }

    fn move_on(
        &self,
        call: &Call,
        ask: &Ask,
        skill: Arc<Skill>,
        mut route: Route,
        from: &Version,
        why: &Failure,
    ) -> Option<Target> {
        if route.version.number != *from {
            route.reason.get_or_insert_with(|| {
                format!("{from} gave {}, so {} answered", why.error.name(), route.version.number)
            });
        }
        let target = self.accept(call, ask, skill, route).ok()?;
        note_route(call, ask, &target.skill, &target.route.version.number);
        Some(target)
    }

    /// Authorises the call and checks its arguments.
    fn accept(
        &self,
        call: &Call,
        ask: &Ask,
        skill: Arc<Skill>,
        route: Route,
    ) -> Result<Target, Failure> {
        let unusable = |flaw| {
            Failure::new(
                Code::Unavailable,
                format!("this router cannot enforce the contract of {}: {flaw}", skill.id),
            )
        };
        let terms = route.version.published.terms().map_err(unusable)?.clone();
        let spec = terms.contract.spec();

        // A fallback skill need not know the capabilities of the skill that it stands in for.
        if let Some(unknown) =
            ask.required.iter().find(|name| !ask.is_fallback && !spec.capabilities.contains(name))
        {
            let detail = format!(
                "X-Skill-Require names {:?}, but the capabilities are [{}]",
                clip(unknown, 60),
                list(&spec.capabilities, 12)
            );
            return Err(Failure::new(Code::InvalidParameters, detail)
                .hint("Require only capabilities that the skill has."));
        }
        let checked = terms.checker.arguments(&ask.arguments).map_err(Failure::bad_arguments)?;
        if let Some(hidden) = spec.injected.first() {
            let detail = format!(
                "{} needs {hidden} from the caller's identity, and {} has none",
                skill.id, call.caller
            );
            return Err(Failure::new(Code::PermissionDenied, detail));
        }
        let arguments = checked.rewritten.map_or_else(|| ask.arguments.clone(), Bytes::from);
        if ask.depth == 0 {
            let mut trail = call.trail();
            (trail.checked_arguments, trail.repairs) = (Some(arguments.clone()), checked.repairs);
        }
        let effect = if spec.flow.is_some() { self.plan(call, &terms)? } else { terms.effect };
        if effect > ask.max_effect {
            return Err(Failure::new(
                Code::Unavailable,
                format!(
                    "the effect of {} is stronger than that of the skill which uses it",
                    skill.id
                ),
            ));
        }
        Ok(Target { skill, route, terms, effect, arguments })
    }
}

fn note_route(call: &Call, ask: &Ask, skill: &Skill, version: &Version) {
    if ask.depth == 0 {
        call.trail().resolved = Some((skill.id.to_string(), version.to_string()));
    }
}
