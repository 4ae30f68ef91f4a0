//! A broker: its disk, and the process that may be running on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use spool_config::Settings;
use spool_engine::PartitionId;
use spool_metadata::Registration;
use spool_metadata::controller::{BrokerState, Reply, Request};
use uuid::Uuid;

use super::log::Log;
use super::network::{Address, Envelope, Message, Network, Ticket, View};
use super::replica::Replica;

const REPORT_PAUSE: Duration = Duration::from_secs(1);

struct Process {
    registration: Registration,
    /// That of the latest request to register, until it is granted.
    registering: Option<Ticket>,
    epoch: Option<i64>,
    state: BrokerState,
    view: View,
    next_heartbeat: Instant,
    /// The latest report of failed logs.
    report: Option<(Ticket, Vec<PartitionId>)>,
    next_report: Instant,
}

pub struct Node {
    pub id: i32,
    settings: Arc<Settings>,
    runs: u64,
    disks: u64,
    pub directory_id: Uuid,
    process: Option<Process>,
    pub replicas: BTreeMap<PartitionId, Replica>,
    /// It does nothing before then, and its messages wait.
    pub paused_until: Instant,
    /// In how many of a thousand steps the disk finishes its work.
    pub disk_speed: u32,
}

impl Node {
    pub fn new(id: i32, settings: Arc<Settings>, now: Instant) -> Self {
        let (replicas, directory_id) = (BTreeMap::new(), Registration::sample(id, 0, 0).directory_id);
        Self {
            id,
            settings,
            runs: 0,
            disks: 0,
            directory_id,
            process: None,
            replicas,
            paused_until: now,
            disk_speed: 1000,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// The metadata that it would give a client.
    pub fn view(&self) -> Option<&View> {
        self.process.as_ref().filter(|process| process.epoch.is_some()).map(|process| &process.view)
    }

    /// Does nothing if it runs.
    pub fn start(&mut self, now: Instant) {
        if self.process.is_none() {
            self.runs += 1;
            let (registering, epoch, view, report) = Default::default();
            let (registration, state, next_heartbeat, next_report) =
                (Registration::sample(self.id, self.runs, self.disks), BrokerState::Starting, now, now);
            self.process =
                Some(Process { registration, registering, epoch, state, view, next_heartbeat, report, next_report });
        }
    }

    /// As SIGTERM.
    pub fn ask_to_stop(&mut self) {
        if let Some(process) = &mut self.process {
            process.state = BrokerState::Stopping;
        }
    }

    /// A loss of power. With `luck`, some records survive that were not synced.
    pub fn crash(&mut self, net: &mut Network, luck: bool) {
        (self.process, self.paused_until) = (None, net.now);
        for (&id, replica) in &mut self.replicas {
            let (mut log, cuts) = (std::mem::take(&mut replica.log), replica.cuts);
            log.crash(luck.then_some(&mut net.rng));
            *replica = Replica::new(id, self.id, log);
            replica.cuts = cuts;
        }
    }

    pub fn lose_disk(&mut self, net: &mut Network) {
        self.crash(net, false);
        self.replicas.clear();
        self.disks += 1;
        self.directory_id = Registration::sample(self.id, 0, self.disks).directory_id;
    }

    pub fn tick(&mut self, net: &mut Network) {
        let (node_id, cluster) = (self.id, &self.settings.cluster);
        let Some(process) = &mut self.process else { return };
        let is_heartbeat_due = process.next_heartbeat <= net.now;
        if is_heartbeat_due {
            process.next_heartbeat = net.now + cluster.heartbeat_interval;
            match process.epoch {
                None => process.registering = Some(ask(net, node_id, Request::Register(process.registration.clone()))),
                Some(epoch) => drop(ask(net, node_id, Request::Heartbeat { node_id, epoch, state: process.state })),
            }
        }
        let Some(epoch) = process.epoch else { return };
        if process.view.image.broker(node_id).is_some_and(|broker| broker.stopping) {
            ask(net, node_id, Request::Heartbeat { node_id, epoch, state: BrokerState::Stopped });
            return self.crash(net, true);
        }
        let (mut changes, mut failed, disk_turn) = (Vec::new(), Vec::new(), net.happens(self.disk_speed));
        for (&id, replica) in &mut self.replicas {
            if disk_turn {
                replica.on_disk_turn(net.now);
            }
            changes.extend(replica.review(&process.view.image, cluster.replica_lag_time_max, net.now));
            replica.answer_writes(net);
            replica.follow(epoch, net);
            failed.extend(replica.log.failed.then_some(id));
        }
        let reports: Vec<_> = self.replicas.values().filter_map(Replica::log_report).collect();
        if !reports.is_empty() && is_heartbeat_due {
            ask(net, node_id, Request::ReportLogs { node_id, epoch, reports });
        }
        if !changes.is_empty() {
            ask(net, node_id, Request::AlterIsr { node_id, epoch, changes });
        }
        if !failed.is_empty() && process.next_report <= net.now {
            let partitions = failed.iter().map(|id| (id.topic, id.partition)).collect();
            process.report = Some((ask(net, node_id, Request::ReplicasFailed { node_id, epoch, partitions }), failed));
            process.next_report = net.now + REPORT_PAUSE;
        }
    }

    pub fn receive(&mut self, net: &mut Network, Envelope { from, to, message }: Envelope) {
        let Some(process) = &mut self.process else { return };
        let unknown = ResponseError::NotLeaderOrFollower;
        match message {
            Message::Answer(ticket, reply, view) => {
                if let Ok(Reply::Registered { epoch }) = reply
                    && process.registering.take_if(|awaited| *awaited == ticket).is_some()
                {
                    (process.epoch, process.state) = (Some(epoch), process.state.max(BrokerState::Serving));
                }
                let is_replaced =
                    process.epoch.is_some_and(|own| view.image.broker(self.id).is_some_and(|it| it.epoch > own));
                let reported = process.report.take_if(|(awaited, _)| *awaited == ticket && reply.is_ok());
                if is_replaced {
                    // A dead process's request to register came very late. The broker stops, and is started again.
                    self.crash(net, true);
                    return self.start(net.now);
                }
                self.take_view(view, net.now);
                for id in reported.map(|(_, ids)| ids).unwrap_or_default() {
                    self.replicas.entry(id).and_modify(Replica::on_failure_reported);
                }
            }
            _ if process.epoch.is_none() => {}
            Message::Metadata(view) => self.take_view(view, net.now),
            Message::Fetch(ticket, id, fetch) => {
                let replica = self.replicas.get_mut(&id).ok_or(unknown);
                let fetched = replica.and_then(|replica| replica.serve_fetch(fetch, &process.view.image, net.now));
                net.send(to, from, Message::Fetched(ticket, id, fetched));
            }
            Message::Fetched(ticket, id, fetched) => {
                self.replicas.entry(id).and_modify(|replica| replica.on_fetched(ticket, fetched));
            }
            Message::Produce(id, record) => {
                if let Err(error) = self.replicas.get_mut(&id).map_or(Err(unknown), |it| it.write(record, net.now)) {
                    net.send(to, from, Message::Produced(id, record, Err(error)));
                }
            }
            Message::Ask(..) | Message::Produced(..) | Message::Parcel(_) => panic!("{message:?} is not for a broker"),
        }
    }

    /// A process uses only metadata that has its own registration.
    fn take_view(&mut self, view: View, now: Instant) {
        let Some(process) = &mut self.process else { return };
        let is_ours = view.image.broker(self.id).is_some_and(|broker| Some(broker.epoch) == process.epoch);
        if !is_ours || view.version <= process.view.version {
            return;
        }
        for topic in view.image.topics() {
            let configured = view.image.topic_config(topic, &self.settings).min_insync_replicas;
            for (partition, about) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, partition };
                let replica = self.replicas.entry(id).or_insert_with(|| Replica::new(id, self.id, Log::default()));
                replica.on_metadata(about, configured.of(about), now);
            }
        }
        process.view = view;
    }
}

fn ask(net: &mut Network, node_id: i32, request: Request) -> Ticket {
    let ticket = net.ticket();
    net.send(Address::Broker(node_id), Address::Quorum, Message::Ask(ticket, request));
    ticket
}
