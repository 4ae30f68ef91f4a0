//! Producers that behave as Kafka's clients do, and a record of what each was told.

use std::collections::VecDeque;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::{Body, Network, Origin, Request, Write, partitions};
use crate::transactions::tests::enrolment;
use crate::transactions::{Enrolment, ProducerIdAndEpoch};

const NAMES: [&str; 2] = ["one", "other"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    NeverCommitted,
    /// Its commit was sent, and not confirmed.
    Unknown,
    Committed,
}

#[derive(Clone, Copy)]
enum Step {
    Init,
    Add(i32),
    Write(i32),
    End { commit: bool },
}

struct Process {
    name: &'static str,
    producer: Option<ProducerIdAndEpoch>,
    transaction: usize,
    plan: VecDeque<Step>,
    /// Counts the steps that it has finished or given up.
    step: u64,
    is_waiting: bool,
    is_running: bool,
}

impl Process {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            producer: None,
            transaction: 0,
            plan: [Step::Init].into(),
            step: 0,
            is_waiting: false,
            is_running: true,
        }
    }

    fn move_on(&mut self, nth: usize, network: &mut Network) {
        network.abandon(Origin::ProducerIdAndEpoch { nth, step: self.step });
        (self.step, self.is_waiting) = (self.step + 1, false);
    }
}

pub struct Producers {
    processes: Vec<Process>,
    /// By number, each with its partitions.
    transactions: Vec<(Vec<i32>, Fate)>,
}

impl Producers {
    pub fn new() -> Self {
        Self { processes: NAMES.map(Process::new).into(), transactions: Vec::new() }
    }

    /// The old process runs on until it learns that it is fenced.
    pub fn replace_one(&mut self, rng: &mut Rng) {
        self.processes.push(Process::new(NAMES[rng.usize(..NAMES.len())]));
    }

    pub fn stop(&mut self) {
        self.processes.iter_mut().for_each(|process| process.is_running = false);
    }

    pub fn committed(&self) -> usize {
        self.transactions.iter().filter(|(_, fate)| *fate == Fate::Committed).count()
    }

    /// `shows` tells whether a reader of a partition finds the write of a transaction.
    pub fn check_all_or_nothing(&self, shows: impl Fn(i32, usize) -> bool) {
        for (number, (partitions, fate)) in self.transactions.iter().enumerate() {
            let visible: Vec<_> = (0..partitions::COUNT).filter(|&partition| shows(partition, number)).collect();
            let is_right = match fate {
                Fate::NeverCommitted => visible.is_empty(),
                Fate::Unknown => visible.is_empty() || visible == *partitions,
                Fate::Committed => visible == *partitions,
            };
            assert!(is_right, "transaction {number} on {partitions:?} is {fate:?}, and shows on {visible:?}");
        }
    }

    /// One process sends its next request. If it has no answer yet, then once in `patience` times it repeats the last
    /// one, or gives it up and aborts.
    pub fn act(&mut self, rng: &mut Rng, patience: u8, network: &mut Network) {
        let running: Vec<_> = (0..self.processes.len()).filter(|&nth| self.processes[nth].is_running).collect();
        let Some(nth) = rng.choice(running) else { return self.replace_one(rng) };
        let process = &mut self.processes[nth];
        if process.is_waiting && rng.u8(..patience) > 0 {
            return;
        } else if process.is_waiting && matches!(process.plan[0], Step::Write(_)) && rng.u8(..3) == 0 {
            process.move_on(nth, network);
            process.plan = [Step::End { commit: false }].into();
        } else if process.plan.is_empty() {
            let first = rng.i32(0..partitions::COUNT);
            let partitions: Vec<_> = (0..partitions::COUNT).filter(|&p| p == first || rng.u8(..3) == 0).collect();
            if !network.rules.second_protocol {
                process.plan.extend(partitions.iter().copied().map(Step::Add));
            }
            process.plan.extend(partitions.iter().copied().map(Step::Write));
            process.plan.push_back(Step::End { commit: rng.u8(..4) > 0 });
            process.transaction = self.transactions.len();
            self.transactions.push((partitions, Fate::NeverCommitted));
        }
        let (name, producer, transaction) =
            (process.name, process.producer.unwrap_or(ProducerIdAndEpoch::NONE), process.transaction);
        let body = match process.plan[0] {
            Step::Init => Body::ToCoordinator(Request::Init(name, process.producer)),
            Step::Add(partition) => {
                let asked = Enrolment { transactional_id: name.to_owned(), ..enrolment(producer, &[partition]) };
                Body::ToCoordinator(Request::Enrol(asked, None))
            }
            Step::Write(partition) => Body::Produce(Write { name, producer, partition, transaction }),
            Step::End { commit } => {
                if commit {
                    self.transactions[transaction].1 = Fate::Unknown;
                }
                Body::ToCoordinator(Request::End(name, producer, commit))
            }
        };
        let origin = Origin::ProducerIdAndEpoch { nth, step: process.step };
        network.abandon(origin);
        network.send(origin, body);
        process.is_waiting = true;
    }

    pub fn hear(&mut self, origin: Origin, answer: Result<ProducerIdAndEpoch, ResponseError>, network: &mut Network) {
        let Origin::ProducerIdAndEpoch { nth, step } = origin else { unreachable!() };
        let process = &mut self.processes[nth];
        if step != process.step || !process.is_running {
            return;
        }
        if let Err(ResponseError::ConcurrentTransactions | ResponseError::NotCoordinator) = answer {
            process.is_waiting = false;
            return;
        }
        process.move_on(nth, network);
        match (process.plan.pop_front().unwrap(), answer) {
            (Step::Init, Err(_)) => process.is_running = false,
            (_, Err(_)) => process.plan = [Step::Init].into(),
            (Step::Add(_) | Step::Write(_), Ok(_)) => {}
            (done, Ok(producer)) => {
                process.producer = Some(producer);
                if let Step::End { commit: true } = done {
                    self.transactions[process.transaction].1 = Fate::Committed;
                }
            }
        }
    }
}
