//! `skillway eval`: whether the right skill is picked, with the right arguments. No skill is called.

mod chooser;

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::text::clip;

use crate::expect::Likeness;
use crate::suite::{Choice, Selection};
use crate::{Check, Error, Outcome, Progress, Report, Rig, Subject, Suite, catalog};
pub use chooser::Model;
use chooser::{Catalog, Pick};

const UNUSABLE: &str = "an unusable answer";

/// How to evaluate. Start from the default.
#[non_exhaustive]
#[allow(missing_docs, reason = "the command's flags describe them")]
pub struct Options {
    /// With none, Skillway's own search picks.
    pub model: Option<Model>,
    pub max_tools: usize,
    pub concurrency: usize,
    pub min_accuracy: f64,
    pub baseline: Option<Report>,
    /// A skill, and another description for it.
    pub compare: Option<(String, String)>,
    pub self_correct: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            model: None,
            max_tools: 128,
            concurrency: 4,
            min_accuracy: 0.9,
            baseline: None,
            compare: None,
            self_correct: false,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Judged {
    say: String,
    expected: String,
    got: String,
    /// `None` where search cannot be held to the case.
    right: Option<bool>,
    detail: String,
    /// Whether a call that was refused for its arguments was right at the second try.
    corrected: Option<bool>,
}

/// What is wrong with a pick, and the error that a router would answer it with, if any.
struct Miss(String, Option<Value>);

fn judge(catalog: &Catalog, wanted: &Choice, pick: &Pick) -> Result<(), Miss> {
    let miss = |detail: String| Err(Miss(detail, None));
    let (name, arguments) = match pick {
        Pick::Words(words) if wanted.clarify && !words.contains(['?', '？', '؟']) => {
            return miss(format!("it asked no question: {:?}", clip(words, 100)));
        }
        Pick::Words(words) if wanted.skill.is_some() => {
            return miss(format!(
                "it picked no skill{}",
                if words.is_empty() {
                    String::new()
                } else {
                    format!(", and said {:?}", clip(words, 100))
                }
            ));
        }
        Pick::Words(_) => return Ok(()),
        Pick::Unusable(why) => return miss(why.clone()),
        Pick::Skill { name, arguments } => (name, arguments),
    };
    let Some(contract) = catalog.find(name) else {
        return miss(format!("it picked {:?}, which is no skill", clip(name, 80)));
    };
    let is = |name: &Option<String>| name.as_ref().map(|name| crate::is_named(contract, name));
    if !is(&wanted.skill).or(is(&wanted.not_skill).map(|is| !is)).unwrap_or(false) {
        return miss(format!("it picked {}", contract.id()));
    }
    let (Some(sent), Some(_), Ok(checker)) = (arguments, &wanted.skill, contract.compile()) else {
        return Ok(());
    };
    let checked = checker.arguments(if sent.is_empty() { b"{}" } else { sent.as_bytes() }).map_err(|problems| {
        let error = json!({"ok": false, "error": "invalid_parameters", "detail": problems.to_string(), "hint": problems.hint()});
        Miss(format!("its arguments would be refused: {problems}"), Some(error))
    })?;
    let repaired: Value =
        serde_json::from_slice(checked.rewritten.as_deref().unwrap_or(sent.as_bytes()))
            .unwrap_or_default();
    let likeness = Likeness { allows_more: true, ..Likeness::default() };
    wanted
        .arguments
        .as_ref()
        .and_then(|wanted| likeness.difference("arguments", wanted, &repaired))
        .map_or(Ok(()), miss)
}

async fn try_case(catalog: &Catalog, case: &Selection, options: &Options) -> Result<Judged, Error> {
    let (wanted, mut messages) = (&case.expect, Model::opening(&case.say));
    let tools = if options.model.is_some() {
        catalog.tools(&case.say, options.max_tools)
    } else {
        Vec::new()
    };
    let pick = match &options.model {
        Some(model) => model.ask(&mut messages, &tools).await?,
        None => catalog.search(&case.say),
    };
    let (verdict, mut corrected) = (judge(catalog, wanted, &pick), None);
    if let (Err(Miss(_, Some(error))), Some(model), true) =
        (&verdict, &options.model, options.self_correct)
    {
        let id = messages.last().map(|message| message["tool_calls"][0]["id"].clone());
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": error.to_string()}));
        corrected = Some(judge(catalog, wanted, &model.ask(&mut messages, &tools).await?).is_ok());
    }
    let id = |name: &String| {
        catalog.find(name).map_or_else(|| clip(name, 80).into(), |it| it.id().to_string())
    };
    let unnamed = if wanted.clarify { "a question" } else { "no call" };
    let expected = wanted
        .skill
        .as_ref()
        .map(id)
        .or(wanted.not_skill.as_ref().map(|name| format!("not {}", id(name))))
        .unwrap_or(unnamed.into());
    let got = match &pick {
        Pick::Skill { name, .. } => id(name),
        Pick::Words(_) => "no call".into(),
        Pick::Unusable(_) => UNUSABLE.into(),
    };
    // Search has no way to ask, and finds something for nearly any words.
    let can_be_judged = options.model.is_some() || !(wanted.clarify || wanted.no_call);
    let (right, detail) = (
        can_be_judged.then_some(verdict.is_ok()),
        verdict.err().map_or_else(|| got.clone(), |miss| miss.0),
    );
    Ok(Judged {
        say: case.say.clone(),
        detail: if can_be_judged { detail } else { "only a model can be held to this".into() },
        expected,
        got,
        right,
        corrected,
    })
}

async fn try_all(
    catalog: &Catalog,
    suite: &Suite,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Vec<Judged>, Error> {
    let tries = stream::iter(&suite.selection)
        .map(|case| try_case(catalog, case, options))
        .buffered(options.concurrency.max(1));
    let tell = |(index, judged): &(usize, Result<Judged, Error>)| {
        if let Ok(judged) = judged {
            let mark =
                judged.right.map_or("unchecked", |right| if right { "ok" } else { "MISSED" });
            progress(&format!(
                "[{}/{}] {mark:<10}{:?}: {}",
                index + 1,
                suite.selection.len(),
                clip(&judged.say, 70),
                judged.detail
            ));
        }
    };
    tries.enumerate().inspect(tell).map(|(_, judged)| judged).try_collect().await
}

/// The cases that were right, and those that were judged.
fn score(cases: &[Judged]) -> (usize, usize) {
    (
        cases.iter().filter(|it| it.right == Some(true)).count(),
        cases.iter().filter(|it| it.right.is_some()).count(),
    )
}

/// The gain in accuracy on the same cases, with Agresti and Min's 95% interval for paired proportions.
fn comparison(old: &[Judged], new: &[Judged]) -> (f64, [f64; 2], Value) {
    let changed = |from: bool| {
        old.iter()
            .zip(new)
            .filter(move |(a, b)| (a.right, b.right) == (Some(from), Some(!from)))
            .map(|(it, _)| &it.say)
    };
    let (gained, lost, cases) =
        (changed(false).count() as f64, changed(true).count() as f64, score(old).1 as f64);
    let (centre, margin) = (
        (gained - lost) / (cases + 2.0),
        1.96 * (gained + lost + 1.0 - (gained - lost).powi(2) / (cases + 2.0)).sqrt()
            / (cases + 2.0),
    );
    let lists = json!({"gained": changed(false).collect::<Vec<_>>(), "lost": changed(true).collect::<Vec<_>>()});
    (
        (gained - lost) / cases.max(1.0),
        [(centre - margin).max(-1.0), (centre + margin).min(1.0)],
        lists,
    )
}

async fn compare(
    catalog: &Catalog,
    (name, description): &(String, String),
    cases: &[Judged],
    suite: &Suite,
    options: &Options,
    progress: Progress<'_>,
) -> Result<(Check, Value), Error> {
    let id = catalog
        .find(name)
        .ok_or_else(|| format!("there is no skill {name} to compare descriptions of"))?
        .id();
    let reworded = |contract: &Contract| {
        let mut document = contract.to_value();
        document["description"] = description.as_str().into();
        if contract.id() == id {
            Contract::from_value(document).map_err(|error| error.to_string())
        } else {
            Ok(contract.clone())
        }
    };
    progress(&format!("Again, with the other description of {id}:"));
    let other = try_all(
        &Catalog::new(catalog.contracts.iter().map(reworded).collect::<Result<_, _>>()?),
        suite,
        options,
        progress,
    )
    .await?;
    let (gain, [low, high], mut details) = comparison(cases, &other);
    let verdict = if low > 0.0 {
        "better"
    } else if high < 0.0 {
        "worse"
    } else {
        "not shown to differ"
    };
    let detail = format!(
        "it is {verdict}: {} right against {}, {:+.1} points (95% interval {:+.1} to {:+.1})",
        score(&other).0,
        score(cases).0,
        gain * 100.0,
        low * 100.0,
        high * 100.0
    );
    (details["skill"], details["gain"], details["interval"], details["verdict"]) =
        (json!(id), gain.into(), json!([low, high]), verdict.into());
    Ok((Check::new("selection", "the other description", high >= 0.0, detail), details))
}

/// Tries every selection case against the stable version of every skill.
pub async fn run(
    rig: &Rig,
    suite: &Suite,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Report, Error> {
    if suite.selection.is_empty() {
        return Err(Error::Setup(
            "there are no selection cases; they go under selection in a scenario file".into(),
        ));
    }
    let catalog = Catalog::new(
        catalog(&rig.client)
            .await?
            .into_iter()
            .filter_map(|(contract, is_stable)| is_stable.then_some(contract))
            .collect(),
    );
    if let Some(problem) = rig.problems().first() {
        return Err(format!("the folder is not whole: {problem}").into());
    }
    if let Some(unknown) = suite
        .selection
        .iter()
        .filter_map(|case| case.expect.skill.as_ref())
        .find(|name| catalog.find(name).is_none())
    {
        return Err(
            format!("a selection case expects {unknown}, and there is no such skill").into()
        );
    }
    let chooser = options
        .model
        .as_ref()
        .map_or("offline: Skillway's own search, and no model".into(), |model| {
            format!("the model {}", model.name)
        });
    let before: Vec<Judged> = match &options.baseline {
        Some(baseline) if baseline.details["chooser"] != chooser => {
            return Err(format!("the baseline was not made by {chooser}").into());
        }
        Some(baseline) => serde_json::from_value(baseline.details["cases"].clone())
            .map_err(|error| format!("the baseline: {error}"))?,
        None => Vec::new(),
    };
    let offered = catalog.contracts.len();
    progress(&format!(
        "Choosing among {offered} skill{} ({chooser}).",
        if offered == 1 { "" } else { "s" }
    ));
    let cases = try_all(&catalog, suite, options, progress).await?;
    if let Some(first) = cases.first().filter(|_| cases.iter().all(|it| it.got == UNUSABLE)) {
        return Err(first.detail.clone().into());
    }
    let (right, judged) = score(&cases);
    if judged == 0 {
        return Err(Error::Setup(
            "there are no selection cases that search can be held to; name a model with --endpoint"
                .into(),
        ));
    }

    let (accuracy, mut subjects, mut overall) = (
        right as f64 / judged as f64,
        Vec::<Subject>::new(),
        Subject::named("selection", Vec::new()),
    );
    let (mut confused, mut regressions) = (BTreeMap::<(&str, &str), u64>::new(), Vec::new());
    for (case, judged) in suite.selection.iter().zip(&cases) {
        let is_miss = judged.right == Some(false);
        let has_regressed = is_miss
            && before.iter().any(|it| {
                (&it.say, &it.expected, it.right) == (&judged.say, &judged.expected, Some(true))
            });
        let why = [
            (case.past_failure && is_miss, "; this has failed before"),
            (has_regressed, "; it was right in the baseline"),
        ]
        .iter()
        .filter(|it| it.0)
        .map(|it| it.1)
        .collect::<String>();
        let mut check =
            Check::new("selection", &judged.say, judged.right, format!("{}{why}", judged.detail));
        check.outcome = if is_miss && why.is_empty() { Outcome::Tolerated } else { check.outcome };
        regressions.extend(has_regressed.then_some(&judged.say));
        if is_miss && judged.expected != judged.got {
            *confused.entry((&judged.expected, &judged.got)).or_default() += 1;
        }
        if let Some(contract) = catalog
            .find(&judged.expected)
            .filter(|it| subjects.iter().all(|known| known.id != it.id().as_str()))
        {
            subjects.push(Subject::of(contract));
        }
        subjects
            .iter_mut()
            .find(|it| it.id == judged.expected)
            .unwrap_or(&mut overall)
            .checks
            .push(check);
    }
    let mut confused: Vec<Value> = confused
        .into_iter()
        .map(|((expected, got), count)| json!({"expected": expected, "got": got, "count": count}))
        .collect();
    confused.sort_by_key(|it| std::cmp::Reverse(it["count"].as_u64()));
    let retried: Vec<bool> = cases.iter().filter_map(|it| it.corrected).collect();
    let corrections = options.self_correct.then(
        || json!({"refused": retried.len(), "corrected": retried.iter().filter(|it| **it).count()}),
    );
    let mut details = json!({"chooser": chooser, "offline": options.model.is_none(), "accuracy": accuracy, "confused": confused, "regressions": regressions, "self_correction": corrections, "cases": cases});
    let detail = format!(
        "{right} of {judged} ({:.1}%; {chooser}); {:.0}% must be",
        accuracy * 100.0,
        options.min_accuracy * 100.0
    );
    overall.checks.push(Check::new(
        "selection",
        "accuracy",
        accuracy >= options.min_accuracy,
        detail,
    ));
    if let Some(other) = &options.compare {
        let (check, comparison) =
            compare(&catalog, other, &cases, suite, options, progress).await?;
        overall.checks.push(check);
        details["comparison"] = comparison;
    }
    subjects.push(overall);
    Ok(Report::new("eval", subjects, details))
}
