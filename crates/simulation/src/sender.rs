//! The sender of a scenario's events, and the checks on its errands.

use std::sync::Arc;

use abide_runner::{
    Effect, async_trait,
    origin::{Errand, ErrandError, Errands, Moment, News, Origin},
};
use serde_json::Value;

use crate::{fault::Process, oracle::Oracle};

/// Returns an origin whose errands are named after their moments and effects.
pub(crate) fn origin() -> Origin {
    Origin::new("simulation", "sender", Value::Null)
        .errand(Moment::Start, "start write", Effect::Write)
        .errand(Moment::Hold, "hold", Effect::Idempotent)
        .errand(Moment::Stall, "stall", Effect::Idempotent)
        .errand(Moment::End, "end", Effect::Idempotent)
        .errand(Moment::End, "end write", Effect::Write)
}

pub(crate) struct Sender(pub(crate) Arc<Process>);

#[async_trait]
impl Errands for Sender {
    async fn run(&self, errand: Errand) -> Result<String, ErrandError> {
        self.0.begin(|oracle| oracle.check_errand(&errand));
        self.0.world.random_delay().await;
        Ok(String::new())
    }
}

impl Oracle {
    fn check_errand(&mut self, Errand { name, call_id, run_id, news, is_repeat, .. }: &Errand) {
        let Some(stored) = self.journal.errands.get_mut(call_id.as_str()) else {
            return self.report(format!("errand {name} began with no intent stored"));
        };
        stored.begun += 1;
        let allowed = if name.ends_with("write") { 1 } else { stored.intents };
        let may_begin =
            !stored.has_result && stored.begun <= allowed && *is_repeat == (stored.intents > 1);
        self.require(may_begin, || format!("errand {name} was repeated although that is not safe"));

        let run = &self.journal.runs[&self.journal.scripts[run_id]];
        let is_true = match news {
            News::Starting => name == "start write" && !run.has_started,
            News::Held { .. } => name == "hold",
            News::Stalled(_) => name == "stall" && run.is_stalled,
            News::Ended { status, .. } => run.conclusion.as_deref() == Some(status.as_str()),
            _ => false,
        };
        self.require(is_true, || {
            format!("errand {name} reports something that is not stored: {news:?}")
        });
    }
}
