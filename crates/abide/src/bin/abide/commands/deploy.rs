//! `deploy`: selects the commit of a project that its servers and workers run.

use std::iter;

use abide::{
    deploy::{Deployment, Deployments, Order, Record, Repository},
    host::{self, Context},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Api,
    args::{self, LocationArgs},
    config::user,
    exit::{Exit, Failure, Result},
    output::{self, human, json, note, table},
};

const SHORT_COMMIT_CHARS: usize = 12;

pub(super) async fn dispatch(args: args::Deploy) -> Result {
    match (args.command, args.order) {
        (Some(args::Deployments::List(location)), _) => list(&location).await,
        (Some(args::Deployments::Get { name, location }), _) => get(&name, &location).await,
        (Some(args::Deployments::Rollback { name, to, location }), _) => {
            roll_back(&name, to, &location).await
        }
        (None, Some(order)) => deploy(order, &args.location).await,
        (None, None) => Err(Failure::usage("specify what to deploy with --repo, --ref and --slug")),
    }?;
    Ok(Exit::Finished)
}

async fn deploy(args: args::Order, location: &LocationArgs) -> Result<()> {
    let context = location.context()?;
    context.stores.require_shared()?;
    let repository: Repository = args.repo.parse()?;
    let mut order = Order::new(args.slug, repository.to_string(), args.reference);
    order.path = args.path;
    let deployment = match Api::of(&context)? {
        Some(api) => api.post(&["deployments"], json!(order)).await?,
        None => {
            let deployer = host::deployer(vec![repository])?;
            let deployments = Deployments::new(context.stores.open().await?);
            deployer.deploy(&deployments, order, &user()).await?
        }
    };
    announce(&deployment, location)?;
    // The deploy has succeeded, so a failure to list the other deployments is ignored.
    for Deployment { slug, project, .. } in all(&context).await.unwrap_or_default() {
        if project == deployment.project && slug != deployment.slug {
            tracing::warn!(
                "{slug} deploys project {project:?} too, so its workers share this one's queue: \
                 give each deployment its own project name or store"
            );
        }
    }
    Ok(())
}

async fn roll_back(name: &str, to: Option<u64>, location: &LocationArgs) -> Result<()> {
    let context = location.context()?;
    let deployment = match Api::of(&context)? {
        Some(api) => api.post(&["deployments", name, "rollback"], json!({"to": to})).await?,
        None => stored(&context).await?.rollback(name, to, &user()).await?,
    };
    announce(&deployment, location)
}

fn announce(deployment: &Deployment, location: &LocationArgs) -> Result<()> {
    let Deployment { slug, project, current, .. } = deployment;
    if location.json { json::print(deployment) } else { output::print(&current.commit) }?;
    let (number, source) = (current.number, source(current));
    note(format_args!("{slug} is at release {number} of project {project:?}: {source}"));
    Ok(())
}

async fn all(context: &Context) -> Result<Vec<Deployment>> {
    #[derive(Deserialize)]
    struct Listing {
        deployments: Vec<Deployment>,
    }

    Ok(match Api::of(context)? {
        Some(api) => api.get::<Listing>(&["deployments"]).await?.deployments,
        None => stored(context).await?.list().await?,
    })
}

async fn list(location: &LocationArgs) -> Result<()> {
    let context = location.context()?;
    let deployments = all(&context).await?;
    if location.json {
        return deployments.iter().try_for_each(json::print);
    }
    if deployments.is_empty() {
        note(format_args!("there are no deployments in {}", context.stores.records));
        return Ok(());
    }
    let head = ["NAME", "PROJECT", "RELEASE", "COMMIT", "DEPLOYED", "FROM"].map(str::to_owned);
    let rows = deployments.into_iter().map(|Deployment { slug, project, current, .. }| {
        let [number, commit, age, _, source] = row(&current);
        [slug, project, number, commit, age, source]
    });
    let rows: Vec<_> = iter::once(head).chain(rows).collect();
    table::lay_out(&rows, &[2]).iter().try_for_each(output::print)
}

async fn get(name: &str, location: &LocationArgs) -> Result<()> {
    let context = location.context()?;
    let deployment = match Api::of(&context)? {
        Some(api) => api.get(&["deployments", name]).await?,
        None => stored(&context).await?.get(name).await?,
    };
    if location.json {
        return json::print(&deployment);
    }
    let Deployment { project, current, earlier, .. } = &deployment;
    output::print(output::one_line(&format!(
        "{name} runs project {project:?} at commit {}",
        current.commit
    )))?;
    let head = ["RELEASE", "COMMIT", "DEPLOYED", "BY", "FROM"].map(str::to_owned);
    let rows: Vec<_> = [head, row(current)].into_iter().chain(earlier.iter().map(row)).collect();
    table::lay_out(&rows, &[0]).iter().try_for_each(output::print)
}

async fn stored(context: &Context) -> Result<Deployments> {
    Ok(Deployments::new(context.store_or_empty().await?))
}

fn row(record: &Record) -> [String; 5] {
    let commit = record.commit.chars().take(SHORT_COMMIT_CHARS).collect();
    let age = human::age(record.deployed_at);
    [record.number.to_string(), commit, age, record.by.clone(), source(record)]
}

fn source(Record { repo, reference, path, restores, .. }: &Record) -> String {
    match (restores, path.as_str()) {
        (Some(number), _) => format!("a rollback to release {number}"),
        (None, ".") => format!("{reference} of {repo}"),
        (None, _) => format!("{path} at {reference} of {repo}"),
    }
}
