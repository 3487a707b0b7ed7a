//! The moves of a rollout that an operator asks for, and what stands in their way.

use std::sync::Arc;

use skillway_contracts::model::Effect;
use skillway_contracts::text::{clip, list};
use skillway_contracts::{SkillId, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::{Deployment, Skill};
use skillway_registry::{Auto, Label, Plan, Release, RolloutError, VersionState};

use super::moves::{Asking, change_release, check_override, check_revision, must_agree};
use super::subject::Subject;
use super::viewer::Viewer;
use crate::api::releases::{AutoPlan, AutoSettings, Move};
use crate::refusal::{Refusal, bad_request};
use crate::state::RouterState;

/// Returns the subject under its new release.
pub(crate) async fn make(
    shared: &Arc<RouterState>,
    caller: &Caller,
    as_found: &Subject,
    action: &str,
    request: &Move,
) -> Result<Subject, Refusal> {
    check_override(request.r#override.as_deref())?;
    let to = (action == "start").then(|| target_of(as_found, request)).transpose()?;
    let adopted = match &to {
        Some(to) => stand_in_to_adopt(shared, as_found, to).await?,
        None => None,
    };
    let adopting = |release: Release| match &adopted {
        Some(build) if release.stable == as_found.release.stable && release.canary.is_none() => {
            release.adopt(build, now_ms())
        }
        _ => release,
    };
    let subject = &as_found.under(adopting(as_found.release.clone()));
    let asking = match &to {
        Some(to) => must_agree(shared, subject, to, request.ask).await?,
        None => Asking::default(),
    };
    let reason = request.r#override.as_ref().unwrap_or(&request.reason);
    let viewer = Viewer::of(shared, caller, subject);
    let record = |release: Release| {
        check_revision(&viewer, request.revision, &release)?;
        let release = adopting(release);
        let next = apply(request, action, subject, &release, &asking)?;
        if let Some(skill) = subject.as_skill() {
            check_not_undone_by_following(skill, &release, &next)?;
        }
        let advancing = match action {
            "start" => to.as_ref(),
            "promote" => Some(&next.stable),
            _ => None,
        };
        if let Some((deployment, build)) = subject.deployment.as_ref().zip(advancing)
            && !request.force
        {
            check_build_is_whole(deployment, build)?;
        }
        check_stable_can_serve(subject, &release, &next, request.force)?;
        Ok(next.by(&caller.display_name(), reason))
    };
    let moved = change_release(shared, as_found, record).await?;
    tracing::info!(release = %subject.id, %action, "a rollout was moved");
    Ok(moved)
}

/// After a deploy with no rollout, callers have the stand-in. So the next rollout is compared with that, keeps
/// consumers on that, and goes back to that, unless making it stable would itself need their consent.
async fn stand_in_to_adopt(
    shared: &Arc<RouterState>,
    subject: &Subject,
    to: &Label,
) -> Result<Option<Label>, Refusal> {
    let Some(deployment) = &subject.deployment else { return Ok(None) };
    let Some(stand_in) = deployment.stand_in() else { return Ok(None) };
    let is_settled = ![stand_in, &subject.release.stable].contains(&to)
        && subject.is_running(stand_in)
        && subject.release.canary.is_none()
        && !subject.skills.iter().any(|skill| skill.is_strict())
        && check_build_is_whole(deployment, stand_in).is_ok();
    let is_agreed = is_settled && must_agree(shared, subject, stand_in, false).await?.asks_nobody();
    Ok(is_agreed.then(|| stand_in.clone()))
}

pub(crate) fn target_of(subject: &Subject, request: &Move) -> Result<Label, Failure> {
    subject.label_in(request.to.as_deref().ok_or_else(|| bad_request("to is required"))?)
}

fn percent_of(request: &Move) -> Result<u8, Failure> {
    request.percent.ok_or_else(|| bad_request("percent is required"))
}

fn plan_of(request: &Move) -> Result<Plan, Failure> {
    let settings = match (request.percent, request.auto.clone()) {
        (Some(percent), None | Some(AutoPlan::Usual(false))) => return Ok(Plan::Percent(percent)),
        (None, Some(AutoPlan::Usual(true))) => AutoSettings::default(),
        (None, Some(AutoPlan::Settings(settings))) => settings,
        _ => return Err(bad_request("give either percent or auto")),
    };
    let mut auto = Auto::default();
    auto.steps = settings.steps.unwrap_or(auto.steps);
    auto.min_calls = settings.min_calls.unwrap_or(auto.min_calls);
    auto.step_ms = settings.step_ms.unwrap_or(auto.step_ms);
    if auto.min_calls == 0 {
        return Err(bad_request("auto takes steps, step_ms, and min_calls of 1 or more"));
    }
    Ok(Plan::Auto(auto))
}

fn apply(
    request: &Move,
    action: &str,
    subject: &Subject,
    release: &Release,
    asking: &Asking,
) -> Result<Release, Refusal> {
    if ["set", "promote", "rollback"].contains(&action) && request.to.is_some() {
        check_is_about(release, &target_of(subject, request)?)?;
    }
    Ok(match action {
        "start" => start(request, subject, release, asking)?,
        "set" => release.set(percent_of(request)?, false, now_ms())?,
        "promote" => release.promote(now_ms())?,
        "rollback" => release.rollback(now_ms())?,
        "shadow" => shadow(request, subject, release)?,
        _ => {
            return Err(
                bad_request("the moves are start, set, promote, rollback and shadow").into()
            );
        }
    })
}

fn check_is_about(release: &Release, expected: &Label) -> Result<(), Refusal> {
    let canary = release.canary.as_ref().map(|it| &it.version);
    let on_trial = canary.or(release.held()).unwrap_or(&release.stable);
    if on_trial != expected {
        let detail = format!("this is now about {on_trial}, and not {expected}");
        return Err(Refusal::conflict(detail, "See skillway rollout status."));
    }
    Ok(())
}

fn start(
    request: &Move,
    subject: &Subject,
    release: &Release,
    asking: &Asking,
) -> Result<Release, Refusal> {
    let to = target_of(subject, request)?;
    let mut next = release.clone();
    // Builds come several times a day, and each takes the place of the one that was waiting.
    if subject.deployment.is_some() {
        next.reviews.retain(|of, review| *of == to || review.released_ms.is_some());
    }
    // Those who were asked before this same rollout began are not asked again.
    if release.canary.as_ref().is_none_or(|canary| canary.version != to) {
        next = asking.open(&next, &to)?;
    }
    if request.r#override.is_some() {
        next = next.overriding(&to, now_ms());
    }
    Ok(next.start(to, plan_of(request)?, now_ms())?)
}

fn shadow(request: &Move, subject: &Subject, release: &Release) -> Result<Release, Refusal> {
    let skill = subject
        .as_skill()
        .ok_or_else(|| bad_request("a deployment has no shadows; use a canary"))?;
    let to = match &release.shadow {
        Some(running) if request.to.is_none() => running.version.clone(),
        _ => target_of(subject, request)?,
    };
    let percent = percent_of(request)?;
    if let Some(number) = to.version().filter(|_| percent > 0) {
        check_may_be_copied(skill, skill.stable())?;
        check_may_be_copied(skill, number)?;
        if number == skill.stable() {
            return Err(RolloutError::AlreadyStable(to).into());
        }
    }
    Ok(release.shadowing(to, percent, now_ms())?)
}

fn check_may_be_copied(skill: &Skill, number: &Version) -> Result<(), Refusal> {
    let published = &skill.exact_version(number)?.published;
    // A flow's effect is known only call by call, and each copy is checked then.
    if !published.compiled().is_ok_and(|it| it.effect == Effect::Read || published.is_flow) {
        let detail =
            format!("{} {number} is not a read, so its calls must not be copied", skill.id);
        return Err(Refusal::conflict(detail, "Use a canary."));
    }
    Ok(())
}

fn check_not_undone_by_following(
    skill: &Skill,
    release: &Release,
    next: &Release,
) -> Result<(), Refusal> {
    let starts_lower = release.canary.is_none()
        && next.canary.as_ref().is_some_and(|it| it.version.version() < Some(skill.stable()));
    if skill.follows() && starts_lower {
        let detail = format!(
            "{} follows its highest live version, {}, which would undo this rollout",
            skill.id,
            skill.stable()
        );
        return Err(Refusal::conflict(
            detail,
            "Stop that version, or change the skill's release setting.",
        ));
    }
    Ok(())
}

/// A build whose file does not load has fewer skills. Stable would answer for them during the rollout, so that
/// nothing looked wrong until the promotion took them away.
fn check_build_is_whole(deployment: &Deployment, id: &Label) -> Result<(), Refusal> {
    let Some(build) = deployment.builds.get(id) else { return Ok(()) };
    let stable = deployment.builds.get(&deployment.release.stable);
    let of_stable = stable.into_iter().flat_map(|it| it.contracts.keys());
    let lacking: Vec<_> = of_stable.filter(|skill| !build.contracts.contains_key(*skill)).collect();
    // A file that does not load in stable either must not stand in the way of every release.
    let is_new = |name: &SkillId| stable.is_none_or(|it| !it.problems.contains_key(name));
    let mut problems = build.problems.iter();
    let Some((name, problem)) = problems.find(|(name, _)| is_new(name) || !lacking.is_empty())
    else {
        return Ok(());
    };
    let loss = if lacking.is_empty() {
        String::new()
    } else {
        format!("lacks {}, and ", list(lacking, 5))
    };
    let detail = format!("build {id} {loss}has failed to load {name}: {}", clip(problem, 300));
    Err(Refusal::conflict(detail, "Mend it, or pass --force."))
}

fn check_stable_can_serve(
    subject: &Subject,
    release: &Release,
    next: &Release,
    force: bool,
) -> Result<(), Refusal> {
    let moves_calls_to_stable =
        next.canary.is_none() && (release.canary.is_some() || next.stable != release.stable);
    if !moves_calls_to_stable {
        return Ok(());
    }
    let mut can_serve = subject.can_serve_under(next);
    if let Some((skill, number)) = subject.as_skill().zip(next.stable.version()) {
        skill.exact_version(number)?;
        can_serve &= *next.state_of(number) != VersionState::Draft;
    }
    if !can_serve && !force {
        let detail = format!(
            "{} has no instance, so its calls would have nowhere to go",
            subject.id.with(&next.stable)
        );
        return Err(Refusal::conflict(detail, "Start one first, or pass --force."));
    }
    Ok(())
}
