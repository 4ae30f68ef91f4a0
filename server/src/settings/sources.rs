//! Gathers settings as text from the properties file, the environment and the command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use java_properties::{LineContent, PropertiesIter};

use super::environment::{self, Variable};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where a broker's settings come from. Flags win over `--override`, then come `SPOOL_*` variables, then the file.
#[derive(Default, clap::Args)]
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
    /// Serve /metrics, /healthz and /readyz here, to anyone who can connect [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// Take no settings from variables such as SPOOL_LOG_DIRS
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
        Ok(all)
    }
}

fn read(path: &Path) -> Result<BTreeMap<String, Written>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB, so it is not a server.properties file");
    // The decoder follows a byte order mark, if there is one, and removes it.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut all = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line?;
        let number = line.line_number();
        if let LineContent::KVPair(name, value) = line.consume_content() {
            let is_text = !name.chars().chain(value.chars()).any(|c| c == '\0' || c == char::REPLACEMENT_CHARACTER);
            ensure!(is_text, "line {number} is not UTF-8 text; save the file as UTF-8");
            let place = format!("{}:{number}", path.display());
            all.insert(name.trim().to_owned(), Written { value: value.trim().to_owned(), place });
        }
    }
    Ok(all)
}
