//! A review of a version, as notices and reports show it.

use skillway_contracts::Version;
use skillway_contracts::diff::{Change, Diff, Kind, diff};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::Skill;
use skillway_registry::{Answer, Review, Standing};

use crate::api::reviews::{
    AnswerKind, ConsumerStanding, Delivery, LoggedCalls, PrivateStanding, ReviewReport,
};

const MAX_CHANGES_IN_ADVICE: usize = 20;

/// `None` if either is not in the catalog. It can take a moment, so keep it off the call path.
pub(crate) fn diff_of(skill: &Skill, from: &Version, to: &Version) -> Option<Diff> {
    let contract = |number| skill.version(number)?.published.stored.parse().ok();
    diff(&contract(from)?, &contract(to)?).ok()
}

pub(crate) fn waiting_for(review: &Review) -> Vec<String> {
    review.waiting_for().into_iter().map(String::from).collect()
}

/// A skill's reviews as `caller` may see them: all for an admin, and otherwise its own.
pub(crate) fn seen_by(caller: &Caller, skill: &Skill) -> Vec<ReviewReport> {
    let reviews = skill.release.iter().flat_map(|release| &release.reviews);
    reviews
        .filter(|(_, review)| caller.admin || review.consumers.contains_key(&caller.name))
        .map(|(version, review)| describe(skill, version, review))
        .map(|report| if caller.admin { report } else { narrowed_to(&caller.name, report) })
        .collect()
}

/// Leaves, of the other consumers, only their names and answers.
pub(super) fn narrowed_to(consumer: &str, mut report: ReviewReport) -> ReviewReport {
    for other in report.consumers.iter_mut().filter(|it| it.name != consumer) {
        other.private = None;
    }
    report
}

pub(super) fn describe(skill: &Skill, version: &Version, review: &Review) -> ReviewReport {
    let mut diff = diff_of(skill, &review.from, version);
    let how_to_stay_compatible = advice(skill, version, review, diff.as_ref());
    if let Some(diff) = &mut diff {
        diff.changes.extend(
            review.drift.iter().map(|(place, message)| Change::behavioural(place, message)),
        );
    }
    let waiting_for = waiting_for(review);
    ReviewReport {
        skill: skill.id.to_string(),
        from: review.from.clone(),
        version: version.clone(),
        diff,
        due: jiff::Timestamp::from_millisecond(review.due_ms()).ok(),
        overdue: now_ms() > review.due_ms() && !waiting_for.is_empty(),
        held: review.plan.is_some(),
        overridden: review.overridden,
        released: review.released_ms.is_some(),
        waiting_for,
        consumers: review
            .consumers
            .iter()
            .map(|(name, it)| standing_of(name, it, review))
            .collect(),
        logged_calls: logged_calls(review, |_| true),
        how_to_stay_compatible,
    }
}

fn standing_of(name: &str, standing: &Standing, review: &Review) -> ConsumerStanding {
    let (answer, grace_ms) = match standing.answer {
        Some(Answer::Accept) => (Some(AnswerKind::Accept), None),
        Some(Answer::Grace(ms)) => (Some(AnswerKind::Grace), Some(ms)),
        Some(_) => (Some(AnswerKind::Reject), None),
        None => (None, None),
    };
    let notice = &standing.notice;
    let private = PrivateStanding {
        grace_ms,
        note: standing.note.clone(),
        logged_calls: logged_calls(review, |caller| caller == name),
        notice: Delivery {
            delivered: notice.delivered,
            attempts: notice.attempts,
            error: notice.error.clone(),
        },
    };
    ConsumerStanding { name: name.into(), answer, private: Some(private) }
}

fn logged_calls(review: &Review, counts_caller: impl Fn(&str) -> bool) -> LoggedCalls {
    let mut sum = LoggedCalls::default();
    for (caller, [checked, would_fail]) in review.logged.values().flatten() {
        if counts_caller(caller) {
            sum.checked += checked;
            sum.would_fail += would_fail;
        }
    }
    sum
}

fn advice(skill: &Skill, version: &Version, review: &Review, diff: Option<&Diff>) -> Vec<String> {
    let mut advice: Vec<String> = diff
        .iter()
        .flat_map(|diff| &diff.changes)
        .filter(|change| change.kind <= Kind::Unknown)
        .take(MAX_CHANGES_IN_ADVICE)
        .map(|change| format!("Adapt to this: {}: {}", change.place, change.message))
        .collect();
    advice.extend(
        review.drift.iter().map(|(place, message)| format!("Adapt to this: {place} {message}")),
    );
    advice.push(format!("Try the new version now, with X-Skill-Version: v{version}"));
    advice.push(format!(
        "Or stay on the old one for as long as it is served, with X-Skill-Version: v{}",
        review.from
    ));
    if review.released_ms.is_none() {
        advice.push(format!(
            "Then answer: skillway consumer accept|reject|grace {} --version {version}",
            skill.id
        ));
    }
    advice
}
