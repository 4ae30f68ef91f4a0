//! The metadata quorum: a log that loses nothing, and an active controller that comes and goes.

use std::sync::Arc;
use std::time::Instant;

use spool_config::Settings;
use spool_metadata::Draft;
use spool_metadata::controller::{ActiveController, Request};

use super::network::{Address, Message, Network, Ticket, View};

pub struct Quorum {
    settings: Arc<Settings>,
    pub view: View,
    active: Option<ActiveController>,
    /// It does nothing before then.
    pub paused_until: Instant,
}

impl Quorum {
    pub fn new(settings: Arc<Settings>, now: Instant) -> Self {
        Self { settings, view: View::default(), active: None, paused_until: now }
    }

    /// All that the controller knew is gone, and another takes over at `until`.
    pub fn fail_over(&mut self, until: Instant) {
        (self.active, self.paused_until) = (None, until);
    }

    pub fn tick(&mut self, net: &mut Network) {
        let now = net.now;
        if self.active.as_ref().is_none_or(|active| active.next_deadline() <= now) {
            self.commit(net, |active, draft| active.tick(draft, now));
        }
    }

    pub fn answer(&mut self, net: &mut Network, asker: Address, ticket: Ticket, request: Request) {
        let now = net.now;
        let reply = self.commit(net, |active, draft| active.handle(draft, request, now));
        net.send(Address::Quorum, asker, Message::Answer(ticket, reply, self.view.clone()));
    }

    pub fn commit<T>(&mut self, net: &mut Network, change: impl FnOnce(&mut ActiveController, &mut Draft) -> T) -> T {
        let active =
            self.active.get_or_insert_with(|| ActiveController::new(&self.view.image, &self.settings, net.now));
        let mut draft = Draft::new(self.view.image.clone(), &self.settings);
        let outcome = change(active, &mut draft);
        let records = draft.into_records();
        if !records.is_empty() {
            self.view.version += 1;
            records.into_iter().for_each(|record| Arc::make_mut(&mut self.view.image).apply(record));
            for broker in self.view.image.brokers() {
                net.send(Address::Quorum, Address::Broker(broker.id), Message::Metadata(self.view.clone()));
            }
        }
        outcome
    }
}
