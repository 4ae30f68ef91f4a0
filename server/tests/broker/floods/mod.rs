//! Clients that add stored state until the broker refuses. `docs/reference/limits.md` lists the limits.

mod groups;
mod metadata;
mod producers;

use kafka_protocol::protocol::Request;

use crate::support::{Broker, Pipeline, cores};

const MEMORY_MIB: usize = 256;
/// Less than the flood has filled.
const LESS_MEMORY: &str = "spool.memory.bytes=160MiB";
/// Requests that a flood sends before it reads their answers.
const WAVE: usize = 100;

fn start(overrides: &[&str]) -> Broker {
    let (memory, cores) = (format!("spool.memory.bytes={MEMORY_MIB}MiB"), cores(1));
    let small = ["offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3", &memory, &cores];
    Broker::start_with(&[&small, overrides].concat())
}

/// Sends `request(0)`, `request(1)` and so on, over several connections so that they share commits. Returns how many
/// were accepted, and the answer to the first that was not.
fn flood<R: Request>(
    broker: &Broker,
    version: i16,
    mut request: impl FnMut(usize) -> R,
    is_refusal: impl Fn(&R::Response) -> bool,
) -> (usize, R::Response) {
    let mut pipelines: Vec<_> = (0..WAVE).map(|_| Pipeline::connect(broker.address())).collect();
    for sent in (0..1000).map(|wave| wave * WAVE) {
        (sent..).zip(&mut pipelines).for_each(|(nth, pipeline)| pipeline.send(0, version, &request(nth)));
        let answers = pipelines.iter_mut().map(|pipeline| pipeline.receive::<R>(version).1);
        let mut refusals: Vec<_> = answers.filter(&is_refusal).collect();
        if !refusals.is_empty() {
            return (sent + WAVE - refusals.len(), refusals.swap_remove(0));
        }
    }
    panic!("the flood was never refused");
}

#[track_caller]
fn assert_inside_memory(broker: &Broker) {
    broker.process().assert_peak_within(MEMORY_MIB);
}

/// Checks the peak so far, and then starts again after `kill -9` with lower limits.
#[track_caller]
fn crash_into_less_memory(broker: &mut Broker) {
    assert_inside_memory(broker);
    broker.kill();
    broker.restart_with(&[LESS_MEMORY]);
}

#[track_caller]
fn assert_names(text: Option<&str>, setting: &str) {
    assert!(text.is_some_and(|text| text.contains(setting)), "{setting} is not named in {text:?}");
}
