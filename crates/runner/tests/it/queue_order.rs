//! What moves a tree in its queue, and what ends its delay.

use std::time::Duration;

use abide_runner::queue::Queue;
use abide_store_api::{Change, Timestamp, TreeCommit};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3_600);

async fn set_due(rig: &Rig, agent: &Agent, at: Timestamp) {
    let commit = TreeCommit::new(agent.id().as_tree()).with(Change::SetDue(Some(at)));
    rig.store.commit(commit.into()).await.unwrap();
}

async fn retry_at(rig: &Rig, agent: &Agent) -> Option<Timestamp> {
    inspect::agent(&*rig.store, agent.id()).await.unwrap().retry_at
}

/// Works on the next tree that is due, and returns its agent.
async fn serve(options: &AgentOptions) -> Option<AgentId> {
    let assignment = Queue::new(options).claim().await.unwrap()?;
    Some(assignment.work(options.clone()).wait().await.unwrap().agent_id)
}

#[tokio::test(start_paused = true)]
async fn a_tree_that_is_due_keeps_its_place() {
    let rig = Rig::new();
    let options = rig.options();
    let agents = ["a", "b", "c"].map(|key| Agent::keyed(key, options.clone()));
    agents[0].submit(once("held", [call("deploy", "it")])).await.unwrap();
    serve(&options).await.unwrap();
    for (agent, place) in agents.iter().zip(1..) {
        agent.submit("go").await.unwrap();
        set_due(&rig, agent, Timestamp(place)).await;
    }

    rig.decide(&rig.pending().await[0].id, true).await.unwrap();
    agents[0].submit("more").await.unwrap();
    agents[1].resubmit().await.unwrap();

    for agent in &agents {
        assert_eq!(serve(&options).await.as_ref(), Some(agent.id()));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_resume_ends_the_delay_after_an_outage() {
    let rig = Rig::with(|asked| {
        (asked.prompt == "go" && asked.repeats == 0).then(|| Err(ModelError::transient("busy")))
    });
    let mut options = rig.options();
    options.limits.max_retries = 0;
    let (agent, prompt) = (Agent::new(options.clone()), || Prompt::new("go").key("key"));
    agent.submit(prompt()).await.unwrap();
    serve(&options).await.unwrap();
    let later = Timestamp::now().plus(HOUR);
    set_due(&rig, &agent, later).await;

    agent.submit(prompt()).await.unwrap();
    agent.submit("more").await.unwrap();
    assert_eq!((serve(&options).await, retry_at(&rig, &agent).await), (None, Some(later)));

    let resumed = agent.resubmit().await.unwrap();
    assert_eq!(retry_at(&rig, &agent).await, None);
    serve(&options).await.unwrap();
    assert_eq!(resumed.wait().await.unwrap().status, Status::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_retries_a_run_that_could_not_start() {
    let rig = Rig::new();
    let agent = Agent::new(rig.options());
    agent.submit("go").await.unwrap();
    let assignment = Queue::new(&rig.options()).claim().await.unwrap().unwrap();
    assignment.put_off("the commit is missing").await.unwrap();
    set_due(&rig, &agent, Timestamp::now().plus(HOUR)).await;

    agent.submit("more").await.unwrap();
    assert_eq!(serve(&rig.options()).await.as_ref(), Some(agent.id()));
}
