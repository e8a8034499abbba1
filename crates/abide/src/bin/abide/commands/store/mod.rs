//! `abide store …`.

mod copy;
mod health;
mod import;
mod prune;
mod stats;

use abide::{host::StoreUrl, postgres::PostgresLocalAgentStore};

use crate::{
    args::{Place, Store},
    exit::{Exit, Failure, Result},
    output::note,
};

pub(super) async fn dispatch(command: Store) -> Result {
    match command {
        Store::Check(place) => health::check(&place).await,
        Store::Repair(place) => health::repair(&place).await,
        Store::Stats(place) => stats::stats(&place).await,
        Store::Migrate(place) => migrate(&place).await,
        Store::Copy(args) => copy::copy(args).await,
        Store::Import(args) => import::import(args).await,
        Store::Prune(args) => prune::prune(args).await,
    }
}

async fn migrate(place: &Place) -> Result {
    let context = place.context()?;
    for url in context.stores.urls() {
        match url {
            StoreUrl::Postgres(url) => PostgresLocalAgentStore::migrate(url).await?,
            StoreUrl::Remote(url) => {
                return Err(Failure::usage(format!(
                    "cannot migrate {url} over HTTP: do it on the server, with its own store's URL"
                )));
            }
            _ => {}
        }
    }
    // An embedded store is brought up to date by being opened.
    context.stores.open().await?;
    context.stores.urls().for_each(|url| note(format_args!("{url} is up to date")));
    Ok(Exit::Finished)
}
