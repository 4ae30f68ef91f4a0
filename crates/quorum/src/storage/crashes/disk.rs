//! Processes that die after a set number of operations on the fake file system.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use spool_testkit::file_system::{Directory, File, Node, SharedFile};

use crate::storage::disk::{BlockingFiles, OpenFile};

/// Far smaller than a real one, so that short lines tear too.
const SECTOR_BYTES: usize = 64;

#[derive(Default)]
struct State {
    directory: Directory,
    /// Numbers the operations.
    moment: u64,
    /// Counts processes. Only the latest can do anything, and only until its steps are used up.
    process: u32,
    steps_left: u32,
}

impl State {
    fn find(&self, path: &Path) -> io::Result<SharedFile> {
        self.directory.file(Path::new(path.file_name().unwrap()))
    }

    fn set_names<const N: usize>(&self, names: [(&Path, Option<SharedFile>); N]) {
        let change = names.map(|(path, file)| (path.file_name().unwrap().to_owned(), file.map(Node::File)));
        self.directory.change(self.moment, change.into());
    }
}

#[derive(Default)]
pub struct Machine(Arc<Mutex<State>>);

impl Machine {
    /// Kills the last process, and starts one that dies after so many operations.
    pub fn start(&self, steps: u32) -> Arc<dyn BlockingFiles> {
        let mut state = self.0.lock().unwrap();
        (state.process, state.steps_left) = (state.process + 1, steps);
        Arc::new(Process { state: self.0.clone(), number: state.process })
    }

    pub fn has_died(&self) -> bool {
        self.0.lock().unwrap().steps_left == 0
    }

    /// Shortens a file, flips one of its bits or removes it. The power must be off.
    pub fn damage(&self, path: &Path, rng: &mut Rng) {
        let state = self.0.lock().unwrap();
        let file = state.find(path).unwrap();
        let mut bytes = file.borrow().written.clone();
        let place = rng.usize(..bytes.len());
        match rng.u8(..5) {
            0 => state.set_names([(path, None)]),
            1 | 2 => bytes.truncate(place),
            // This bit turns no digit into another, which would name another version.
            _ => bytes[place] ^= 0x40,
        }
        file.borrow_mut().replace(bytes);
        state.directory.sync(u64::MAX);
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.lock().unwrap().find(path).is_ok()
    }

    pub fn lose_power(&self, rng: &mut Rng) {
        let mut state = self.0.lock().unwrap();
        state.steps_left = 0;
        state.directory.lose_power(rng);
    }
}

#[derive(Clone)]
struct Process {
    state: Arc<Mutex<State>>,
    number: u32,
}

impl Process {
    /// The last step takes effect, but the process does not hear of it.
    fn step<T>(&self, act: impl FnOnce(&State) -> io::Result<T>) -> io::Result<T> {
        let (mut state, died) = (self.state.lock().unwrap(), io::Error::other("the process has died"));
        if state.process != self.number || state.steps_left == 0 {
            return Err(died);
        }
        state.steps_left -= 1;
        state.moment += 1;
        let outcome = act(&state);
        if state.steps_left == 0 { Err(died) } else { outcome }
    }

    fn change(&self, act: impl FnOnce(&State)) -> io::Result<()> {
        self.step(|state| {
            act(state);
            Ok(())
        })
    }
}

impl BlockingFiles for Process {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.step(|state| Ok(state.find(path)?.borrow().written.clone()))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let file = self.step(|state| {
            if state.find(path).is_err() {
                state.set_names([(path, Some(Arc::new(File::new(SECTOR_BYTES).into())))]);
            }
            state.find(path)
        });
        Ok(Box::new(Handle { process: self.clone(), file: file? }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step(|state| state.find(from).map(|file| state.set_names([(from, None), (to, Some(file))])))
    }

    fn sync_parent(&self, _: &Path) -> io::Result<()> {
        self.change(|state| state.directory.sync(state.moment))
    }
}

struct Handle {
    process: Process,
    file: SharedFile,
}

impl OpenFile for Handle {
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.process.change(|state| {
            let is_partial = state.steps_left == 0 && bytes.len().is_multiple_of(3);
            let bytes = if is_partial { &bytes[..bytes.len() / 2] } else { bytes };
            self.file.borrow_mut().write(state.moment, position as usize, bytes.to_vec());
        })
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.process.change(|state| {
            let mut file = self.file.borrow_mut();
            let bytes = file.written.len().min(bytes as usize);
            file.shorten(state.moment, bytes);
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.process.change(|state| self.file.borrow_mut().sync(state.moment))
    }
}
