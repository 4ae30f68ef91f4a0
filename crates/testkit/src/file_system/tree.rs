//! Fake directories: the names that a look-up sees, and those that would survive a loss of power.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_refcell::AtomicRefCell;
use fastrand::Rng;

use super::file::File;

pub type SharedFile = Arc<AtomicRefCell<File>>;
type Names = BTreeMap<OsString, Node>;
/// Names that are set or cleared in one step.
type Change = Vec<(OsString, Option<Node>)>;

#[derive(Clone)]
pub enum Node {
    File(SharedFile),
    Directory(Directory),
}

#[derive(Clone, Default)]
pub struct Directory(Arc<AtomicRefCell<Contents>>);

#[derive(Default)]
struct Contents {
    visible: Names,
    durable: Names,
    /// Each with the moment at which it completed.
    unsynced: Vec<(u64, Change)>,
}

impl Directory {
    pub fn get(&self, name: &OsStr) -> Option<Node> {
        self.0.borrow().visible.get(name).cloned()
    }

    pub fn directory(&self, path: &Path) -> io::Result<Directory> {
        path.iter().filter(|name| *name != ".").try_fold(self.clone(), |directory, name| match directory.get(name) {
            Some(Node::Directory(inner)) => Ok(inner),
            _ => Err(ErrorKind::NotFound.into()),
        })
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent(&self, path: &Path) -> io::Result<(Directory, OsString)> {
        Ok((self.directory(path.parent().unwrap())?, path.file_name().unwrap().to_owned()))
    }

    pub fn file(&self, path: &Path) -> io::Result<SharedFile> {
        let (directory, name) = self.parent(path)?;
        match directory.get(&name) {
            Some(Node::File(file)) => Ok(file),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    /// Everything below, each directory after what it holds.
    pub fn walk(&self, path: &Path) -> Vec<(PathBuf, Node)> {
        let mut nodes = Vec::new();
        for (name, node) in &self.0.borrow().visible {
            if let Node::Directory(directory) = node {
                nodes.extend(directory.walk(&path.join(name)));
            }
            nodes.push((path.join(name), node.clone()));
        }
        nodes
    }

    pub fn change(&self, moment: u64, change: Change) {
        let mut contents = self.0.borrow_mut();
        apply(&mut contents.visible, change.clone());
        contents.unsynced.push((moment, change));
    }

    /// A sync covers only the changes that had completed when it `began`.
    pub fn sync(&self, began: u64) {
        let contents = &mut *self.0.borrow_mut();
        let covered = contents.unsynced.partition_point(|(moment, _)| *moment < began);
        contents.unsynced.drain(..covered).for_each(|(_, change)| apply(&mut contents.durable, change));
    }

    /// Keeps any subset of the unsynced changes, here and below.
    pub fn lose_power(&self, rng: &mut Rng) {
        let contents = &mut *self.0.borrow_mut();
        for (_, change) in contents.unsynced.drain(..) {
            if rng.bool() {
                apply(&mut contents.durable, change);
            }
        }
        contents.durable.retain(|_, node| match node {
            Node::File(file) => {
                let mut file = file.borrow_mut();
                file.lose_unsynced(rng);
                std::mem::replace(&mut file.ever_synced, true) || rng.u8(..4) > 0
            }
            Node::Directory(directory) => {
                directory.lose_power(rng);
                true
            }
        });
        contents.visible = contents.durable.clone();
    }
}

fn apply(names: &mut Names, change: Change) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name, node),
            None => names.remove(&name),
        };
    }
}
