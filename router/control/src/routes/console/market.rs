//! `/v1/market`: listings, ratings, submissions and authors' points.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::diff::sample_arguments;
use skillway_contracts::{Contract, SkillId};
use skillway_pipeline::identity::{Caller, is_a_name};
use skillway_pipeline::outcome::Failure;

use super::Page;
use crate::market::{Entry, Submission, Submitted};
use crate::refusal::{Refusal, Reply, bad_request, query, version_in};
use crate::releases::usage;
use crate::routes::{App, Who};
use crate::state::RouterState;
use crate::{body, catalog, market};

/// Of skills that are not in the catalog, which nothing else would bound.
const MAX_SUBMITTED: u64 = 1000;

fn may_see(shared: &RouterState, caller: &Caller, id: &SkillId) -> bool {
    shared.pipeline.skill(id.as_str()).map_or_else(
        || caller.admin || caller.may_name(id),
        |skill| catalog::may_see(shared, caller, &skill),
    )
}

fn id_for(shared: &RouterState, caller: &Caller, name: &str) -> Result<SkillId, Failure> {
    let id = shared
        .pipeline
        .find(caller, name)
        .map(|skill| skill.id.clone())
        .or_else(|failure| SkillId::parse(name).map_err(|_| failure))?;
    if may_see(shared, caller, &id) {
        Ok(id)
    } else {
        Err(caller.denied(format_args!("call {id}")))
    }
}

/// With no callers configured, whoever is on loopback says who they are.
fn signature(caller: &Caller, named: Option<String>) -> Result<String, Failure> {
    match named {
        _ if caller.is_anonymous() && !caller.admin => Err(caller.denied("change the marketplace")),
        Some(name) if caller.is_anonymous() => Some(name)
            .filter(|name| is_a_name(name))
            .ok_or_else(|| bad_request("as must be a name of up to 128 bytes")),
        Some(_) => Err(bad_request("as is only for a router with no callers")),
        None => Ok(caller.name.clone()),
    }
}

async fn usage_of(shared: &RouterState, id: &str) -> Result<usage::Record, Refusal> {
    Ok(match shared.pipeline.skill(id) {
        Some(skill) => usage::of(&skill, &shared.registry).await?,
        None => shared.registry.shelf("usage").get(id).await?.unwrap_or_default(),
    })
}

fn stable_contract(shared: &RouterState, id: &str) -> Option<Value> {
    let skill = shared.pipeline.skill(id)?;
    serde_json::from_str(skill.version(skill.stable())?.published.stored.text.get()).ok()
}

async fn card(shared: &RouterState, id: &str, entry: &Entry) -> Result<Value, Refusal> {
    let usage = usage_of(shared, id).await?;
    let contract = stable_contract(shared, id).unwrap_or_default();
    let shown = entry.listing.as_ref().or(entry.submission.as_ref().filter(|_| contract.is_null()));
    Ok(json!({
        "id": id,
        "name": shown.map_or(id, |it| &it.name),
        "description": shown.map_or(contract["description"].clone(), |it| json!(it.description)),
        "version": shown.filter(|_| contract.is_null()).map_or(contract["version"].clone(), |it| json!(it.version)),
        "author": entry.author(),
        "listed": entry.listing.is_some(),
        "in_review": entry.submission.as_ref().is_some_and(|it| it.review.is_none()),
        "served": !contract.is_null(),
        "teams": usage.teams.len(),
        "next_milestone": market::next_milestone(usage.teams.len()),
        "calls": usage.calls,
        "failure_rate": (usage.calls > 0).then(|| usage.faults as f64 / usage.calls as f64),
        "rating": entry.average(),
        "rating_count": entry.ratings.len(),
    }))
}

/// With words, the best matches. Without, what waits for a review, then what is listed, then the rest.
pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    page: Result<Query<Page>, QueryRejection>,
) -> Reply {
    let page = query(page)?;
    let entries = market::entries(&shared.registry).all().await?;
    let question = futures_util::future::OptionFuture::from(
        (!page.q.trim().is_empty()).then(|| shared.search_index.question(page.q.clone())),
    )
    .await;
    let choose = move |shared: &RouterState| {
        let is_found = |id: &str, entry: &Entry| {
            page.finds(id)
                || entry
                    .listing
                    .iter()
                    .chain(&entry.submission)
                    .any(|it| page.finds(&it.name) || page.finds(&it.description))
        };
        let submitted = entries.iter().filter(|(id, entry)| {
            entry.listing.as_ref().or(entry.submission.as_ref()).is_some() && is_found(id, entry)
        });
        let mut first: Vec<_> = submitted
            .filter(|(id, _)| SkillId::parse(id).is_ok_and(|id| may_see(shared, &caller, &id)))
            .collect();
        first.sort_by_key(|(_, entry)| {
            (
                entry.submission.as_ref().is_none_or(|it| it.review.is_some()),
                entry.listing.is_none(),
            )
        });
        let mut ids: indexmap::IndexSet<String> =
            first.into_iter().map(|(id, _)| id.clone()).collect();
        ids.extend(
            question
                .iter()
                .flat_map(|question| catalog::best(shared, &caller, question, 200, None))
                .map(|(skill, _)| skill.id.to_string()),
        );
        let table = shared.pipeline.routing.table.load_full();
        ids.extend(
            table
                .skills()
                .into_iter()
                .filter(|skill| {
                    page.finds(skill.id.as_str()) && catalog::may_see(shared, &caller, skill)
                })
                .map(|skill| skill.id.to_string()),
        );
        (
            ids.len(),
            page.of(ids)
                .map(|id| (entries.get(&id).cloned().unwrap_or_default(), id))
                .collect::<Vec<_>>(),
        )
    };
    let (matching, chosen) = shared.off_the_call_path(choose).await?;
    let cards = futures_util::future::try_join_all(
        chosen.iter().map(|(entry, id)| card(&shared, id, entry)),
    )
    .await?;
    Ok(Json(json!({"matching": matching, "skills": cards})))
}

async fn page_of(shared: &std::sync::Arc<RouterState>, id: &SkillId, entry: Entry) -> Reply {
    let submitted = async |submission: &Option<Submission>| match submission {
        Some(it) => Ok::<_, Refusal>(
            market::contracts(&shared.registry).get(&it.digest).await?.map(|it| it.contract),
        ),
        None => Ok(None),
    };
    let waiting = submitted(&entry.submission).await?;
    let contract = stable_contract(shared, id.as_str())
        .or(submitted(&entry.listing).await?)
        .or(waiting.clone());
    let contract =
        contract.ok_or_else(|| Refusal::not_found(format!("there is no skill {id}"), ""))?;
    let mut page = card(shared, id.as_str(), &entry).await?;
    let sampled = contract.clone();
    page["sample_arguments"] = shared
        .off_the_call_path(move |_| sample_arguments(&Contract::from_value(sampled).ok()?))
        .await?
        .into();
    page["alias"] = id.alias().into();
    page["contract"] = contract;
    page["submitted_contract"] = waiting.into();
    for page in page.as_object_mut().into_iter() {
        page.extend(json!(entry).as_object().cloned().unwrap_or_default());
    }
    Ok(Json(page))
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply {
    let id = id_for(&shared, &caller, &name)?;
    page_of(
        &shared,
        &id,
        market::entries(&shared.registry).get(id.as_str()).await?.unwrap_or_default(),
    )
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Act {
    r#as: Option<String>,
    stars: u8,
    note: String,
    approve: bool,
    digest: Option<String>,
    version: String,
    /// The place of a drift report in its list.
    report: usize,
}

pub(crate) async fn act(
    State(shared): App,
    Extension(caller): Who,
    Path((name, action)): Path<(String, String)>,
    body: Body,
) -> Reply {
    let request: Act = body::json(body).await?;
    let id = id_for(&shared, &caller, &name)?;
    let by = signature(&caller, request.r#as.clone())?;
    let skill = shared.pipeline.find(&caller, id.as_str());
    let change = |stored: Option<Entry>| {
        let mut entry = stored.map_or_else(|| skill.clone().map(|_| Entry::default()), Ok)?;
        match action.as_str() {
            "rate" => entry.rate(&by, request.stars, &request.note)?,
            "review" => {
                entry.review(&by, request.digest.as_deref(), request.approve, &request.note)?
            }
            "report-drift" => {
                let skill = skill.clone()?;
                let version = version_in(&request.version)?;
                skill.version(&version).ok_or_else(|| {
                    skill.no_such_version(Some(&skillway_contracts::Selector::Exact(
                        version.clone(),
                    )))
                })?;
                entry.report_drift(&by, &version, &request.note)?;
            }
            "confirm-fix" => {
                let skill = skill.clone()?;
                let serving: Vec<_> = [skill.stable()]
                    .into_iter()
                    .chain(skill.canary().map(|it| &it.version))
                    .collect();
                entry.confirm_fix(&by, caller.admin, request.report, &serving)?;
            }
            _ => {
                return Err(Refusal::from(bad_request(
                    "the actions are rate, review, report-drift and confirm-fix",
                )));
            }
        }
        Ok(entry)
    };
    page_of(&shared, &id, market::entries(&shared.registry).update(id.as_str(), change).await?)
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submit {
    r#as: Option<String>,
    name: String,
    description: String,
    /// The document, or its text as JSON or YAML.
    contract: Value,
    report: Value,
}

pub(crate) async fn submit(State(shared): App, Extension(caller): Who, body: Body) -> Reply {
    let Submit { r#as, name, description, contract, report } = body::json(body).await?;
    let contract = contract
        .as_str()
        .map_or_else(|| Contract::from_value(contract.clone()), Contract::from_yaml)
        .map_err(|error| bad_request(format!("contract: {error}")))?;
    let id = contract.id();
    let author = signature(&caller, r#as)?;
    if !may_see(&shared, &caller, id) {
        return Err(caller.denied(format_args!("submit {id}")).into());
    }
    let submission =
        Submission::new(&name, &description, &author, &contract, &report).map_err(bad_request)?;
    let entries = market::entries(&shared.registry);
    let contracts = market::contracts(&shared.registry);
    let mut replaced = None;
    if contracts.count().await? >= MAX_SUBMITTED {
        return Err(
            bad_request(format!("the marketplace holds its {MAX_SUBMITTED} contracts")).into()
        );
    }
    let change = |stored: Option<Entry>| {
        let mut entry = stored.unwrap_or_default();
        replaced = entry.submission.as_ref().map(|it| it.digest.clone());
        entry.submit(submission.clone(), caller.admin).map(|()| entry).map_err(Refusal::from)
    };
    let entry = entries.update(id.as_str(), change).await?;
    if let Some(digest) =
        replaced.filter(|digest| entry.listing.as_ref().is_none_or(|it| it.digest != *digest))
    {
        contracts.put(&digest, None).await?;
    }
    contracts.put(contract.digest(), Some(&Submitted { contract: contract.to_value() })).await?;
    page_of(&shared, id, entry).await
}

/// Points are worked out from what is stored, and teams are never forgotten, so none is ever lost.
pub(crate) async fn authors(State(shared): App, Extension(caller): Who) -> Reply {
    #[derive(Default)]
    struct Standing {
        points: u64,
        guardian: u64,
        skills: Vec<Value>,
    }
    let mut all = BTreeMap::<String, Standing>::new();
    for (id, entry) in market::entries(&shared.registry).all().await? {
        if let Some(author) = entry.author() {
            let teams = usage_of(&shared, &id).await?.teams.len();
            let standing = all.entry(author.into()).or_default();
            standing.points += market::points_for(teams);
            if SkillId::parse(&id).is_ok_and(|id| may_see(&shared, &caller, &id)) {
                standing
                    .skills
                    .push(json!({"id": id, "teams": teams, "points": market::points_for(teams)}));
            }
        }
        for report in entry.drift_reports.iter().filter(|it| it.fixed_by.is_some()) {
            let standing = all.entry(report.by.clone()).or_default();
            standing.guardian += 1;
            standing.points += market::GUARDIAN_POINTS;
        }
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, standing)| std::cmp::Reverse(standing.points));
    let describe = |(name, it): (String, Standing)| json!({"name": name, "points": it.points, "guardian_credits": it.guardian, "skills": it.skills});
    Ok(Json(json!({"authors": all.into_iter().map(describe).collect::<Vec<_>>()})))
}
