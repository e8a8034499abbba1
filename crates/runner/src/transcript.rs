//! Renders the end of a tree's journal as Markdown, for a person to review.
//!
//! The text depends only on what is stored: not on the clock, the machine or the settings.

mod entries;

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use abide_store_api::{
    AgentId, Change, EventRange, LocalAgentStore, RunId, Seq, StoreExt, TreeCommit, TreeId,
    copy::COPYING, overlap,
};
use futures_util::{StreamExt, stream};

use self::entries::{MAX_MESSAGE_BYTES, quote};
use crate::{
    Result,
    checkpoint::History,
    driver::read_run,
    inspect::{self, Log},
    journal::{Event, Record, codec},
    load,
    markdown::code,
    records::ORIGIN,
};

/// The most events that a transcript shows.
const MAX_EVENTS: u64 = 1_000;
/// The most text that the events may take. GitHub does not render a much larger file.
const MAX_BYTES: usize = 256 << 10;

/// The result of [`render`].
#[non_exhaustive]
pub struct Transcript {
    /// The conversation of each run, with the subagents' in sections of their own.
    pub markdown: String,
    /// The tree's checkpoints, from which its diff can be computed.
    pub history: History,
}

/// Returns whether `commit` ends or suspends a root agent's run, and so outdates its transcript.
pub fn is_outdated_by(commit: &TreeCommit) -> bool {
    let puts_root = |change: &Change| {
        matches!(change, Change::PutAgent(agent, _)
            if agent.parent.is_none() && agent.origin == ORIGIN && agent.status != COPYING)
    };
    commit.changes.iter().any(puts_root)
        && commit.events().any(|event| matches!(event.kind.as_str(), "runEnded" | "suspended"))
}

/// Renders the latest 1,000 events of a tree, or as many as fit in 256 KiB.
///
/// Returns `None` if the tree does not exist, has no events, or belongs to another kind of program.
///
/// # Errors
///
/// Fails like [`inspect::agent`].
pub async fn render(store: &Arc<dyn LocalAgentStore>, id: &TreeId) -> Result<Option<Transcript>> {
    let root = id.root();
    let is_ours = store.agent(&root).await?.is_some_and(|it| it.record.origin == ORIGIN);
    let tree = store.tree(id).await?;
    let Some(tree) = tree.filter(|tree| is_ours && tree.last_seq > Seq::ZERO) else {
        return Ok(None);
    };
    let skipped = Seq(tree.last_seq.0.saturating_sub(MAX_EVENTS));
    let (mut log, mut records) = (Log::new(store.clone(), &root, skipped), Vec::new());
    loop {
        let page = log.read().await?;
        if page.is_empty() {
            break;
        }
        records.extend(page);
    }

    let name = load::agent(&**store, &root).await?.1.body.name;
    let mut blocks = vec![
        format!("# {}", code(&name)),
        format!("The transcript of agent {}. abide generates this file.", code(root.as_str())),
    ];
    let (sections, omitted) = sections(&**store, id, &records).await?;
    if let Some(last) = omitted.or((skipped > Seq::ZERO).then_some(skipped)) {
        blocks.push(format!("The events up to number {last} are left out. `abide logs` has them."));
    }
    for Section { heading, entries, .. } in sections {
        blocks.push(heading);
        blocks.extend(entries.into_iter().rev());
    }

    let history = if skipped == Seq::ZERO {
        let checkpoints = records.into_iter().filter_map(|record| match record.event {
            Event::Checkpointed(checkpoint) => Some(checkpoint),
            _ => None,
        });
        History::new(store.clone(), id.clone(), checkpoints.collect())
    } else {
        inspect::checkpoints(store, &root).await?
    };
    Ok(Some(Transcript { markdown: blocks.join("\n\n") + "\n", history }))
}

/// The text of one run.
struct Section {
    first: Seq,
    heading: String,
    /// The latest entry is first.
    entries: Vec<String>,
}

/// Renders `records` from the latest backwards, until they fill [`MAX_BYTES`]. Returns the sections
/// in the order in which their runs were queued, and the latest event that did not fit.
async fn sections(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    records: &[Record],
) -> Result<(Vec<Section>, Option<Seq>)> {
    let tools = entries::tool_names(records);
    let (mut by_run, mut size_bytes, mut omitted) = (HashMap::<RunId, Section>::new(), 0, None);
    // The runs are in the order in which the loop needs them.
    let (mut runs, mut seen) = (Vec::new(), HashSet::new());
    for record in records.iter().rev().filter(|record| seen.insert(&record.run)) {
        runs.push(Ok((record.agent.clone(), record.run.clone())));
    }
    let start = |(agent, run): (AgentId, RunId)| async move {
        Section::new(store, tree, &agent, &run).await
    };
    let mut started = overlap::each(stream::iter(runs), |_| 1, start);
    'records: for record in records.iter().rev() {
        if size_bytes > MAX_BYTES {
            omitted = Some(record.seq);
            break;
        }
        let section = match by_run.entry(record.run.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacancy) => {
                let section = started.next().await.expect("every run has a section")?;
                size_bytes += section.heading.len();
                vacancy.insert(section)
            }
        };
        for entry in entries::of(&record.event, &tools).into_iter().rev() {
            size_bytes += entry.len();
            if size_bytes > MAX_BYTES {
                omitted = Some(record.seq);
                break 'records;
            }
            section.entries.push(entry);
        }
    }
    let mut sections: Vec<Section> = by_run.into_values().collect();
    sections.sort_by_key(|section| section.first);
    Ok((sections, omitted))
}

impl Section {
    /// Starts a section with the run's details and its prompt, however old that is.
    async fn new(
        store: &dyn LocalAgentStore,
        tree: &TreeId,
        agent: &AgentId,
        run: &RunId,
    ) -> Result<Self> {
        let (row, agent) = (read_run(store, run).await?, load::agent(store, agent).await?.1);
        let title = match &agent.parent {
            None => format!("## Run {}", row.turn),
            Some(_) => {
                format!("### Subagent {} ({})", code(&agent.body.name), code(agent.id.as_str()))
            }
        };
        let mut facts = Vec::new();
        facts.extend(row.started_by().map(|name| format!("- Started by {}", code(name))));
        let queued_at = jiff::Timestamp::from_millisecond(row.body.created_at.0).ok();
        facts.extend(queued_at.map(|at| format!("- Queued at {at:.0}")));
        facts.extend(row.body.model.as_deref().map(|model| format!("- Model: {}", code(model))));
        let total = row.body.total;
        let cost = total.cost().map_or_else(|| "unknown".to_owned(), |cost| cost.to_string());
        // The record of an unfinished subagent lags behind its journal.
        if agent.parent.is_none() || !row.status.is_unfinished() {
            let (steps, tokens) = (total.steps, total.usage.total_tokens());
            facts.push(format!("- Steps: {steps}, tokens: {tokens}, cost: {cost}"));
        }
        let mut blocks = vec![title, facts.join("\n")];

        let first = store.event(tree, EventRange::Run(run.clone(), 0)).await?;
        if let Some(stored) = &first
            && let Event::RunQueued(request) = codec::decode(store, tree, stored).await?
        {
            blocks.push(quote("**Prompt**", &request.prompt, MAX_MESSAGE_BYTES));
            let names: Vec<_> = request.attachments.iter().map(|it| it.name()).collect();
            if !names.is_empty() {
                blocks.push(format!("Attached: {}", code(&names.join(", "))));
            }
        }
        let first = first.map_or(Seq::ZERO, |event| event.seq);
        Ok(Self { first, heading: blocks.join("\n\n"), entries: Vec::new() })
    }
}
