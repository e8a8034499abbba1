//! `deploy`: which commit of a project its servers and workers run.

use std::iter;

use abide::{
    deploy::{Deployment, Deployments, Order, Record, Repository},
    host::{self, Context},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::Api,
    args::{self, Place},
    config::user,
    exit::{Exit, Failure, Result},
    output::{self, json, note, table, words},
};

const SHORT_COMMIT_CHARS: usize = 12;

pub(super) async fn dispatch(args: args::Deploy) -> Result {
    match (args.command, args.order) {
        (Some(args::Deployments::List(place)), _) => list(&place).await,
        (Some(args::Deployments::Get { name, place }), _) => get(&name, &place).await,
        (Some(args::Deployments::Rollback { name, to, place }), _) => {
            roll_back(&name, to, &place).await
        }
        (None, Some(order)) => deploy(order, &args.place).await,
        (None, None) => Err(Failure::usage("say what to deploy with --repo, --ref and --slug")),
    }?;
    Ok(Exit::Finished)
}

async fn deploy(args: args::Order, place: &Place) -> Result<()> {
    let context = place.context()?;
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
    announce(&deployment, place)?;
    // The deploy has been made, whether or not the others can be listed.
    for Deployment { slug, project, .. } in all(&context).await.unwrap_or_default() {
        if project == deployment.project && slug != deployment.slug {
            tracing::warn!(
                "{slug} deploys project {project:?} too, so its workers share this one's queue: \
                 give each a project name or a store of its own"
            );
        }
    }
    Ok(())
}

async fn roll_back(name: &str, to: Option<u64>, place: &Place) -> Result<()> {
    let context = place.context()?;
    let deployment = match Api::of(&context)? {
        Some(api) => api.post(&["deployments", name, "rollback"], json!({"to": to})).await?,
        None => stored(&context).await?.rollback(name, to, &user()).await?,
    };
    announce(&deployment, place)
}

fn announce(deployment: &Deployment, place: &Place) -> Result<()> {
    let Deployment { slug, project, current, .. } = deployment;
    if place.json { json::print(deployment) } else { output::print(&current.commit) }?;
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

async fn list(place: &Place) -> Result<()> {
    let context = place.context()?;
    let deployments = all(&context).await?;
    if place.json {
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

async fn get(name: &str, place: &Place) -> Result<()> {
    let context = place.context()?;
    let deployment = match Api::of(&context)? {
        Some(api) => api.get(&["deployments", name]).await?,
        None => stored(&context).await?.get(name).await?,
    };
    if place.json {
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
    let age = words::age(record.deployed_at);
    [record.number.to_string(), commit, age, record.by.clone(), source(record)]
}

fn source(Record { repo, reference, path, restores, .. }: &Record) -> String {
    match (restores, path.as_str()) {
        (Some(number), _) => format!("a rollback to release {number}"),
        (None, ".") => format!("{reference} of {repo}"),
        (None, _) => format!("{path} at {reference} of {repo}"),
    }
}
