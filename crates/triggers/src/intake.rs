//! The one way in: an event becomes a keyed run in a keyed agent.

use abide_runner::{Agent, AgentOptions, Prompt, Result, origin::Origin, queue::Submission};
use serde_json::json;

/// Something that has happened, and that an agent is to act on.
///
/// Its keys need only be unique among those of its origin's kind and name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Where it comes from.
    pub origin: Origin,
    /// Names the agent. Events with the same one continue it, in the order they are accepted.
    pub conversation: String,
    /// Names the event within its conversation. However often it arrives, it runs once.
    pub key: String,
    /// What the agent is asked.
    pub prompt: String,
    /// What to call a new agent in listings. By default, how its prompt begins.
    pub title: Option<String>,
}

impl Event {
    /// An event with no title.
    pub fn new(
        origin: Origin,
        conversation: impl Into<String>,
        key: impl Into<String>,
        prompt: impl Into<String>,
    ) -> Self {
        let (conversation, key, prompt) = (conversation.into(), key.into(), prompt.into());
        Self { origin, conversation, key, prompt, title: None }
    }
}

/// Queues events for a project's workers.
#[derive(Clone)]
pub struct Intake {
    options: AgentOptions,
}

impl Intake {
    /// Of the options, it uses the store, the project's name and the secrets.
    pub fn new(options: AgentOptions) -> Self {
        Self { options }
    }

    /// Stores the event's run in one commit, or finds that it [is not new](Submission::is_new).
    ///
    /// A repeat changes nothing, whatever its prompt. An archived agent is brought back, and a
    /// pruned one begins again with no history.
    pub async fn accept(&self, event: Event) -> Result<Submission> {
        let agent = self.agent(&event);
        let mut prompt = Prompt::new(event.prompt).key(event.key);
        prompt.origin = Some(event.origin);
        agent.submit(prompt).await
    }

    /// Whether [`accept`](Self::accept) would find the event to be a repeat. It writes nothing.
    pub(crate) async fn has_seen(&self, event: &Event) -> Result<bool> {
        self.agent(event).has_key(&event.key).await
    }

    fn agent(&self, Event { origin, conversation, title, .. }: &Event) -> Agent {
        let mut options = self.options.clone();
        options.name.clone_from(title);
        Agent::keyed(&json!(["event", origin.kind, origin.name, conversation]).to_string(), options)
    }
}
