//! Publishing a contract ahead of its workers, and deprecating and retiring a version.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::diff::{Diff, diff};
use skillway_contracts::text::list;
use skillway_contracts::{Contract, Selector, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Skill;
use skillway_registry::{Release, VersionState};

use crate::body;
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::moves::{Asking, change_release, in_force, must_agree};
use crate::releases::usage;
use crate::routes::{App, Who};
use crate::state::RouterState;

/// A version is in use for this long after a call asked for it.
const IN_USE_MS: i64 = 7 * 86_400_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Publish {
    contract: Value,
    #[serde(default)]
    draft: bool,
    #[serde(default)]
    ask: bool,
    r#override: Option<String>,
}

/// The contract, and how it differs from the highest version below it that is in service.
fn examine(
    shared: &RouterState,
    document: Value,
) -> Result<(Contract, Option<(Version, Diff)>), Refusal> {
    let unsound = |error: skillway_contracts::ContractError| bad_request(error.to_string());
    let contract = Contract::from_value(document).map_err(unsound)?;
    contract.compile().map_err(unsound)?;
    let Some(skill) = shared.pipeline.skill(contract.id().as_str()) else {
        return Ok((contract, None));
    };
    let is_served =
        |number| !skill.is_rolled_back(number) && *skill.state_of(number) != VersionState::Draft;
    let Some(before) =
        skill.versions.iter().rfind(|it| it.number < *contract.version() && is_served(&it.number))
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

pub(crate) async fn publish(State(shared): App, Extension(caller): Who, body: Body) -> Reply {
    let Publish { contract, draft, ask, r#override } = body::json(body).await?;
    if r#override.as_ref().is_some_and(|reason| reason.trim().is_empty()) {
        return Err(bad_request("an override needs its reason").into());
    }
    let (contract, compared) =
        shared.off_the_call_path(move |shared| examine(shared, contract)).await??;
    let id = contract.id();
    let version = contract.version();
    let known = shared.pipeline.skill(id.as_str());
    let is_new = known.as_ref().is_none_or(|skill| skill.version(version).is_none());
    if known.as_ref().is_some_and(|skill| *skill.state_of(version) == VersionState::Retired) {
        return Err(Refusal::conflict(
            format!("{id} {version} is retired, and its number cannot be used again"),
            "Give it a new version.",
        ));
    }
    if draft
        && !is_new
        && known.as_ref().is_some_and(|skill| *skill.state_of(version) != VersionState::Draft)
    {
        return Err(Refusal::conflict(
            format!("{id} {version} is already published, so it cannot become a draft"),
            "Publish a draft before you start its workers.",
        ));
    }
    if draft && is_new {
        // Before the contract, so that there is no moment at which a range could reach it.
        let mark = |stored: Option<Release>| {
            let release = stored.unwrap_or_else(|| Release::first(version.clone(), now_ms()));
            Ok::<_, Refusal>(
                release.mark(version, VersionState::Draft, now_ms())?.by(&caller.name, ""),
            )
        };
        shared.registry.update_release(id, mark).await?;
    }
    shared
        .registry
        .publish_contract(&contract)
        .await?
        .map_err(|refusal| Refusal::conflict(refusal, ""))?;
    in_force(&shared, id.as_str(), |skill| skill.version(version).is_some()).await;

    let skill = shared.pipeline.find(&caller, id.as_str())?;
    let is_ahead =
        version > skill.stable() && skill.canary().is_none_or(|canary| canary.version != *version);
    let asking =
        if is_ahead { must_agree(&shared, &skill, version, ask).await? } else { Asking::default() };
    let skill = change_release(&shared, &skill, |mut next| {
        if is_new {
            next = next.noting(
                "publish",
                version,
                compared.as_ref().map_or(String::new(), |(from, diff)| {
                    format!("{} with {from}", json!(diff.verdict)).replace('"', "")
                }),
                now_ms(),
            );
        }
        if is_ahead {
            next = asking.open(&next, version)?;
        }
        if r#override.is_some() {
            next = next.overriding(version, now_ms());
        }
        let is_clear =
            next.reviews.get(version).is_none_or(|review| review.waiting_for().is_empty());
        if !draft && is_clear && *next.state_of(version) == VersionState::Draft {
            next = next.mark(version, VersionState::Active, now_ms())?;
        }
        Ok(next.by(&caller.name, r#override.as_deref().unwrap_or_default()))
    })
    .await?;
    let release = skill.latest_release(None);
    let waiting =
        release.reviews.get(version).map(|review| review.waiting_for()).unwrap_or_default();
    let (from, diff) = compared.unzip();
    Ok(Json(
        json!({"ok": draft || waiting.is_empty(), "skill": id, "version": version, "new": is_new, "state": release.state_of(version), "from": from, "diff": diff, "waiting_for": waiting}),
    ))
}

#[derive(Deserialize)]
struct Mark {
    #[serde(flatten)]
    state: VersionState,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    reason: String,
}

/// The flows and fallbacks that can reach no other version of the skill.
fn dependents(shared: &RouterState, skill: &Skill, version: &Version) -> Vec<String> {
    let table = shared.pipeline.routing.table.load_full();
    let needs_it = |name: &str, selector: &Option<String>| {
        let selector = selector.as_deref().and_then(|text| Selector::parse(text).ok());
        let mut reachable = skill
            .versions
            .iter()
            .filter(|it| selector.as_ref().is_none_or(|selector| selector.matches(&it.number)));
        table.find(name).is_some_and(|named| named.id == skill.id)
            && reachable.clone().count() > 0
            && reachable.all(|it| it.number == *version)
    };
    let stored = table
        .each()
        .filter(|other| other.id != skill.id)
        .flat_map(|other| &other.versions)
        .map(|it| &it.published.stored);
    let contracts =
        stored.filter(|it| it.text.get().contains("\"skill\"")).filter_map(|it| it.parse().ok());
    let depends =
        |it: &Contract| {
            it.spec().fallback.iter().any(|entry| {
                entry.skill.as_ref().is_some_and(|name| needs_it(name, &entry.version))
            }) || it
                .spec()
                .flow
                .iter()
                .flat_map(|flow| &flow.steps)
                .any(|step| needs_it(&step.skill, &step.version))
        };
    contracts.filter(depends).map(|it| format!("{} {}", it.id(), it.version())).collect()
}

pub(crate) async fn mark(
    State(shared): App,
    Extension(caller): Who,
    Path((id, version)): Path<(String, String)>,
    body: Body,
) -> Reply {
    let Mark { state, force, reason } = body::json(body).await?;
    let skill = shared.pipeline.find(&caller, &id)?;
    let version = version_in(&version)?;
    let published = skill
        .version(&version)
        .ok_or_else(|| skill.no_such_version(Some(&Selector::Exact(version.clone()))))?;
    let is_retiring = state == VersionState::Retired;
    let is_last = skill.versions.len() == 1;
    let in_use = |how: String, hint| {
        Refusal::conflict(format!("{} {version} is in use: {how}", skill.id), hint)
    };
    if state == VersionState::Draft {
        return Err(bad_request("a version is a draft only from its publication").into());
    }
    if !is_retiring && *skill.state_of(&version) == VersionState::Draft {
        return Err(Refusal::conflict(
            format!("{} {version} is a draft", skill.id),
            "Publish it without --draft, or retire it.",
        ));
    }
    if let VersionState::Deprecated { until } = state
        && until.to_string()[..]
            < jiff::Timestamp::from_millisecond(now_ms() - 86_400_000)
                .unwrap_or_default()
                .to_string()[..10]
    {
        return Err(bad_request(format!("{until} is in the past")).into());
    }
    if is_retiring && !force {
        let callers = usage::of(&skill, &shared.registry).await?.callers;
        let last_ms = |it: &usage::Use| {
            it.pinned_ms.get(&version).copied().max(is_last.then_some(it.unpinned_ms))
        };
        let recent: Vec<&String> = callers
            .iter()
            // Whoever retires it has usually just replayed calls against it.
            .filter(|(name, _)| **name != caller.name || caller.is_anonymous())
            .filter(|(_, it)| last_ms(it) > Some(now_ms() - IN_USE_MS))
            .map(|(name, _)| name)
            .collect();
        if !recent.is_empty() {
            return Err(in_use(
                format!("{} asked for it in the last 7 days", list(recent, 10)),
                "Wait until they have moved on, which a deprecation asks of them, or pass --force.",
            ));
        }
        let about = (skill.clone(), version.clone());
        let dependents =
            shared.off_the_call_path(move |shared| dependents(shared, &about.0, &about.1)).await?;
        if !dependents.is_empty() {
            return Err(in_use(
                format!("{} depends on it", list(dependents, 10)),
                "Retire those first, or pass --force.",
            ));
        }
    }
    let changed = change_release(&shared, &skill, |release| {
        let skill = skill.under(release.clone());
        let is_serving = (*skill.stable() == version
            && (!is_last || published.is_live() && !published.published.is_flow))
            || skill.stand_in().is_some_and(|it| it.number == version);
        let roles = [
            (is_serving, "it takes the calls that name no version"),
            (skill.canary().is_some_and(|it| it.version == version), "it is the canary"),
            (
                release.graces.values().any(|it| it.version == version),
                "a consumer has been given grace on it",
            ),
        ];
        match roles.into_iter().find(|(holds, _)| *holds && is_retiring) {
            Some((_, role)) => Err(in_use(role.into(), "See skillway rollout status.")),
            None => Ok(release.mark(&version, state.clone(), now_ms())?.by(
                &caller.name,
                &if force { format!("forced {reason}") } else { reason.clone() },
            )),
        }
    });
    Ok(Json(
        json!({"ok": true, "skill": changed.await?.id, "version": version, "state": state, "contract": published.published.stored.text}),
    ))
}
