//! Measures how quickly one instance of a store is notified of another instance's commit.

use std::time::{Duration, Instant};

use abide_store_api::{Seq, Watch};
use tokio::time::sleep;

use super::{Store, appends::Owner};
use crate::{
    Result,
    trial::{Report, Trial},
};

/// Measures the time from the start of each append by `writer` until `reader`'s `watch` returns.
pub(super) async fn run(writer: &Store, reader: &Store, trial: Trial) -> Result<Report> {
    let owner = Owner::of_new_tree(writer.clone()).await?;
    let mut seen = owner.append(Seq::ZERO).await?;
    let mut latencies_ms = Vec::with_capacity(trial.count);
    for _ in 0..trial.count {
        let watching = async {
            reader.watch(Watch::Tree(owner.tree().clone(), seen.revision)).await?;
            Result::Ok(Instant::now())
        };
        let appending = async {
            // The delay is random so that it cannot synchronise with the store's polling interval.
            sleep(Duration::from_millis(fastrand::u64(10..70))).await;
            Ok((Instant::now(), owner.append(seen.last_seq).await?))
        };
        let (woken_at, (sent_at, receipt)) = tokio::try_join!(watching, appending)?;
        assert!(woken_at > sent_at, "the watch ended before there was a commit");
        latencies_ms.push((woken_at - sent_at).as_secs_f64() * 1e3);
        seen = receipt;
    }
    Ok(Report { elapsed_ms: latencies_ms.iter().sum(), latencies_ms })
}
