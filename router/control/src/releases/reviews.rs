//! A review of a version or a build, as notices and reports show it.

use skillway_contracts::diff::{Change, Diff, Kind};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::Skill;
use skillway_registry::{Answer, Label, Review, Standing};

use super::subject::{SkillChange, Subject};
use crate::api::reviews::{
    AnswerKind, ConsumerStanding, Delivery, LoggedCalls, PrivateStanding, ReviewReport,
};

const MAX_CHANGES_IN_ADVICE: usize = 20;
/// Of one build's review.
const MAX_SKILLS_DESCRIBED: usize = 50;

pub(crate) fn waiting_for(review: &Review) -> Vec<String> {
    review.waiting_for().into_iter().map(String::from).collect()
}

/// The reviews as `caller` may see them: all for an admin, and otherwise its own. It can take a moment.
pub(crate) fn seen_by(caller: &Caller, subject: &Subject) -> Vec<ReviewReport> {
    let may_see =
        |skill: &Skill| caller.admin || subject.deployment.is_none() || caller.may_name(&skill.id);
    subject
        .release
        .reviews
        .iter()
        .filter(|(_, review)| caller.admin || review.consumers.contains_key(&caller.name))
        .flat_map(|(label, review)| describe(subject, label, review, may_see))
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

/// One report for each skill that the review is about, and that `is_wanted`.
pub(super) fn describe(
    subject: &Subject,
    label: &Label,
    review: &Review,
    is_wanted: impl Fn(&Skill) -> bool,
) -> Vec<ReviewReport> {
    let changes = subject.changes(&review.from, label);
    let wanted = changes
        .iter()
        .filter(|change| review.is_about(&change.skill.id) && is_wanted(&change.skill));
    wanted
        .take(MAX_SKILLS_DESCRIBED)
        .map(|change| describe_change(subject, label, review, change))
        .collect()
}

fn describe_change(
    subject: &Subject,
    version: &Label,
    review: &Review,
    change: &SkillChange,
) -> ReviewReport {
    let skill = &change.skill;
    let mut diff = change.diff();
    let how_to_stay_compatible = advice(subject, skill, version, review, diff.as_ref());
    if let Some(diff) = &mut diff {
        diff.changes.extend(
            review.drift.iter().map(|(place, message)| Change::behavioural(place, message)),
        );
    }
    let waiting_for = waiting_for(review);
    ReviewReport {
        skill: skill.id.to_string(),
        deployment: subject.deployment.as_ref().map(|it| it.name.clone()),
        revision: subject.release.revision(),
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

fn advice(
    subject: &Subject,
    skill: &Skill,
    version: &Label,
    review: &Review,
    diff: Option<&Diff>,
) -> Vec<String> {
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
    let pin = if subject.deployment.is_some() { "X-Skill-Build: " } else { "X-Skill-Version: v" };
    advice.push(format!("Try the new version now, with {pin}{version}"));
    advice.push(format!(
        "Or stay on the old one for as long as it is served, with {pin}{}",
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
