//! Kills and losses of power at random steps of the metadata log and its snapshot, checked against a model.
//! Now and then one copy of a file is damaged as well.

mod disk;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::mpsc;

use fastrand::Rng;
use futures::stream;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log_id;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder};
use spool_metadata::Record;
use spool_testkit::run_seeds;

use self::disk::Machine;
use super::log_store::LogStore;
use super::state_machine::StateMachine;
use super::two_copies;
use crate::types::{Contents, Proposal, Types, Vote};

const LIVES: u64 = 20;

type Id = Option<LogIdOf<Types>>;

#[derive(Clone, Debug, Default, PartialEq)]
struct Log {
    vote: Option<Vote>,
    committed: Id,
    purged: Id,
    /// Each entry sets the cluster's id to a text of its own.
    entries: BTreeMap<u64, (LogIdOf<Types>, String)>,
}

impl Log {
    fn last(&self) -> Id {
        self.entries.last_key_value().map(|(_, (id, _))| *id).or(self.purged)
    }
}

/// The last entry applied, and its text.
type Snapshot = (Id, String);

/// What a crash may leave: the last value that was acknowledged, or any since.
struct Candidates<T>(Vec<T>);

impl<T: Clone + PartialEq + std::fmt::Debug> Candidates<T> {
    fn latest(&self) -> &T {
        self.0.last().unwrap()
    }

    fn change(&mut self, change: impl FnOnce(&mut T)) {
        self.0.push(self.latest().clone());
        change(self.0.last_mut().unwrap());
    }

    fn acknowledge(&mut self) {
        self.0.drain(..self.0.len() - 1);
    }

    /// A node acts on what it finds, so that must stay too.
    fn recover(&mut self, found: T) {
        assert!(self.0.contains(&found), "found {found:?}, and not one of {:?}", self.0);
        self.0 = vec![found];
    }
}

struct Node {
    store: LogStore,
    machine: StateMachine,
}

struct Trial {
    rng: Rng,
    disk: Machine,
    log: Candidates<Log>,
    snapshot: Candidates<Snapshot>,
    /// Only rises, so that no id is used twice.
    term: u64,
    /// No recovery has finished since the last damage.
    is_damaged: bool,
}

impl Trial {
    async fn run(seed: u64) {
        let (log, snapshot) = (Candidates(vec![Log::default()]), Candidates(vec![Snapshot::default()]));
        let mut trial =
            Self { rng: Rng::with_seed(seed), disk: Machine::default(), log, snapshot, term: 1, is_damaged: false };
        for _ in 0..LIVES {
            let most_steps = [25, 70, 70, 200][trial.rng.usize(..4)];
            let steps = trial.rng.u32(1..most_steps);
            let error = trial.live(steps).await.unwrap_err();
            assert!(trial.disk.has_died(), "{error}");
            if trial.rng.bool() {
                trial.disk.lose_power(&mut trial.rng);
                trial.damage_one_copy();
            }
        }
        trial.recover(u32::MAX).await.unwrap();
    }

    fn damage_one_copy(&mut self) {
        let copies = two_copies::both(Path::new(["metadata/log", "metadata/snapshot"][self.rng.usize(..2)]));
        if self.rng.bool() && !self.is_damaged && copies.iter().all(|copy| self.disk.has(copy)) {
            self.disk.damage(&copies[self.rng.usize(..2)], &mut self.rng);
            self.is_damaged = true;
        }
    }

    async fn recover(&mut self, steps: u32) -> io::Result<Node> {
        let (disk, directory) = (self.disk.start(steps), Path::new("metadata"));
        let mut store = LogStore::open(disk.clone(), directory)?;
        let mut machine = StateMachine::open(disk, directory, store.writer())?;
        self.is_damaged = false;

        let mut reader = store.get_log_reader().await;
        let entries = reader.try_get_log_entries(..).await?.into_iter().map(|entry| {
            let EntryPayload::Normal(Proposal { records, .. }) = entry.payload else { panic!("{entry:?}") };
            let [Record::ClusterId(text)] = &records[..] else { panic!("{records:?}") };
            (entry.log_id.index, (entry.log_id, text.clone()))
        });
        let (vote, committed) = (reader.read_vote().await?, store.read_committed().await?);
        let (purged, applied) = (store.get_log_state().await?.last_purged_log_id, machine.applied_state().await?.0);
        assert!(purged <= applied, "the log starts after {purged:?}, but the snapshot ends at {applied:?}");
        self.log.recover(Log { vote, committed, purged, entries: entries.collect() });
        self.snapshot.recover((applied, machine.subscribe().borrow().image.cluster_id.clone()));
        Ok(Node { store, machine })
    }

    /// Goes on until the process dies.
    async fn live(&mut self, steps: u32) -> io::Result<()> {
        let mut node = self.recover(steps).await?;
        if self.snapshot.latest().0 > self.log.latest().last() {
            self.purge(&mut node).await?;
        }
        loop {
            // The writer's thread has nothing to do when a choice is made, so a seed always gives the same run.
            node.store.writer().flushed().await?;
            match self.rng.u8(..16) {
                0..5 => self.append(&mut node).await?,
                5..7 => self.vote(&mut node).await?,
                7..9 => self.truncate(&mut node).await?,
                9..13 => self.pile_up(&mut node).await?,
                13..15 => self.build_snapshot(&mut node).await?,
                _ => self.install_snapshot(&mut node).await?,
            }
        }
    }

    fn text(&mut self) -> String {
        let most_repeats = [2, 10, 100][self.rng.usize(..3)];
        self.rng.u32(..).to_string().repeat(self.rng.usize(1..most_repeats))
    }

    fn new_entries(&mut self) -> Vec<EntryOf<Types>> {
        let first = self.log.latest().last().next_index();
        let indexes = first..first + self.rng.u64(1..4);
        let new: Vec<_> = indexes.map(|index| (log_id::<Types>(self.term, 1, index), self.text())).collect();
        self.log.change(|log| log.entries.extend(new.iter().map(|entry| (entry.0.index, entry.clone()))));
        new.into_iter().map(|(id, text)| entry(id, text, 0)).collect()
    }

    async fn append(&mut self, node: &mut Node) -> io::Result<()> {
        node.store.blocking_append(self.new_entries()).await.map_err(io::Error::other)?;
        self.log.acknowledge();
        Ok(())
    }

    async fn vote(&mut self, node: &mut Node) -> io::Result<()> {
        self.term += 1;
        let vote = Vote::new(self.term, self.rng.u64(1..4));
        self.log.change(|log| log.vote = Some(vote));
        node.store.save_vote(&vote).await.map(|()| self.log.acknowledge())
    }

    /// A committed entry or a later one.
    fn some_open_id(&mut self) -> Id {
        let log = self.log.latest();
        let settled = log.committed.max(self.snapshot.latest().0);
        let later = log.entries.range(settled.next_index()..).map(|(_, (id, _))| Some(*id));
        self.rng.choice(later.chain([settled]).collect::<Vec<_>>()).flatten()
    }

    async fn truncate(&mut self, node: &mut Node) -> io::Result<()> {
        let last = self.some_open_id();
        self.term += 1;
        self.log.change(|log| drop(log.entries.split_off(&last.next_index())));
        node.store.truncate_after(last).await.map(|()| self.log.acknowledge())
    }

    async fn commit(&mut self, node: &mut Node) -> io::Result<()> {
        let committed = self.some_open_id();
        self.log.change(|log| log.committed = committed);
        node.store.save_committed(committed).await
    }

    async fn purge(&mut self, node: &mut Node) -> io::Result<()> {
        let Some(last) = self.snapshot.latest().0 else { return Ok(()) };
        self.log.change(|log| (log.entries, log.purged) = (log.entries.split_off(&(last.index + 1)), Some(last)));
        node.store.purge(last).await
    }

    /// Changes that nobody waits for reach the writer while it is busy.
    async fn pile_up(&mut self, node: &mut Node) -> io::Result<()> {
        let ((hold, held), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        node.store.writer().report(move |_| {
            hold.send(()).unwrap();
            released.recv().unwrap_err();
        });
        held.recv().unwrap();
        for _ in 0..self.rng.u8(1..5) {
            match self.rng.u8(..4) {
                0 => node.store.append(self.new_entries(), IOFlushed::noop()).await?,
                1 => self.purge(node).await?,
                _ => self.commit(node).await?,
            }
        }
        Ok(())
    }

    async fn build_snapshot(&mut self, node: &mut Node) -> io::Result<()> {
        self.commit(node).await?;
        let log = self.log.latest();
        let last = log.committed.filter(|_| log.committed > self.snapshot.latest().0);
        let Some((id, text)) = last.map(|id| log.entries[&id.index].clone()) else { return Ok(()) };
        let base = node.machine.subscribe().borrow().version;
        node.machine.apply(stream::iter([Ok((entry(id, text.clone(), base), None))])).await?;
        // What has been applied may have been acted on.
        self.log.acknowledge();
        self.snapshot.change(|snapshot| *snapshot = (Some(id), text));
        node.machine.get_snapshot_builder().await.build_snapshot().await.map(|_| self.snapshot.acknowledge())
    }

    /// As from a leader that is far ahead.
    async fn install_snapshot(&mut self, node: &mut Node) -> io::Result<()> {
        let (index, text) = (self.log.latest().last().next_index() + self.rng.u64(..5), self.text());
        let position =
            SnapshotMetaOf::<Types> { last_log_id: Some(log_id::<Types>(self.term, 1, index)), ..Default::default() };
        let records = vec![Record::ClusterId(text.clone())];
        self.snapshot.change(|snapshot| *snapshot = (position.last_log_id, text));
        let contents = Contents { version: index, records, ever_voters: Default::default() };
        node.machine.install_snapshot(&position, contents).await?;
        self.snapshot.acknowledge();
        self.purge(node).await
    }
}

fn entry(log_id: LogIdOf<Types>, text: String, base: u64) -> EntryOf<Types> {
    openraft::Entry { log_id, payload: EntryPayload::Normal(Proposal { base, records: vec![Record::ClusterId(text)] }) }
}

#[test]
fn the_metadata_log_keeps_what_was_acknowledged_at_random_crash_points() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let seeds = run_seeds(0..60, |seed| runtime.block_on(Trial::run(seed)));
    println!("metadata: {} crash points in seeds {seeds:?}", LIVES * (seeds.end - seeds.start));
}
