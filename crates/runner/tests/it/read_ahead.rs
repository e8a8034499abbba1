//! Quick reads, which share the commit of the reply that asks for them.

use crate::support::*;

/// Returns a prompt that makes one call in each turn.
fn turns<const N: usize>(tool: &str, labels: [&str; N]) -> String {
    script("root", labels.map(|label| vec![call(tool, label)]))
}

/// Returns how many commits a run of three turns makes, excluding those that queue, start and end
/// it.
async fn commits(tool: &str, label: &str) -> usize {
    let rig = Rig::new();
    assert_eq!(answer(&rig.options(), &turns(tool, [label; 3])).await, format!("root({label})"));
    rig.wire.state().commits.len() - 3
}

#[tokio::test(start_paused = true)]
async fn only_a_read_that_has_proved_quick_shares_its_replys_commit() {
    assert_eq!(commits("look", "quick").await, 2 + 1 + 1);
    assert_eq!(commits("look", "slow").await, 2 + 2 + 2);
    assert_eq!(commits("put", "quick").await, 2 + 2 + 2);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_hangs_does_not_keep_its_reply_from_the_store() {
    let (rig, prompt) = (Rig::new(), turns("look", ["quick", "quick to hang"]));
    rig.kill_at("quick to hang", &rig.options(), &prompt);
    assert_eq!(answer(&rig.options(), &prompt).await, "root(quick to hang)");
    assert_eq!(rig.asked(), ["root/0", "root/1", "root/2"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_owner_stores_a_reply_before_it_trusts_any_tool() {
    let (rig, prompt) = (Rig::new(), turns("look", ["quick", "quick", "quick"]));
    rig.kill_at("root/2", &rig.options(), &prompt);
    answer(&rig.options(), &prompt).await;
    // The claim, the reply, its result and the answer.
    assert_eq!(rig.wire.state().commits.len(), 4);
}
