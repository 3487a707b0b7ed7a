use super::*;

fn v(major: u64) -> Label {
    Label::from(&Version::new(major, 0, 0))
}

#[test]
fn a_promotion_can_be_undone_once() {
    let promoted =
        Release::first(v(1), 0).start(v(2), Plan::Percent(10), 1).unwrap().promote(2).unwrap();
    assert_eq!((&promoted.stable, promoted.state), (&v(2), RolloutState::Promoted));
    let undone = promoted.rollback(3).unwrap();
    assert_eq!((&undone.stable, &undone.rolled_back[..]), (&v(1), &[v(2)][..]));
    assert_eq!(undone.rollback(4), Err(RolloutError::NothingToUndo));
    assert!(undone.start(v(2), Plan::Percent(5), 5).unwrap().rolled_back.is_empty());
}

#[test]
fn one_rollout_runs_at_a_time() {
    let running = Release::first(v(1), 0).start(v(2), Plan::Percent(10), 1).unwrap();
    assert_eq!(running.start(v(3), Plan::Percent(10), 2), Err(RolloutError::AlreadyRunning(v(2))));
    assert_eq!(running.set(101, false, 2), Err(RolloutError::BadPercent(101)));
}

#[test]
fn a_decision_outranks_a_later_first_publication_and_a_slow_clock() {
    let decided = Release::first(v(1), 100).start(v(2), Plan::Percent(10), 200).unwrap();
    assert!(decided.supersedes(&Release::first(v(2), 900)));
    assert!(Release::first(v(1), 100).supersedes(&Release::first(v(2), 900)));
    assert!(decided.rollback(50).unwrap().supersedes(&decided));
}

fn held() -> Release {
    let asked = Release::first(v(1), 0).ask(&v(2), &["a".into(), "b".into()], 1).unwrap();
    asked.start(v(2), Plan::Percent(10), 2).unwrap()
}

#[test]
fn silence_and_rejection_hold_a_release_and_grace_runs_from_its_start() {
    let (week, late) = (7 * 86_400_000, 30 * 86_400_000);
    let release = held().answer(&v(2), "a", Answer::Grace(week as u64), "", 3).unwrap();
    assert_eq!(
        (release.proceed(late), release.promote(late)),
        (None, Err(RolloutError::Held(v(2))))
    );
    let release = release.answer(&v(2), "b", Answer::Reject, "", late).unwrap();
    assert_eq!(release.proceed(late), None);
    assert_eq!(
        release.answer(&v(2), "b", Answer::Grace(week as u64 + 1), "", late),
        Err(RolloutError::GraceTooLong)
    );

    let running =
        release.answer(&v(2), "b", Answer::Accept, "", late).unwrap().proceed(late).unwrap();
    assert_eq!(
        (running.state, &running.graces["a"]),
        (RolloutState::Running, &Grace { version: v(1), until_ms: late + week })
    );
    assert!(running.proceed(late + week).unwrap().graces.is_empty());
}

#[test]
fn rolling_back_a_held_release_leaves_the_last_promotion_alone() {
    let promoted = held().overriding(&v(2), 3).proceed(4).unwrap().promote(5).unwrap();
    let held =
        promoted.ask(&v(3), &["a".into()], 6).unwrap().start(v(3), Plan::Percent(5), 7).unwrap();
    let ended = held.rollback(8).unwrap();
    assert_eq!((&ended.stable, ended.held()), (&v(2), None));
}

#[test]
fn a_move_keeps_what_a_later_release_has_stored() {
    let mut stored = serde_json::json!(held());
    stored["later"] = "kept".into();
    let moved = serde_json::from_value::<Release>(stored).unwrap().rollback(9).unwrap();
    assert_eq!(serde_json::json!(moved)["later"], "kept");
}

#[test]
fn a_shorter_list_of_consumers_is_not_consent_and_dismissing_one_is_recorded() {
    let asked_again = held().ask(&v(2), &[], 3).unwrap();
    assert_eq!(asked_again.reviews[&v(2)].waiting_for(), ["a", "b"]);
    let dismissed = asked_again.dismiss("a", 4);
    assert_eq!(dismissed.reviews[&v(2)].waiting_for(), ["b"]);
    assert_eq!(dismissed.events.last().unwrap().action, "dismiss");
}

#[test]
fn a_rollback_undoes_the_promotion_and_not_a_release_that_was_held_before_it() {
    let promoted = held().start(v(3), Plan::Percent(5), 3).unwrap().promote(4).unwrap();
    assert_eq!(promoted.rollback(5).unwrap().stable, v(1));
}

#[test]
fn the_revision_follows_the_history_and_not_bookkeeping() {
    let mut release = held();
    release.last_event = release.events.pop();
    assert!(release.revision() > Release::first(v(1), 0).revision());
    assert_eq!(release.touched(99).revision(), release.revision());
}
