use abide_store_api::conformance::Fixture;

use crate::support::{Site, Store};

impl Fixture for Site {
    type Store = Store;

    async fn open(&self) -> Store {
        self.store().await
    }
}

abide_store_api::conformance!(Site::new());
