//! `spool serve`: starts the node, and is its control thread until a signal stops it.

mod allocator;
mod directories;
mod logging;
mod metadata_directory;
pub mod preflight;
mod reload;
mod repair_advice;
pub mod running;
mod shards;
mod signals;
mod sockets;
pub mod storage;

use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use spool_config::data_directory::keep_new_files_private;
use spool_config::{Settings, Sources};
use spool_metadata::Registration;
use spool_quorum::{Consensus, Lifecycle, Quorum, check_listeners};
use spool_runtime::Listening;
use spool_text::output::listed;
use tokio::signal::unix::{SignalKind, signal};

use self::directories::{Directories, is_given_up};
use self::repair_advice::Advice;
use self::running::Parts;
use self::sockets::{Closer, Port};
use self::storage::Storage;
use crate::http::Monitor;

pub fn run(sources: &Sources) -> Result<()> {
    logging::start()?;
    let (settings, warnings) = Settings::load(sources)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let listeners = settings.listeners.iter().chain(&settings.controller_listener);
    listeners
        .filter_map(|listener| settings.security.warning(listener))
        .for_each(|warning| tracing::warn!("{warning}"));
    keep_new_files_private();
    settings.audit_log.as_deref().map(crate::audit::start).transpose()?;
    allocator::fit(&settings);
    check_listeners(&settings)?;
    preflight::prepare(&settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let advice = Advice::new(&settings);
    let served = runtime.block_on(serve(sources, settings)).map_err(|error| advice.add_to(error));
    // A name that is still being looked up must not hold up the exit.
    runtime.shutdown_background();
    served
}

async fn serve(sources: &Sources, mut settings: Settings) -> Result<()> {
    let stop_signal = signals::stop().context("cannot watch for signals")?;
    let hangups = signal(SignalKind::hangup()).context("cannot watch for signals")?;
    let (ports, controller_port) = sockets::bind_all(&mut settings)?;
    let monitor = Monitor::start(&settings)?;
    let mut directories = Directories::claim(&settings)?;
    let listener = controller_port.map(Port::open).transpose()?;
    let quorum = Quorum::open(&directories.metadata_path, directories.home.directory_id, &settings, listener);
    let quorum = quorum.await.context("cannot open the metadata log")?;
    reload::start(hangups, sources, &settings, &quorum).await;

    let mut end = pin!(async {
        let outcome = tokio::select! {
            () = stop_signal => Ok(()),
            outcome = quorum.ended() => outcome,
        };
        tracing::info!("stopping");
        monitor.stopping();
        outcome
    });
    let served = tokio::select! {
        lifecycle = register(&quorum, &mut directories, &mut settings) => match lifecycle {
            Ok(lifecycle) => open_and_run(&quorum, &lifecycle, Arc::new(settings), ports, &monitor, end).await,
            Err(error) => Err(error),
        },
        outcome = &mut end => outcome,
    };
    served.and(quorum.close().await)
}

/// Waits for the quorum. Also settles which data directories are in use, and their order in `settings`.
async fn register(
    quorum: &Arc<Quorum>,
    directories: &mut Directories,
    settings: &mut Settings,
) -> Result<Arc<Lifecycle<Quorum>>> {
    if directories.home.cluster_id.is_empty() {
        directories.join(quorum.find_cluster().await?)?;
    }
    if settings.controller_listener.is_some() {
        directories.describe_for_kafka_tools()?;
    }
    // Read before catching up with the quorum, which would hide that the disk was restored from an older copy.
    let last_broker_epoch = Some(quorum.image().broker_epoch(settings.node_id));
    quorum.enter(&directories.home.cluster_id).await?;
    let (known, lost) = (quorum.image().directories(settings.node_id).to_vec(), &settings.lost_log_dirs);
    let in_use = directories.reconcile(&known, lost)?;
    let guards_last_copies = !known.iter().all(|old| directories.holds(old) || is_given_up(old, lost));
    settings.log_dirs = in_use.iter().map(|directory| directory.path.clone()).collect();
    let home = &directories.home;
    let registration = Registration::new(settings, &home.cluster_id, home.directory_id, in_use);
    Lifecycle::begin(quorum, Registration { guards_last_copies, last_broker_epoch, ..registration }).await
}

/// Opens the ports for clients, and runs the node until `end`.
async fn open_and_run(
    quorum: &Arc<Quorum>,
    lifecycle: &Lifecycle<Quorum>,
    settings: Arc<Settings>,
    ports: Vec<Port>,
    monitor: &Monitor,
    end: impl Future<Output = Result<()>>,
) -> Result<()> {
    let listeners = ports.into_iter().map(|port| port.open_for_shard(&settings)).collect::<Result<Vec<_>>>()?;
    let _closers = listeners.iter().map(Closer::of).collect::<io::Result<Vec<_>>>()?;
    let listeners = listeners.into_iter().map(Listening::Kernel).collect();
    let on_serving = |node| {
        monitor.serving(node);
        announce(&settings);
    };
    let parts = Parts { settings: settings.clone(), storage: Storage::of(&settings)?, listeners };
    parts.run(quorum, lifecycle, on_serving, end).await
}

fn announce(settings: &Settings) {
    let listeners = settings.listeners.iter().chain(&settings.controller_listener);
    let addresses = listeners.map(|listener| sockets::address(&listener.host, listener.port));
    let cores = match settings.pins_cores {
        true => format!("cores {}", listed(&settings.cores)),
        false => format!("cores any {} under a CPU quota", settings.cores.len()),
    };
    // A closed standard output is no reason to stop serving.
    let _ = writeln!(
        io::stdout(),
        "Spool {} listening on {} (node {}, {cores}, data in {})",
        env!("CARGO_PKG_VERSION"),
        addresses.collect::<Vec<_>>().join(" and "),
        settings.node_id,
        listed(settings.log_dirs.iter().map(|path| path.display())),
    );
    for listener in &settings.listeners {
        if (&listener.host, listener.port) != (&listener.advertised_host, listener.advertised_port) {
            let advertised = sockets::address(&listener.advertised_host, listener.advertised_port);
            tracing::info!("clients of {} are told to connect to {advertised}", listener.name);
        }
    }
}
