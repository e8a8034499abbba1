use std::collections::HashSet;

use abide::{
    inspect::{self, Log},
    journal::{Event, Record},
    store::Seq,
};

use crate::{
    args,
    exit::{Exit, Result},
    output::{self, json, narrator::Narrator, one_line, words},
};

pub(super) async fn logs(args: args::Logs) -> Result {
    let context = args.target.place.context()?;
    let (store, found) = context.find(&args.target.id).await?;
    // For a subagent, only it and those below it.
    let mut chosen = None;
    if found.agent != found.root {
        let nodes = inspect::tree(&*store, &found.agent).await?;
        chosen = Some(nodes.into_iter().map(|node| node.agent.agent_id).collect::<HashSet<_>>());
    }
    let mut log = Log::new(store.clone(), &found.root, Seq(args.after));
    let mut narrator = Narrator::new(store);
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
            if args.target.place.json {
                json::print(record)?;
            } else {
                print(&mut narrator, record, args.full).await?;
            }
        }
    }
}

async fn print(narrator: &mut Narrator, record: &Record, full: bool) -> Result<()> {
    let who = narrator.who(&record.agent).await;
    for remark in narrator.remarks(record) {
        let what = if full { remark.what.clone() } else { remark.brief() };
        let (seq, time) = (record.seq, words::time(record.at));
        output::print(one_line(&format!("{seq:>4}  {time}  [{who}] {what}")))?;
        for line in remark.text.lines().filter(|_| full) {
            output::print(format_args!("      │ {line}"))?;
        }
    }
    Ok(())
}
