//! One generator thread: an event loop over its producers and consumers.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use mio::{Events, Poll};

use super::encoder::Encoder;
use super::{Client, LoadConsumer, LoadProducer, Turn, link};
use crate::clock::{Clock, MILLISECOND};
use crate::local::sys;
use crate::measure::{Interval, Meter};
use crate::stage::Stage;

/// How often every client gets a turn, to notice timeouts and changes made by other threads.
pub const HOUSEKEEPING: u64 = 10 * MILLISECOND;
/// Waking from sleep takes tens of microseconds, so a thread with a core of its own spins this close to a deadline.
const SPIN: u64 = 100;
/// After this long, the remaining producers wait for the next round. Many busy ones would starve the consumers.
const PRODUCERS_SHARE: u64 = MILLISECOND / 2;
/// The consumers then have the thread for up to this long, since they read in small steps.
const CONSUMERS_SHARE: u64 = MILLISECOND;

/// Runs until the stage stops. Returns how long the thread had nothing to do during the measured window.
pub fn work(
    stage: &Stage,
    thread: usize,
    producers: &mut [LoadProducer],
    consumers: &mut [LoadConsumer],
    intervals: Sender<Interval>,
) -> anyhow::Result<u64> {
    let site = stage.site;
    site.placement.enter_generator_thread(thread)?;
    let (producer_count, mut next_producer, mut consumers_until) = (producers.len(), 0, 0);
    let producers = producers.iter_mut().map(|producer| producer as &mut dyn Client);
    let mut clients: Vec<_> = producers.chain(consumers.iter_mut().map(|client| client as &mut dyn Client)).collect();
    let mut wake_at = vec![0; clients.len()];
    let mut poller = Poller {
        poll: Poll::new()?,
        events: Events::with_capacity(1_024),
        clock: site.clock,
        spin: if site.placement.is_shared() { 0 } else { SPIN },
    };
    let mut meter = Meter::new(intervals);
    let mut encoder = Encoder::new(&stage.workload, stage.tag, site.clock, thread);
    let mut scratch = Vec::new();
    let (mut routes_version, mut is_ready) = (None, false);
    let (mut housekeeping_at, mut idle) = (0, 0);

    while !stage.stop.load(Relaxed) {
        let now = site.clock.now();
        if now >= housekeeping_at {
            housekeeping_at = now + HOUSEKEEPING;
            wake_at.fill(0);
            let routes = site.router.routes();
            if routes_version.replace(routes.version) != Some(routes.version) {
                clients.iter_mut().for_each(|client| client.reroute(&routes));
            }
            if !is_ready && clients.iter().all(|client| client.is_ready()) {
                is_ready = true;
                stage.ready_threads.fetch_add(1, Relaxed);
            }
        }
        if meter.timeline().is_none()
            && let Some(&timeline) = stage.timeline.get()
        {
            meter.start(timeline);
        }

        let share_ends = site.clock.now() + PRODUCERS_SHARE;
        let mut has_produced = false;
        let consumers_only = now < consumers_until && wake_at[producer_count..].iter().any(|&at| at <= now);
        for index in (next_producer..producer_count).chain(0..next_producer).chain(producer_count..clients.len()) {
            if wake_at[index] <= now {
                let (now, registry) = (site.clock.now(), poller.poll.registry());
                if index < producer_count {
                    if consumers_only {
                        continue;
                    } else if has_produced && now > share_ends {
                        consumers_until = now + CONSUMERS_SHARE;
                        continue;
                    }
                    (has_produced, next_producer) = (true, (index + 1) % producer_count);
                }
                meter.advance(now);
                let (meter, encoder, scratch) = (&mut meter, &mut encoder, &mut scratch);
                wake_at[index] =
                    clients[index].take_turn(&mut Turn { now, client: index, registry, meter, encoder, scratch })?;
            }
        }

        let deadline = wake_at.iter().copied().min().filter(|&deadline| deadline < housekeeping_at);
        let before = site.clock.now();
        poller.wait(deadline, housekeeping_at, before)?;
        if deadline.is_none_or(|deadline| deadline > before)
            && let Some(timeline) = meter.timeline()
        {
            idle += site.clock.now().min(timeline.window_end).saturating_sub(before.max(timeline.window_start));
        }
        for event in &poller.events {
            let (client, broker) = link::client_and_broker(event);
            clients[client].link(broker).notify(event);
            wake_at[client] = 0;
        }
    }
    meter.hand_over();
    Ok(idle)
}

struct Poller {
    poll: Poll,
    events: Events,
    clock: Clock,
    spin: u64,
}

impl Poller {
    /// Waits for events, until exactly the `deadline` or else until about `at_latest`.
    fn wait(&mut self, deadline: Option<u64>, at_latest: u64, now: u64) -> std::io::Result<()> {
        let sleep_until = deadline.map_or(at_latest, |deadline| deadline.saturating_sub(self.spin));
        if sleep_until > now {
            // The timeout of epoll itself counts in milliseconds.
            sys::wait_readable(self.poll.registry(), Duration::from_micros(sleep_until - now))?;
        }
        loop {
            match self.poll.poll(&mut self.events, Some(Duration::ZERO)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ if self.events.is_empty() && deadline.is_some_and(|deadline| self.clock.now() < deadline) => {}
                _ => return Ok(()),
            }
        }
    }
}
