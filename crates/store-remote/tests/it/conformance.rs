//! Runs the conformance suite through a server in front of each kind of database.

use abide_store_api::conformance::Fixture;

use crate::support::*;

impl Fixture for Server {
    type Store = Remote;

    async fn open(&self) -> Remote {
        connect_without_retries(self.port).await
    }
}

mod sqlite {
    abide_store_api::conformance!(super::Server::start().await);
}

mod postgres {
    use abide_store_postgres::PostgresLocalAgentStore;
    use abide_test_postgres::Cluster;

    use super::*;

    struct Port(u16);

    impl Fixture for Port {
        type Store = Remote;

        async fn open(&self) -> Remote {
            connect_without_retries(self.0).await
        }
    }

    abide_store_api::conformance!({
        let store = PostgresLocalAgentStore::connect(&Cluster::shared().fresh_url()).await.unwrap();
        Port(serve(guarded(store, Default::default())).await)
    });
}
