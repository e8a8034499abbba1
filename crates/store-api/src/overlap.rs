//! Overlaps store calls that no single query can replace, so that they share their round trips.
//!
//! The calls run in groups, and a whole group ends before any of its results is returned. Unlike
//! with [`StreamExt::buffered`], a call that is not being polled therefore never keeps a
//! connection from the code that handles those results.

use futures_util::{
    Stream, StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};

/// The total weight of the calls that run at the same time. A read of one record weighs 1.
pub const CAPACITY: usize = 100;

/// The size of the first group of [`each`], and the factor by which its groups grow.
const GROWTH: usize = 8;

/// Awaits `reads`, up to [`CAPACITY`] at a time, and returns their results in order.
///
/// # Errors
///
/// Returns the error of the first read that fails.
pub async fn all<T, E, F>(reads: Vec<F>) -> Result<Vec<T>, E>
where
    F: Future<Output = Result<T, E>>,
{
    let (mut results, mut reads) = (Vec::with_capacity(reads.len()), reads.into_iter());
    while reads.len() > 0 {
        let group: Vec<_> = reads.by_ref().take(CAPACITY).collect();
        for result in join_all(group).await {
            results.push(result?);
        }
    }
    Ok(results)
}

/// Makes `call` for each of `items`, and yields the results in order.
///
/// A group ends when the `weight` of its items reaches [`CAPACITY`]. The first groups are small, so
/// that little is wasted if only a few results are wanted.
///
/// # Examples
///
/// ```
/// use abide_store_api::{LocalAgentStore, Result, StoreExt, TreeQuery, overlap};
/// use futures_util::TryStreamExt;
///
/// # async fn example(store: &dyn LocalAgentStore) -> Result<()> {
/// let trees = store.all_trees(TreeQuery::default());
/// let roots = overlap::each(trees, |_| 1, |tree| async move { store.agent(&tree.id.root()).await });
/// let roots: Vec<_> = roots.try_collect().await?;
/// # Ok(()) }
/// ```
pub fn each<'a, T, U, E, F>(
    items: impl Stream<Item = Result<T, E>> + Send + 'a,
    weight: fn(&T) -> usize,
    call: impl FnMut(T) -> F + Send + 'a,
) -> BoxStream<'a, Result<U, E>>
where
    T: Send + 'a,
    U: Send + 'a,
    E: Send + 'a,
    F: Future<Output = Result<U, E>> + Send + 'a,
{
    let start = (items.fuse().boxed(), call, GROWTH);
    let groups = stream::unfold(start, move |(mut items, mut call, size)| async move {
        let (mut group, mut room) = (Vec::new(), CAPACITY);
        while group.len() < size && room > 0 {
            let Some(item) = items.next().await else { break };
            room = item.as_ref().map_or(0, |item| room.saturating_sub(weight(item)));
            let started = item.map(&mut call);
            group.push(async move { started?.await });
        }
        if group.is_empty() {
            return None;
        }
        let results = join_all(group).await;
        Some((stream::iter(results), (items, call, (size * GROWTH).min(CAPACITY))))
    });
    groups.flatten().boxed()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn results_keep_their_order_and_no_call_is_left_waiting() {
        for (weight, expected_peak) in [((|_| 1) as fn(&u32) -> usize, 100), (|_| 30, 4)] {
            let (running, peak) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
            let items = stream::iter((0..500).map(Ok).chain([Err(500)]));
            let mut results = each(items, weight, |n| async move {
                peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::task::yield_now().await;
                running.fetch_sub(1, SeqCst);
                if n == 7 { Err(n) } else { Ok(n) }
            });
            for n in 0..=500 {
                assert_eq!(
                    results.next().await,
                    Some(if n == 7 || n == 500 { Err(n) } else { Ok(n) })
                );
                assert_eq!(running.load(SeqCst), 0);
            }
            assert_eq!((results.next().await, peak.load(SeqCst)), (None, expected_peak));
        }
    }
}
