use std::{future::ready, path::Path};

use abide::{
    Status,
    cursor::FRAMEWORKS,
    foreign::Frameworks,
    host::Intent,
    inspect::{self, AgentSummary, Filter},
    store::overlap,
    tools::checkpoint::Touched,
};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, future::ok};
use jiff::tz::TimeZone;

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{self, human, json, note, table},
};

const DEFAULT_LIMIT: usize = 50;

pub(super) async fn ls(args: args::Ls) -> Result {
    let context = args.location.context()?;
    let store = context.store_or_empty().await?;
    if !args.all {
        context.identify(store.clone(), Intent::Read).await?;
    }
    let args::Filters { since, by, status, touched } = &args.filters;
    let project = (!args.all).then(|| context.project_name());
    let mut filter = Filter::of_project(project).with_statuses(status.clone());
    (filter.since, filter.by) = (since.map(|since| since.resolve(&TimeZone::UTC)), by.clone());
    let touched = touched.as_ref().map(|path| Touched::new(Path::new("."), path));
    let shows_archived = args.all || status.contains(&Status::Archived);
    let limit = args.limit.or((!args.all && !args.location.json).then_some(DEFAULT_LIMIT));
    let frameworks =
        if args.all && touched.is_none() { FRAMEWORKS.clone() } else { Frameworks::default() };

    let (store, touched) = (&store, touched.as_ref());
    let roots = frameworks.roots(&**store, filter).err_into::<Failure>();
    let roots = roots.try_filter(|root| ready(shows_archived || root.status != Status::Archived));
    let roots = match touched {
        None => roots.boxed(),
        Some(touched) => {
            let keep = move |root: AgentSummary| async move {
                Ok(touched.is_changed_by(store, &root.agent_id).await?.then_some(root))
            };
            overlap::each(roots, |_| 12, keep).try_filter_map(ok).boxed()
        }
    };
    // One more root than the limit shows that the listing is truncated.
    let roots = roots.take(limit.map_or(usize::MAX, |limit| limit.saturating_add(1)));
    let mut roots = overlap::each(roots, |_| 1, |root| inspect::recent(&**store, root).err_into());
    let (mut rows, mut listed, mut is_truncated) = (Vec::<[String; 8]>::new(), 0, false);
    while let Some(root) = roots.try_next().await? {
        match root {
            _ if Some(listed) == limit => is_truncated = true,
            root if args.location.json => json::print(&root)?,
            root => rows.push(row(root, args.all)),
        }
        listed += 1;
    }
    if !rows.is_empty() {
        let project = if args.all { "PROJECT" } else { "" };
        let waits = if rows.iter().any(|[.., waits]| !waits.is_empty()) { "WAITS FOR" } else { "" };
        let header = ["ID", "STATUS", "UPDATED", "COST", "BY", project, "NAME", waits];
        rows.insert(0, header.map(str::to_owned));
        table::lay_out(&rows, &[3]).iter().try_for_each(output::print)?;
    } else if !args.location.json && !is_truncated {
        let (name, store) = (context.project_name(), &context.stores.records);
        note(if !args.filters.is_empty() {
            format!("no agent in {store} matches the filters")
        } else if args.all {
            format!("there are no agents in {store}")
        } else {
            format!("the project {name:?} has no agents in {store}; use --all for every project")
        });
    }
    if is_truncated {
        note("there are more agents: pass a higher --limit, or --all");
    }
    if !args.all {
        let hidden = FRAMEWORKS.present_in(&**store).await?.join(", ");
        if !hidden.is_empty() {
            note(format_args!("--all also lists the agents of other frameworks: {hidden}"));
        }
    }
    Ok(Exit::Finished)
}

fn row(root: AgentSummary, with_project: bool) -> [String; 8] {
    let project = if with_project { root.project } else { String::new() };
    let retry = root.retry_at.map(|at| format!(" (retry {})", human::until(at)));
    let mut waits = root.activity.as_ref().map(human::activity).unwrap_or_default();
    if root.queued_runs > 0 {
        waits += &format!(", with {} queued", human::count(root.queued_runs, "follow-up"));
    }
    [
        root.agent_id.to_string(),
        format!("{}{}", root.status, retry.unwrap_or_default()),
        human::age(root.updated_at),
        human::cost(root.cost),
        human::excerpt(&root.framework.or(root.started_by).unwrap_or_default(), 30),
        project,
        root.name,
        waits,
    ]
}
