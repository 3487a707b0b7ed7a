//! Publishing a contract ahead of its workers, and deprecating and retiring a version.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::json;
use serde_json::value::RawValue;
use skillway_contracts::diff::{Diff, diff};
use skillway_contracts::{Contract, ContractError, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::{Skill, SkillVersion};
use skillway_registry::{Label, Release, ReleaseId, VersionState};

use crate::api::contracts::{ContractPublished, NewContract, NewState, StateSet};
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::moves::{
    Asking, change_release, check_override, check_revision, in_force, must_agree,
};
use crate::releases::subject::Subject;
use crate::releases::viewer::Viewer;
use crate::releases::{retirement, reviews};
use crate::routes::extract::{App, JsonBody, Who};
use crate::state::RouterState;

const DAY_MS: i64 = 86_400_000;

/// The contract, and how it differs from the highest version below it that is in service.
fn examine(
    shared: &RouterState,
    document: &RawValue,
) -> Result<(Contract, Option<(Version, Diff)>), Refusal> {
    let unsound = |error: ContractError| bad_request(error.to_string());
    let contract = Contract::from_json(document.get().as_bytes()).map_err(unsound)?;
    contract.compile().map_err(unsound)?;
    let Some(skill) = shared.pipeline.skill(contract.id().as_str()) else {
        return Ok((contract, None));
    };
    let is_served = |it: &SkillVersion| !skill.is_rolled_back(it) && !skill.is_draft(it);
    let Some(before) =
        skill.own_versions().rfind(|it| it.number < *contract.version() && is_served(it))
    else {
        return Ok((contract, None));
    };
    let diff =
        diff(&before.published.stored.parse().map_err(unsound)?, &contract).map_err(unsound)?;
    match &diff.bump_too_small {
        Some(advice) => Err(Refusal::conflict(advice, "See skillway contract diff.")),
        None => Ok((contract, Some((before.number.clone(), diff)))),
    }
}

fn check_number_is_usable(skill: &Skill, version: &Version, as_draft: bool) -> Result<(), Refusal> {
    let id = &skill.id;
    match skill.state_of(version) {
        VersionState::Retired => Err(Refusal::conflict(
            format!("{id} {version} is retired, and its number cannot be used again"),
            "Give it a new version.",
        )),
        VersionState::Draft => Ok(()),
        _ if as_draft && skill.version(version).is_some() => Err(Refusal::conflict(
            format!("{id} {version} is already published, so it cannot become a draft"),
            "Publish a draft before you start its workers.",
        )),
        _ => Ok(()),
    }
}

/// Returns once this router's table has it, and says whether it is new.
async fn store(
    shared: &RouterState,
    contract: &Contract,
    as_draft: bool,
    by: &str,
) -> Result<bool, Refusal> {
    let id = contract.id();
    let version = contract.version();
    let known = shared.pipeline.skill(id.as_str());
    if let Some(skill) = &known {
        check_number_is_usable(skill, version, as_draft)?;
    }
    let is_new = known.is_none_or(|skill| skill.version(version).is_none());
    if as_draft && is_new {
        // Before the contract, so that there is no moment at which a range could reach it.
        let mark = |stored: Option<Release>| {
            let release = stored.unwrap_or_else(|| Release::first(version.into(), now_ms()));
            Ok::<_, Refusal>(release.mark(version, VersionState::Draft, now_ms())?.by(by, ""))
        };
        shared.registry.update_release(&ReleaseId::Skill(id.clone()), mark).await?;
    }
    shared.registry.publish_contract(contract).await?.map_err(|why| Refusal::conflict(why, ""))?;
    in_force(shared, |table| {
        table.find(id.as_str()).is_some_and(|skill| skill.version(version).is_some())
    })
    .await;
    Ok(is_new)
}

pub(crate) async fn publish(
    State(shared): App,
    Extension(caller): Who,
    JsonBody(request): JsonBody<NewContract>,
) -> Reply<ContractPublished> {
    let NewContract { contract, draft, ask, r#override } = request;
    check_override(r#override.as_deref())?;
    let (contract, compared) =
        shared.off_the_call_path(move |shared| examine(shared, &contract)).await??;
    let version = contract.version();
    let is_new = store(&shared, &contract, draft, &caller.name).await?;

    let skill = shared.pipeline.find(&caller, contract.id().as_str())?;
    let subject = Subject::skill(&skill);
    let label = Label::from(version);
    // The consumers of a deployment are asked when a build starts.
    let is_ahead = skill.deployment.is_none()
        && version > skill.stable()
        && skill.canary().is_none_or(|canary| canary.version != label);
    let asking = if is_ahead {
        must_agree(&shared, &subject, &label, ask).await?
    } else {
        Asking::default()
    };
    let comparison = compared.as_ref().map_or(String::new(), |(from, diff)| {
        format!("{} with {from}", json!(diff.verdict).as_str().unwrap_or_default())
    });
    let record = |mut next: Release| {
        if is_new {
            next = next.noting("publish", &label, &comparison, now_ms());
        }
        if is_ahead {
            next = asking.open(&next, &label)?;
        }
        if r#override.is_some() {
            next = next.overriding(&label, now_ms());
        }
        let is_clear =
            next.reviews.get(&label).is_none_or(|review| review.waiting_for().is_empty());
        if !draft && is_clear && *next.state_of(version) == VersionState::Draft {
            next = next.mark(version, VersionState::Active, now_ms())?;
        }
        Ok(next.by(&caller.display_name(), r#override.as_deref().unwrap_or_default()))
    };
    let release = change_release(&shared, &subject, record).await?.release;

    let waiting_for = release.reviews.get(&label).map(reviews::waiting_for).unwrap_or_default();
    let (from, diff) = compared.unzip();
    Ok(Json(ContractPublished {
        ok: draft || waiting_for.is_empty(),
        skill: skill.id.to_string(),
        version: version.clone(),
        new: is_new,
        state: release.state_of(version).clone(),
        from,
        diff,
        waiting_for,
    }))
}

fn check_new_state(skill: &Skill, version: &Version, state: &VersionState) -> Result<(), Refusal> {
    // Somewhere on earth it is still yesterday.
    let yesterday = jiff::Timestamp::from_millisecond(now_ms() - DAY_MS).unwrap_or_default();
    match state {
        VersionState::Draft => {
            Err(bad_request("a version is a draft only from its publication").into())
        }
        VersionState::Retired => Ok(()),
        _ if *skill.state_of(version) == VersionState::Draft => Err(Refusal::conflict(
            format!("{} {version} is a draft", skill.id),
            "Publish it without --draft, or retire it.",
        )),
        VersionState::Deprecated { until }
            if *until < jiff::tz::Offset::UTC.to_datetime(yesterday).date() =>
        {
            Err(bad_request(format!("{until} is in the past")).into())
        }
        _ => Ok(()),
    }
}

pub(crate) async fn mark(
    State(shared): App,
    Extension(caller): Who,
    Path((id, version)): Path<(String, String)>,
    JsonBody(request): JsonBody<NewState>,
) -> Reply<StateSet> {
    let NewState { state, force, revision, reason } = request;
    let skill = shared.pipeline.find(&caller, &id)?;
    let version = version_in(&version)?;
    let contract = skill.exact_version(&version)?.published.document();
    check_new_state(&skill, &version, &state)?;
    let is_retiring = state == VersionState::Retired;
    if is_retiring && !force {
        retirement::check_nobody_asks_for(&shared, &caller, &skill, &version).await?;
    }
    let reason = if force { format!("forced {reason}") } else { reason };
    let record = |release: Release| {
        check_revision(
            &Viewer::of_skill(&caller),
            revision,
            skill.deployment.as_ref().map_or(&release, |it| &it.release),
        )?;
        if is_retiring {
            retirement::check_it_has_no_role(&skill.under(release.clone()), &version)?;
        }
        Ok(release.mark(&version, state.clone(), now_ms())?.by(&caller.display_name(), &reason))
    };
    change_release(&shared, &Subject::skill(&skill), record).await?;
    Ok(Json(StateSet { ok: true, skill: skill.id.to_string(), version, state, contract }))
}
