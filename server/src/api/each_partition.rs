//! Runs a query on the owner of each partition that a request names.

use kafka_protocol::ResponseError;
use spool_engine::PartitionId;

use super::Context;
use crate::broker::{Job, Partition, Shard};

/// `wanted` gives a topic's name, a partition number and the query's input. The outcomes come in its order.
pub(super) async fn each_partition<'a, T, R, F>(
    cx: &Context,
    wanted: impl Iterator<Item = (&'a str, i32, T)>,
    query: fn(Partition, T) -> F,
) -> std::vec::IntoIter<Result<R, ResponseError>>
where
    T: Send + 'static,
    R: Send + 'static,
    F: Future<Output = Result<R, ResponseError>> + 'static,
{
    let image = cx.image();
    let jobs = wanted.map(|(topic, partition, input)| match cx.shard.route(image.topic(topic), partition) {
        Ok((owner, id)) => Job::At(owner, (id, input)),
        Err(error) => Job::Done(Err(error)),
    });
    let on_owner = async move |shard: std::rc::Rc<Shard>, items: Vec<(PartitionId, T)>| {
        let (hosted, mut outcomes) = (shard.hosted(), Vec::with_capacity(items.len()));
        for (id, input) in items {
            outcomes.push(async { query(hosted.partition(id)?.clone(), input).await }.await);
            crate::broker::yield_if_busy().await;
        }
        outcomes
    };
    cx.shard.scatter(jobs.collect(), on_owner).await.into_iter()
}
