//! One directory in memory, which keeps what is written apart from what is durable.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use crate::storage::disk::{Disk, OpenFile};

/// Far smaller than a real one, so that short lines tear too.
const SECTOR_BYTES: usize = 64;

#[derive(Default)]
struct File {
    written: Vec<u8>,
    durable: Vec<u8>,
}

/// Gives a file a name, and in a rename also takes its old one away.
struct Naming {
    file: usize,
    name: PathBuf,
    old_name: Option<PathBuf>,
}

impl Naming {
    fn apply(&self, names: &mut BTreeMap<PathBuf, usize>) {
        names.retain(|name, _| Some(name) != self.old_name.as_ref());
        names.insert(self.name.clone(), self.file);
    }
}

#[derive(Default)]
struct State {
    files: Vec<File>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    unsynced: Vec<Naming>,
    /// Counts processes. Only the latest can do anything, and only until its steps are used up.
    process: u32,
    steps_left: u32,
}

impl State {
    fn name(&mut self, naming: Naming) {
        naming.apply(&mut self.names);
        self.unsynced.push(naming);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

#[derive(Default)]
pub struct Machine(Arc<Mutex<State>>);

impl Machine {
    /// Kills the last process, and starts one that dies after so many operations.
    pub fn start(&self, steps: u32) -> Arc<dyn Disk> {
        let mut state = self.0.lock().unwrap();
        (state.process, state.steps_left) = (state.process + 1, steps);
        Arc::new(Process { state: self.0.clone(), number: state.process })
    }

    pub fn has_died(&self) -> bool {
        self.0.lock().unwrap().steps_left == 0
    }

    /// Shortens a file, flips one of its bits or removes it. The power must be off.
    pub fn damage(&self, path: &Path, rng: &mut Rng) {
        let state = &mut *self.0.lock().unwrap();
        let file = state.find(path).unwrap();
        let File { written, durable } = &mut state.files[file];
        let place = rng.usize(..written.len());
        match rng.u8(..5) {
            0 => state.names.retain(|name, _| name != path),
            1 | 2 => written.truncate(place),
            // This bit turns no digit into another, which would name another version.
            _ => written[place] ^= 0x40,
        }
        durable.clone_from(written);
        state.durable_names.clone_from(&state.names);
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.lock().unwrap().find(path).is_ok()
    }

    /// Any unsynced change of a name may survive, each sector is old or new, and a size lies between the two.
    pub fn lose_power(&self, rng: &mut Rng) {
        let state = &mut *self.0.lock().unwrap();
        state.steps_left = 0;
        state.unsynced.drain(..).filter(|_| rng.bool()).for_each(|naming| naming.apply(&mut state.durable_names));
        state.names.clone_from(&state.durable_names);
        for File { written, durable } in state.files.iter_mut().filter(|file| file.written != file.durable) {
            let (old, new, share) = (durable.len(), written.len(), [0, 2, 3, 4][rng.usize(..4)]);
            let size = [old, new, new, rng.usize(old.min(new)..=old.max(new))][rng.usize(..4)];
            durable.resize(size, 0);
            for (old, new) in durable.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES)) {
                if rng.u8(..4) < share {
                    old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
                }
            }
            written.clone_from(durable);
        }
    }
}

#[derive(Clone)]
struct Process {
    state: Arc<Mutex<State>>,
    number: u32,
}

impl Process {
    /// The last step takes effect, but the process does not hear of it.
    fn step<T>(&self, act: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let (mut state, died) = (self.state.lock().unwrap(), io::Error::other("the process has died"));
        if state.process != self.number || state.steps_left == 0 {
            return Err(died);
        }
        state.steps_left -= 1;
        let outcome = act(&mut state);
        if state.steps_left == 0 { Err(died) } else { outcome }
    }
}

impl Disk for Process {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.step(|state| Ok(state.files[state.find(path)?].written.clone()))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let file = self.step(|state| {
            if state.find(path).is_err() {
                state.name(Naming { file: state.files.len(), name: path.to_owned(), old_name: None });
                state.files.push(File::default());
            }
            state.find(path)
        });
        Ok(Box::new(Handle { process: self.clone(), file: file? }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (name, old_name) = (to.to_owned(), Some(from.to_owned()));
        self.step(|state| state.find(from).map(|file| state.name(Naming { file, name, old_name })))
    }

    fn sync_parent(&self, _: &Path) -> io::Result<()> {
        self.step(|state| {
            state.unsynced.clear();
            state.durable_names.clone_from(&state.names);
            Ok(())
        })
    }
}

struct Handle {
    process: Process,
    file: usize,
}

impl Handle {
    fn change(&self, change: impl FnOnce(&mut File, bool)) -> io::Result<()> {
        self.process.step(|state| {
            change(&mut state.files[self.file], state.steps_left == 0);
            Ok(())
        })
    }
}

impl OpenFile for Handle {
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.change(|File { written, .. }, is_last_step| {
            let is_cut_short = is_last_step && bytes.len().is_multiple_of(3);
            let bytes = if is_cut_short { &bytes[..bytes.len() / 2] } else { bytes };
            let range = position as usize..position as usize + bytes.len();
            written.resize(written.len().max(range.end), 0);
            written[range].copy_from_slice(bytes);
        })
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.change(|file, _| file.written.truncate(bytes as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|file, _| file.durable.clone_from(&file.written))
    }
}
