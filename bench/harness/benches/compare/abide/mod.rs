//! abide's side of each workload, through its public API and with its default settings.

mod appends;
mod crowd;
mod turns;
mod wakes;

use std::{path::Path, sync::Arc};

use abide_store_api::LocalAgentStore;
use abide_store_jsonl::JsonlLocalAgentStore;
use abide_store_postgres::PostgresLocalAgentStore;
use abide_store_sqlite::SqliteLocalAgentStore;
use futures_util::future::try_join_all;

pub(crate) use self::turns::STALLED_LEASE;
use crate::{
    Result,
    trial::{Backend, Order, Workload},
};

type Store = Arc<dyn LocalAgentStore>;

pub(crate) async fn run(Order { trial, place }: Order) -> Result<()> {
    let store = open(trial.backend, &place).await?;
    let report = match trial.workload {
        Workload::Appends => appends::run(&store, trial).await,
        Workload::Reads | Workload::Writes => turns::finish(&store, trial).await,
        Workload::Stall | Workload::Resume => turns::stall(&store, trial).await,
        Workload::Fill => crowd::fill(&store, trial).await,
        Workload::List => crowd::list(&store, trial).await,
        Workload::Claim => crowd::claim(&store, trial).await,
        Workload::Wakes => wakes::run(&store, &open(trial.backend, &place).await?, trial).await,
    };
    report?.deliver()
}

async fn open(backend: Backend, place: &str) -> Result<Store> {
    Ok(match backend {
        Backend::Sqlite => {
            Arc::new(SqliteLocalAgentStore::open(Path::new(place).join("state.db")).await?)
        }
        Backend::Jsonl => Arc::new(JsonlLocalAgentStore::open(place).await?),
        Backend::Postgres => Arc::new(PostgresLocalAgentStore::connect(place).await?),
    })
}

/// Runs each of `jobs` as a task of its own.
async fn side_by_side<T: Send + 'static>(
    jobs: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    try_join_all(jobs.map(tokio::spawn)).await?.into_iter().collect()
}
