//! Text from one call is shown only to that call's owner. Others get its code and class.

use serde_json::json;

use crate::assert_mentions;
use crate::support::folder::Folder;
use crate::support::router::Router;
use crate::support::until;

const CARD: &str = "4111-1111-1111-1111";
const SKILLS: &str = r#"
import os, sys
from skillway import skill

@skill(effect="read")
def charge(card_number: str) -> int:
    return int(card_number)

@skill(effect="write")
def crash(card_number: str) -> int:
    print(f"error: cannot use {card_number}", file=sys.stderr, flush=True)
    os._exit(3)
"#;

/// All that the router tells anyone about its skills.
async fn shared_reports(router: &Router) -> String {
    let mut text = router.client.status().await.unwrap().to_string();
    text += &router.client.get(&["v1", "fleet"], &[]).await.unwrap().to_string();
    for skill in ["charge", "crash"] {
        text += &router.client.skill(skill).await.unwrap().to_string();
    }
    text
}

#[tokio::test]
async fn an_exception_that_quotes_an_argument_reaches_no_other_caller() {
    let folder = Folder::new();
    let router = folder.write("cards.py", SKILLS).dev().await;
    router.call_until_ok("charge", json!({"card_number": "1"})).await;
    assert_mentions(router.call("charge", json!({"card_number": CARD})).await, CARD);

    let mut refusal = String::new();
    until("the breaker turns another call away", async || {
        router.call("charge", json!({"card_number": CARD})).await;
        refusal = router.call("charge", json!({"card_number": "x"})).await.to_string();
        refusal.contains("breaker")
    })
    .await;
    for text in [refusal, shared_reports(&router).await] {
        assert_mentions(&text, "execution_failed (ValueError)");
        assert!(!text.contains(CARD), "{text}");
    }
}

#[tokio::test]
async fn a_crashed_childs_last_words_reach_no_other_caller() {
    let folder = Folder::new();
    let router = folder.write("cards.py", SKILLS).dev().await;
    router.call_until_ok("charge", json!({"card_number": "1"})).await;
    let mut reports = String::new();
    until("the crash is reported", async || {
        router.call("crash", json!({"card_number": CARD})).await;
        reports = shared_reports(&router).await;
        reports.contains("exit status: 3")
    })
    .await;
    assert!(!reports.contains(CARD), "{reports}");
}
