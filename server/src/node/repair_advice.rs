//! Gives the operator of a damaged node the command that repairs it.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::anyhow;
use spool_config::Settings;
use spool_engine::StorageError;
use spool_quorum::has_peers;
use spool_text::output::counted;

pub struct Advice {
    /// The repair command with the node's directories, and without options.
    command: String,
    has_peers: bool,
}

impl Advice {
    pub fn new(settings: &Settings) -> Self {
        let paths: Vec<_> = settings.log_dirs.iter().map(|path| quoted(path)).collect();
        Self { command: format!("spool log repair {}", paths.join(" ")), has_peers: has_peers(settings) }
    }

    /// Adds the repair command to an error that has stopped the node, if damage caused the error.
    pub fn add_to(&self, error: anyhow::Error) -> anyhow::Error {
        let tells_of_damage = error.chain().any(|cause| {
            cause.downcast_ref().is_some_and(StorageError::is_damage)
                || cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::InvalidData)
        });
        let (option, effect) = match self.has_peers {
            true => (" --copy-again", "If a repair would lose anything, the node then copies all from its cluster"),
            false => ("", "Without --yes, that only says what it would give up"),
        };
        match tells_of_damage {
            true => anyhow!("{error:#}. To repair it, run `{}{option} --yes`. {effect}", self.command),
            false => error,
        }
    }

    /// Logs the repair command if damage has left any log offline at startup.
    pub fn give_on<'a>(&self, faults: impl Iterator<Item = &'a StorageError>) {
        let count = faults.filter(|fault| fault.is_damage()).count();
        if count > 0 {
            tracing::error!(
                "damage has taken {} offline. Any with another in-sync replica is copied again. For the rest, stop \
                 this node and run `{}`",
                counted(count, "partition"),
                self.command
            );
        }
    }
}

/// Quotes a path for a shell.
fn quoted(path: &Path) -> String {
    let text = std::path::absolute(path).as_deref().unwrap_or(path).display().to_string();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
