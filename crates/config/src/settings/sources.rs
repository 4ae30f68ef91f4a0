//! Gathers settings as text from the properties file, the environment and the command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use spool_text::file as text_file;
use spool_text::file::Property;

use super::environment::{self, Variable};

/// Where a broker's settings come from. Flags win over `--override`, then come `SPOOL_*` and `KAFKA_*` variables, then
/// the file.
#[derive(Clone, Default, clap::Args)]
pub struct Sources {
    /// A Kafka server.properties file
    pub file: Option<PathBuf>,
    /// Set one key, in place of the file's value; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Where to keep data; several directories are separated by commas [default: ./spool-data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<String>,
    /// The address to serve clients on; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The cores to run on, one shard each, such as 0,2-5 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    pub cores: Option<String>,
    /// Serve /metrics, /livez, /healthz and /readyz here, to anyone who can connect [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// Take no settings from variables such as SPOOL_LOG_DIRS and KAFKA_LOG_DIRS
    #[arg(long)]
    pub ignore_environment: bool,
    #[arg(skip = std::env::vars_os().collect::<Vec<_>>())]
    pub environment: Vec<(OsString, OsString)>,
}

/// Leaves out the overrides and the environment, which may hold passwords.
impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sources").field("file", &self.file).finish_non_exhaustive()
    }
}

/// A setting as the user wrote it.
pub(super) struct Written {
    pub value: String,
    /// A file and line, a variable or a flag.
    pub place: String,
}

impl Sources {
    pub(super) fn gather(&self) -> Result<BTreeMap<String, Written>> {
        let mut all = match &self.file {
            Some(path) => read(path).with_context(|| format!("cannot read the settings file {}", path.display()))?,
            None => BTreeMap::new(),
        };
        let variables = if self.ignore_environment { Vec::new() } else { environment::settings(&self.environment)? };
        for Variable { name, key, value } in variables {
            all.insert(key, Written { value: value.trim().to_owned(), place: name.to_owned() });
        }
        if self.listen.is_some() {
            // They describe the listeners that the flag replaces, and would send clients to the wrong place.
            all.retain(|name, _| !name.starts_with("advertised.") && name != "inter.broker.listener.name");
        }
        let mut set = |name: &str, value: &str, place: &str| {
            all.insert(name.trim().to_owned(), Written { value: value.trim().to_owned(), place: place.to_owned() });
        };
        for pair in &self.overrides {
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| anyhow!("--override {pair}: expected KEY=VALUE, as in --override num.partitions=4"))?;
            set(name, value, "--override");
        }
        if let Some(directory) = &self.data_dir {
            set("log.dirs", directory, "--data-dir");
        }
        if let Some(address) = &self.listen {
            let scheme = if address.contains("://") { "" } else { "PLAINTEXT://" };
            set("listeners", &format!("{scheme}{}", address.trim()), "--listen");
        }
        if let Some(cores) = &self.cores {
            set("spool.cores", cores, "--cores");
        }
        if let Some(address) = &self.http {
            set("spool.http", address, "--http");
        }
        super::providers::fill_in(&mut all, &self.environment)?;
        Ok(all)
    }
}

/// The settings in the text of the file at `path`.
pub(super) fn in_file(text: &str, path: &Path) -> Result<BTreeMap<String, Written>> {
    let written =
        |Property { line, name, value }| (name, Written { value, place: format!("{}:{line}", path.display()) });
    Ok(text_file::properties(text)?.into_iter().map(written).collect())
}

fn read(path: &Path) -> Result<BTreeMap<String, Written>> {
    in_file(&text_file::read(path)?, path)
}
