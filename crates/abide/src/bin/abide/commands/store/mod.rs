//! `abide store …`.

mod copy;
mod health;
mod import;
mod prune;
mod stats;

use abide::{host::StoreUrl, postgres::PostgresLocalAgentStore};

use crate::{
    args::{LocationArgs, Store},
    exit::{Exit, Failure, Result},
    output::{json, note},
};

pub(super) async fn dispatch(command: Store) -> Result {
    match command {
        Store::Check(location) => health::check(&location).await,
        Store::Repair(location) => health::repair(&location).await,
        Store::Stats(location) => stats::stats(&location).await,
        Store::Migrate(location) => migrate(&location).await,
        Store::Copy(args) => copy::copy(args).await,
        Store::Import(args) => import::import(args).await,
        Store::Prune(args) => prune::prune(args).await,
    }
}

async fn migrate(location: &LocationArgs) -> Result {
    let context = location.context()?;
    for url in context.stores.urls() {
        match url {
            StoreUrl::Postgres(url) => PostgresLocalAgentStore::migrate(url).await?,
            StoreUrl::Remote(url) => {
                return Err(Failure::usage(format!(
                    "cannot migrate {url} over HTTP: run this on the server, with its store's URL"
                )));
            }
            _ => {}
        }
    }
    // Opening an embedded store upgrades it.
    context.stores.open().await?;
    for url in context.stores.urls() {
        if location.json {
            json::print(&serde_json::json!({"store": url.to_string(), "upToDate": true}))?;
        }
        note(format_args!("{url} is up to date"));
    }
    Ok(Exit::Finished)
}
