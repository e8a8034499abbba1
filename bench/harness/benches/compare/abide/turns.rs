//! Measures runs whose model and tool respond instantly.

use std::{
    future,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use abide_runner::{
    Agent, AgentOptions, Block, Effect, Message, Model, ModelError, ModelRequest, OnDelta, Outcome,
    Prompt, Reply, Status, Tool, ToolCall, ToolContext, ToolError, ToolOutput, ToolSpec,
    async_trait, inspect,
    journal::{Event, Record},
};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use super::{Store, spawn_all};
use crate::{
    Result,
    trial::{Report, Trial, Workload, ms_since, random_hex},
};

/// The lease duration for a run that will be killed. It is short because the benchmark must wait
/// for the lease to expire.
pub(crate) const STALLED_LEASE: Duration = Duration::from_secs(2);
const OUTPUT_BYTES: usize = 1024;

/// Runs every agent to completion.
pub(super) async fn finish(store: &Store, trial: Trial) -> Result<Report> {
    let models: Vec<_> = (0..trial.width).map(|_| ToolCallingModel::new(trial, None)).collect();
    let began = Instant::now();
    let outcomes = run_all(store, trial, &models).await?;
    let elapsed_ms = ms_since(began);

    for outcome in outcomes {
        assert_eq!((outcome.status, outcome.tree.calls), (Status::Finished, trial.count as u64));
        let events = inspect::Log::new(store.clone(), &outcome.agent_id, Default::default());
        assert_eq!(stored_results(events).await?, trial.count);
    }
    let latencies_ms = models.iter().flat_map(|model| model.turns_ms()).collect();
    Ok(Report { elapsed_ms, latencies_ms })
}

/// Runs every agent up to its last model request, which is never answered.
pub(super) async fn stall(store: &Store, trial: Trial) -> Result<Report> {
    let stalled = Arc::new(Semaphore::new(0));
    let models: Vec<_> =
        (0..trial.width).map(|_| ToolCallingModel::new(trial, Some(stalled.clone()))).collect();
    tokio::select! {
        all = stalled.acquire_many(trial.width.try_into()?) => all?.forget(),
        outcomes = run_all(store, trial, &models) => {
            return Err(format!("the runs did not stall: {:?}", outcomes?).into());
        }
    }
    let live_turns = if trial.workload == Workload::Resume { 0 } else { trial.count };
    assert!(models.iter().all(|model| model.turns_ms().len() == live_turns));
    Ok(Report::default())
}

/// Starts or resumes a run for each model.
async fn run_all(
    store: &Store,
    trial: Trial,
    models: &[Arc<ToolCallingModel>],
) -> Result<Vec<Outcome>> {
    let effect = if trial.workload == Workload::Writes { Effect::Write } else { Effect::Read };
    let spec = ToolSpec::new("look", "Looks around.", json!({ "type": "object" }));
    let tool: Arc<dyn Tool> = Arc::new(Look(spec.with_effect(effect)));
    spawn_all(models.iter().enumerate().map(|(number, model)| {
        let model: Arc<dyn Model> = model.clone();
        let mut options =
            AgentOptions::new(store.clone(), move |_: &str| Ok(model.clone()), "bench")
                .custom_tools(vec![tool.clone()]);
        if matches!(trial.workload, Workload::Stall | Workload::Resume) && trial.width == 1 {
            options.lease = STALLED_LEASE;
        }
        async move {
            let key = number.to_string();
            let run = Agent::keyed(&key, options).send(Prompt::new("Go.").key(&key)).await?;
            Ok(run.wait().await?)
        }
    }))
    .await
}

async fn stored_results(mut journal: inspect::Log) -> Result<usize> {
    let mut results = 0;
    while let records = journal.read().await?
        && !records.is_empty()
    {
        let is_result = |it: &&Record| matches!(it.event, Event::CallFinished(_));
        results += records.iter().filter(is_result).count();
    }
    Ok(results)
}

/// A model that calls the tool once per turn, for a fixed number of turns.
struct ToolCallingModel {
    turns: usize,
    /// If set, the last request adds a permit here instead of being answered.
    stalled: Option<Arc<Semaphore>>,
    asked_at: Mutex<Vec<Instant>>,
}

impl ToolCallingModel {
    fn new(trial: Trial, stalled: Option<Arc<Semaphore>>) -> Arc<Self> {
        Arc::new(Self { turns: trial.count, stalled, asked_at: Mutex::default() })
    }

    /// Returns the time between each request and the next.
    fn turns_ms(&self) -> Vec<f64> {
        let asked_at = self.asked_at.lock().expect("the lock is not poisoned");
        asked_at.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3).collect()
    }
}

#[async_trait]
impl Model for ToolCallingModel {
    async fn reply(
        &self,
        request: &ModelRequest,
        _: &OnDelta<'_>,
    ) -> std::result::Result<Reply, ModelError> {
        self.asked_at.lock().expect("the lock is not poisoned").push(Instant::now());
        if let Some(Message::Results(results)) = request.messages.last() {
            assert_eq!((results[0].is_error, results[0].output.len()), (false, OUTPUT_BYTES));
        }
        if request.messages.len() / 2 < self.turns {
            return Ok(Reply::new([Block::Call(ToolCall::new("look", json!({})))]));
        }
        let Some(stalled) = &self.stalled else { return Ok(Reply::new([Block::text("Done.")])) };
        stalled.add_permits(1);
        future::pending().await
    }
}

struct Look(ToolSpec);

#[async_trait]
impl Tool for Look {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(
        &self,
        _: Map<String, Value>,
        _: ToolContext,
    ) -> std::result::Result<ToolOutput, ToolError> {
        Ok(random_hex(OUTPUT_BYTES).into())
    }
}
