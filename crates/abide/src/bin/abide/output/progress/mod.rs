//! Shows a run as it goes: a live tree on a terminal, plain lines elsewhere, or JSON.

mod live;

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use abide::{
    Update,
    store::{AgentId, LocalAgentStore},
};

use self::live::LiveTree;
use super::{json, narrator::Narrator, note};

pub(crate) struct Progress {
    narrator: Narrator,
    style: Style,
}

enum Style {
    Json,
    /// Only what is amiss.
    Quiet,
    Lines,
    Live(LiveTree),
}

impl Progress {
    /// Progress for `root`'s tree. Make it before the run moves, since it starts from the store.
    pub(crate) async fn new(store: Arc<dyn LocalAgentStore>, root: &AgentId, json: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        if json || is_dumb || !io::stderr().is_terminal() {
            return Self::lines(store, json);
        }
        let style = Style::Live(LiveTree::new(&*store, root).await);
        Self { narrator: Narrator::new(store), style }
    }

    /// Progress that can share its output with other runs'.
    pub(crate) fn lines(store: Arc<dyn LocalAgentStore>, json: bool) -> Self {
        Self {
            narrator: Narrator::new(store),
            style: if json { Style::Json } else { Style::Lines },
        }
    }

    pub(crate) fn quiet(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { narrator: Narrator::new(store), style: Style::Quiet }
    }

    pub(crate) async fn show(&mut self, update: Update) {
        match (update, &mut self.style) {
            (Update::AwaitingLease { holder, .. }, _) => {
                note(format_args!("waiting to see whether {holder} is still alive"));
            }
            (Update::Retry { agent, reason, delay, .. }, style) => {
                if let Style::Live(tree) = style {
                    tree.restart_reply(&agent);
                }
                let who = self.narrator.who(&agent).await;
                note(format_args!("[{who}] retries in {:.1}s: {reason}", delay.as_secs_f64()));
            }
            // A reader that has gone is reported with the result. The run goes on meanwhile.
            (Update::Event(record), Style::Json) => _ = json::print(&record),
            (Update::Event(record), Style::Lines) => {
                for remark in self.narrator.remarks(&record).iter().filter(|it| !it.is_detail) {
                    let who = self.narrator.who(&record.agent).await;
                    note(format_args!("[{who}] {}", remark.brief()));
                }
            }
            (Update::Event(record), Style::Live(tree)) => tree.apply(&record),
            (
                Update::Text { agent, text, .. } | Update::Reasoning { agent, text, .. },
                Style::Live(tree),
            ) => {
                tree.hear(&agent, &text);
            }
            _ => {}
        }
    }

    /// Brings the live tree up to date on the screen.
    pub(crate) fn tick(&mut self) {
        if let Style::Live(tree) = &mut self.style {
            tree.draw();
        }
    }
}
