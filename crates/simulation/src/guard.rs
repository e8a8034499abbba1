//! The guard that follows a scenario.

use std::sync::Arc;

use abide_runner::{
    Session, ToolError, async_trait,
    guards::{Decision, Guard, Query, Subject, Verdict},
};

use crate::{fakes::place, fault::Process, scenario::Call};

/// The note that the guard adds to a result.
pub(crate) const NOTE: &str = "checked";

pub(crate) struct FakeGuard(pub(crate) Arc<Process>);

impl FakeGuard {
    fn plan(&self, call: abide_runner::review::Call<'_>) -> Option<Call> {
        call.input.contains_key("place").then(|| self.0.world.scenario.call(place(call.input)))
    }
}

#[async_trait]
impl Guard for FakeGuard {
    fn name(&self) -> &'static str {
        "guard"
    }

    fn applies_to(&self, query: &Query<'_>) -> bool {
        match query.subject {
            Subject::Call(call) => self.plan(call).is_some_and(|it| it.guard_decides.is_some()),
            Subject::Result { call, .. } => self.plan(call).is_some_and(|it| it.guard_adds_note),
            _ => true,
        }
    }

    async fn check(&self, query: &Query<'_>, _: &Session) -> Result<Verdict, ToolError> {
        let verdict = match query.subject {
            Subject::Call(call) => {
                self.0.begin(|oracle| oracle.check_guard(place(call.input), false));
                let decision = self.plan(call).and_then(|it| it.guard_decides).unwrap_or_default();
                Verdict::new(decision, "")
            }
            Subject::Result { call, .. } => {
                self.0.begin(|oracle| oracle.check_guard(place(call.input), true));
                Verdict::default().with_note(NOTE)
            }
            _ => Verdict::default(),
        };
        self.0.world.random_delay().await;
        if verdict.decision == Decision::Failed { Err("it crashed".into()) } else { Ok(verdict) }
    }
}
