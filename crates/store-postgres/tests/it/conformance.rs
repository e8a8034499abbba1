//! Runs the conformance suite, both directly and through a pooler.

use std::sync::LazyLock;

use abide_store_api::conformance::Fixture;
use abide_store_postgres::PostgresLocalAgentStore;
use abide_test_postgres::{Cluster, PgBouncer};

struct Url(String);

impl Fixture for Url {
    type Store = PostgresLocalAgentStore;

    async fn open(&self) -> Self::Store {
        PostgresLocalAgentStore::connect(&self.0).await.unwrap()
    }
}

mod direct {
    use super::*;

    abide_store_api::conformance!(Url(Cluster::shared().fresh_url()));
}

/// Connects through a pooler to a server whose default settings are the worst case for the store.
mod pooled {
    use super::*;

    static SERVERS: LazyLock<(PgBouncer, Cluster)> = LazyLock::new(|| {
        let cluster = Cluster::new(
            "default_transaction_isolation = serializable\nsynchronous_commit = off\nsearch_path = ''",
        );
        (PgBouncer::new(&cluster, 4), cluster)
    });

    abide_store_api::conformance!(Url(SERVERS.0.fresh_url()));
}
