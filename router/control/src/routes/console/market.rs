//! `/v1/market`: listings, ratings, submissions and authors' points.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures_util::future::try_join_all;
use indexmap::IndexSet;
use serde_json::Value;
use skillway_contracts::diff::sample_arguments;
use skillway_contracts::{Contract, SkillId};
use skillway_pipeline::identity::{Caller, is_a_name};
use skillway_pipeline::outcome::Failure;

use crate::api::console::{Page, has_words};
use crate::api::market::{
    Author, AuthorList, AuthoredSkill, Card, Listing, MarketAction, MarketList, NewSubmission,
};
use crate::market::{Entry, Submission, Submitted, is_published};
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::usage;
use crate::routes::extract::{App, JsonBody, Parameters, Who};
use crate::search::Question;
use crate::state::RouterState;
use crate::{catalog, market};

/// Of skills that are not in the catalog, which nothing else would bound.
const MAX_SUBMITTED: u64 = 1000;
const MAX_SEARCH_RESULTS: usize = 200;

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
        _ if (caller.is_anonymous() || caller.is_an_end_user()) && !caller.admin => {
            Err(caller.denied("change the marketplace"))
        }
        Some(name) if caller.is_anonymous() => Some(name)
            .filter(|name| is_a_name(name))
            .ok_or_else(|| bad_request("as must be a name of up to 128 bytes")),
        Some(_) => Err(bad_request("as is only for a router with no callers")),
        None => Ok(caller.name.clone()),
    }
}

async fn usage_of(shared: &RouterState, id: &str) -> Result<usage::Record, Refusal> {
    Ok(match shared.pipeline.skill(id) {
        Some(skill) => usage::of(shared, &skill).await?,
        None => usage::stored(shared, id).await?,
    })
}

fn stable_contract(shared: &RouterState, id: &str) -> Option<Value> {
    let skill = shared.pipeline.skill(id)?;
    Some(skill.stable_version()?.published.document())
}

fn current(shared: &RouterState, id: &str, stored: Option<Entry>) -> Entry {
    stored.unwrap_or_default().beside(shared.pipeline.skill(id).as_deref())
}

async fn all_entries(shared: &RouterState) -> Result<BTreeMap<String, Entry>, Refusal> {
    let stored = market::entries(&shared.registry).all().await?;
    let counted = |(id, entry): (String, Entry)| (id.clone(), current(shared, &id, Some(entry)));
    Ok(stored.into_iter().map(counted).collect())
}

async fn card(shared: &RouterState, id: &str, entry: &Entry) -> Result<Card, Refusal> {
    let usage = usage_of(shared, id).await?;
    let served = stable_contract(shared, id);
    let shown = entry.listing.as_ref().or(entry.submission.as_ref().filter(|_| served.is_none()));
    let in_contract = |key: &str| served.as_ref()?[key].as_str().map(String::from);
    let served_version = in_contract("version").and_then(|text| version_in(&text).ok());
    let stable_digest = shared
        .pipeline
        .skill(id)
        .and_then(|skill| Some(skill.stable_version()?.published.stored.digest.clone()));
    let calls = usage.calls.saturating_sub(usage.refused);
    Ok(Card {
        id: id.into(),
        name: shown.map_or(id, |it| &it.name).into(),
        description: shown.map(|it| it.description.clone()).or(in_contract("description")),
        version: served_version.or(shown.map(|it| it.version.clone())),
        author: entry.author().map(String::from),
        listed: entry.listing.is_some(),
        reviewed: entry
            .listing
            .as_ref()
            .is_some_and(|it| stable_digest.is_none_or(|digest| digest == it.digest)),
        in_review: entry.is_in_review(),
        served: served.is_some(),
        teams: usage.teams.len(),
        next_milestone: market::next_milestone(usage.teams.len()),
        calls,
        failure_rate: (calls > 0).then(|| usage.faults as f64 / calls as f64),
        rating: entry.average(),
        rating_count: entry.ratings.len(),
    })
}

/// What waits for a review, then what is listed, then the best matches for the words, then the rest.
fn matching_ids(
    shared: &RouterState,
    caller: &Caller,
    entries: &BTreeMap<String, Entry>,
    page: &Page,
    question: Option<&Question>,
) -> IndexSet<String> {
    let is_found = |id: &str, entry: &Entry| {
        let mut submissions = entry.listing.iter().chain(&entry.submission);
        page.id.as_ref().is_none_or(|only| only == id)
            && submissions
                .any(|it| has_words(&format!("{id} {} {}", it.name, it.description), &page.q))
    };
    let mut submitted: Vec<_> = entries
        .iter()
        .filter(|(id, entry)| is_found(id, entry))
        .filter(|(id, _)| SkillId::parse(id).is_ok_and(|id| may_see(shared, caller, &id)))
        .collect();
    submitted.sort_by_key(|(_, entry)| (!entry.is_in_review(), entry.listing.is_none()));

    let mut ids: IndexSet<String> = submitted.into_iter().map(|(id, _)| id.clone()).collect();
    if let Some(question) = question {
        let best = catalog::best(shared, caller, question, MAX_SEARCH_RESULTS, None);
        ids.extend(best.iter().map(|(skill, _)| skill.id.to_string()));
    }
    for skill in shared.pipeline.routing.table.load_full().skills() {
        if !skill.is_internal()
            && page.finds(skill.id.as_str())
            && catalog::may_see(shared, caller, skill)
        {
            ids.insert(skill.id.to_string());
        }
    }
    ids
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<Page>,
) -> Reply<MarketList> {
    let mut entries = all_entries(&shared).await?;
    let question = match page.q.trim() {
        "" => None,
        words => Some(shared.search_index.question(words.into()).await),
    };
    let choose = move |shared: &RouterState| {
        let ids = matching_ids(shared, &caller, &entries, &page, question.as_ref());
        let matching = ids.len();
        let with_entry = |id: String| (entries.remove(&id).unwrap_or_default(), id);
        (matching, Vec::from_iter(page.of(ids).map(with_entry)))
    };
    let (matching, chosen) = shared.off_the_call_path(choose).await?;
    let skills = try_join_all(chosen.iter().map(|(entry, id)| card(&shared, id, entry))).await?;
    Ok(Json(MarketList { matching, skills }))
}

async fn contract_of(
    shared: &RouterState,
    digest: Option<&String>,
) -> Result<Option<Value>, Refusal> {
    let Some(digest) = digest else { return Ok(None) };
    Ok(market::contracts(&shared.registry).get(digest).await?.map(|it| it.contract))
}

fn digests_of(entry: Option<&Entry>) -> Vec<String> {
    let submissions =
        entry.into_iter().flat_map(|entry| entry.listing.iter().chain(&entry.submission));
    submissions.map(|it| it.digest.clone()).collect()
}

async fn forget_unused_contracts(
    shared: &RouterState,
    before: &[String],
    entry: &Entry,
) -> Result<(), Refusal> {
    let in_use = digests_of(Some(entry));
    let unused = before
        .iter()
        .filter(|digest| !in_use.contains(digest))
        .map(|digest| (digest.clone(), None));
    Ok(market::contracts(&shared.registry).put_many(Vec::from_iter(unused)).await?)
}

/// `withdrawn` names a contract to show if there is no other.
async fn listing(
    shared: &Arc<RouterState>,
    id: &SkillId,
    entry: Entry,
    withdrawn: Option<&String>,
) -> Reply<Listing> {
    let submitted_contract =
        contract_of(shared, entry.submission.as_ref().map(|it| &it.digest)).await?;
    let contract = stable_contract(shared, id.as_str())
        .or(contract_of(shared, entry.listing.as_ref().map(|it| &it.digest)).await?)
        .or(submitted_contract.clone())
        .or(contract_of(shared, withdrawn).await?)
        .ok_or_else(|| Refusal::not_found(format!("there is no skill {id}"), ""))?;
    let sampled = contract.clone();
    let sample = move |_: &RouterState| sample_arguments(&Contract::from_value(sampled).ok()?);
    Ok(Json(Listing {
        card: card(shared, id.as_str(), &entry).await?,
        sample_arguments: shared.off_the_call_path(sample).await?,
        alias: id.alias(),
        contract,
        submitted_contract,
        entry,
    }))
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<Listing> {
    let id = id_for(&shared, &caller, &name)?;
    let entry = market::entries(&shared.registry).get(id.as_str()).await?;
    listing(&shared, &id, current(&shared, id.as_str(), entry), None).await
}

pub(crate) async fn act(
    State(shared): App,
    Extension(caller): Who,
    Path((name, action)): Path<(String, String)>,
    JsonBody(request): JsonBody<MarketAction>,
) -> Reply<Listing> {
    let id = id_for(&shared, &caller, &name)?;
    let by = signature(&caller, request.r#as.clone())?;
    let has_read = |it: &Submission| {
        request.digest.as_ref().is_none_or(|digest| *digest == it.digest)
            && request.submitted.is_none_or(|time| time == it.time)
            && request.listed.is_none_or(|listed| listed == it.is_approved())
    };
    let served = || shared.pipeline.find(&caller, id.as_str());
    let mut digests_before = Vec::new();
    let change = |stored: Option<Entry>| -> Result<Entry, Refusal> {
        digests_before = digests_of(stored.as_ref());
        let mut entry = current(&shared, id.as_str(), stored);
        if entry.owner().is_none() {
            served()?;
        }
        match action.as_str() {
            "rate" => entry.rate(&by, request.stars, &request.note)?,
            "review" => entry.review(&by, has_read, request.approve, &request.note)?,
            "withdraw" => entry.withdraw(&by, caller.admin, has_read)?,
            "report-drift" => {
                let version = version_in(&request.version)?;
                served()?.exact_version(&version)?;
                entry.report_drift(&by, &version, &request.note)?;
            }
            "confirm-fix" => {
                let skill = served()?;
                let mut serving = vec![skill.stable()];
                serving.extend(skill.canary_version().map(|it| &it.number));
                entry.confirm_fix(&by, caller.admin, request.report, &serving)?;
            }
            _ => {
                return Err(bad_request(
                    "the actions are rate, review, withdraw, report-drift and confirm-fix",
                )
                .into());
            }
        }
        Ok(entry)
    };
    let entry = market::entries(&shared.registry).update(id.as_str(), change).await?;
    // A skill that nobody serves is known only by its contract, so the answer is made first.
    let shown = listing(&shared, &id, entry.clone(), digests_before.first()).await;
    forget_unused_contracts(&shared, &digests_before, &entry).await?;
    if shared.pipeline.skill(id.as_str()).is_none() {
        let is_nobodys = |entry: &Entry| entry.owner().is_none();
        market::entries(&shared.registry).remove_if(id.as_str(), is_nobodys).await?;
    }
    shown
}

pub(crate) async fn submit(
    State(shared): App,
    Extension(caller): Who,
    JsonBody(request): JsonBody<NewSubmission>,
) -> Reply<Listing> {
    let NewSubmission { r#as, name, description, contract, report } = request;
    let contract = match serde_json::from_str::<String>(contract.get()) {
        Ok(text) => Contract::from_yaml(&text),
        Err(_) => Contract::from_json(contract.get().as_bytes()),
    };
    let contract = contract.map_err(|error| bad_request(format!("contract: {error}")))?;
    let id = contract.id();
    let author = signature(&caller, r#as)?;
    if !may_see(&shared, &caller, id) {
        return Err(caller.denied(format_args!("submit {id}")).into());
    }
    let mut submission =
        Submission::new(&name, &description, &author, &contract, &report).map_err(bad_request)?;
    let served = shared.pipeline.skill(id.as_str());
    submission.was_unserved = served.is_none();
    let contracts = market::contracts(&shared.registry);
    if contracts.count().await? >= MAX_SUBMITTED {
        return Err(
            bad_request(format!("the marketplace holds its {MAX_SUBMITTED} contracts")).into()
        );
    }
    let mut digests_before = Vec::new();
    let change = |stored: Option<Entry>| -> Result<Entry, Refusal> {
        digests_before = digests_of(stored.as_ref());
        let mut entry = current(&shared, id.as_str(), stored);
        // Its listed author may submit the next version before any worker has it.
        let is_unrelated =
            served.as_ref().is_some_and(|skill| !is_published(skill, contract.digest()));
        if is_unrelated && entry.author() != Some(&author) {
            let detail = format!(
                "{id} is served, but with another contract than this; submit one of its versions, or choose another name"
            );
            return Err(Refusal::not_now(detail));
        }
        entry.submit(submission.clone(), caller.admin)?;
        Ok(entry.without_own_credit())
    };
    let entry = market::entries(&shared.registry).update(id.as_str(), change).await?;
    forget_unused_contracts(&shared, &digests_before, &entry).await?;
    contracts.put(contract.digest(), Some(&Submitted { contract: contract.to_value() })).await?;
    listing(&shared, id, entry, None).await
}

/// Points are worked out from what is stored, and teams are never forgotten, so none is ever lost.
pub(crate) async fn authors(State(shared): App, Extension(caller): Who) -> Reply<AuthorList> {
    let mut by_name = BTreeMap::<String, Author>::new();
    for (id, entry) in all_entries(&shared).await? {
        if let Some(name) = entry.author() {
            let teams = usage_of(&shared, &id).await?.teams.len();
            let points = market::points_for(teams);
            let author = by_name.entry(name.into()).or_default();
            author.points += points;
            if SkillId::parse(&id).is_ok_and(|id| may_see(&shared, &caller, &id)) {
                author.skills.push(AuthoredSkill { id, teams, points });
            }
        }
        for report in entry.drift_reports.iter().filter(|it| it.fixed_by.is_some()) {
            let reporter = by_name.entry(report.by.clone()).or_default();
            reporter.guardian_credits += 1;
            reporter.points += market::GUARDIAN_POINTS;
        }
    }
    let mut authors: Vec<Author> =
        by_name.into_iter().map(|(name, it)| Author { name, ..it }).collect();
    authors.sort_by_key(|author| std::cmp::Reverse(author.points));
    Ok(Json(AuthorList { authors }))
}
