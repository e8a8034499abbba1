use std::collections::HashSet;

use abide::{
    inspect::{self, Log},
    journal::{Event, Record},
    store::Seq,
};

use crate::{
    args,
    exit::{Exit, Result},
    output::{self, events::EventFormatter, human, json, one_line},
};

pub(super) async fn logs(args: args::Logs) -> Result {
    let (_, store, found) = args.target.location.locate(&args.target.id).await?;
    // For a subagent, print only its own events and those of its descendants.
    let mut chosen = None;
    if found.agent != found.root {
        let nodes = inspect::tree(&*store, &found.agent).await?;
        chosen = Some(nodes.into_iter().map(|node| node.agent.agent_id).collect::<HashSet<_>>());
    }
    let mut log = Log::new(store.clone(), &found.root, Seq(args.after));
    let mut formatter = EventFormatter::new(store);
    loop {
        let records = if args.follow { log.follow().await? } else { log.read().await? };
        if records.is_empty() {
            return Ok(Exit::Finished);
        }
        for record in &records {
            if let Some(chosen) = &mut chosen {
                if !chosen.contains(&record.agent) {
                    continue;
                }
                if let Event::SubagentStarted { child_agent_id, .. } = &record.event {
                    chosen.insert(child_agent_id.clone());
                }
            }
            if args.target.location.json {
                json::print(record)?;
            } else {
                print(&mut formatter, record, args.full).await?;
            }
        }
    }
}

async fn print(formatter: &mut EventFormatter, record: &Record, full: bool) -> Result<()> {
    let label = formatter.label(&record.agent).await;
    for line in formatter.lines(record) {
        let what = if full { line.what.clone() } else { line.brief() };
        let (seq, time) = (record.seq, human::time(record.at));
        output::print(one_line(&format!("{seq:>4}  {time}  [{label}] {what}")))?;
        for line in line.text.lines().filter(|_| full) {
            output::print(format_args!("      │ {line}"))?;
        }
    }
    Ok(())
}
