//! `spool serve`: starts the node, and is its control thread until a signal stops it.

mod allocator;
mod directories;
mod logging;
pub mod preflight;
mod signals;
mod sockets;

use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use spool_config::data_directory::keep_new_files_private;
use spool_config::{Settings, Sources};
use spool_metadata::Registration;
use spool_quorum::{Controller, Quorum, Session, check_listeners};
use spool_text::output::listed;
use tokio::task::spawn_blocking;

use self::directories::{Directories, is_given_up};
pub use self::sockets::bind_address;
use self::sockets::{Closer, Port};
use crate::broker::Broker;
use crate::http::Monitor;
use crate::metrics::Node;
use crate::repair_advice::Advice;

pub fn run(sources: &Sources) -> Result<()> {
    logging::start()?;
    let (settings, warnings) = Settings::load(sources)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let listeners = settings.listeners.iter().chain(&settings.controller_listener);
    listeners
        .filter_map(|listener| settings.security.warning(listener))
        .for_each(|warning| tracing::warn!("{warning}"));
    keep_new_files_private();
    allocator::fit(&settings.memory);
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
    tokio::spawn(signals::reload(sources.clone(), settings.clone()).context("cannot watch for signals")?);
    let (ports, controller_port) = sockets::bind_all(&mut settings)?;
    let monitor = Monitor::start(&settings)?;
    let mut directories = Directories::claim(&settings)?;
    let listener = controller_port.map(Port::open).transpose()?;
    let quorum = Quorum::open(&directories.metadata_path, directories.home.directory_id, &settings, listener);
    let quorum = quorum.await.context("cannot open the metadata log")?;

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
        session = register(&quorum, &mut directories, &mut settings) => match session {
            Ok(session) => take_part(&quorum, &session, Arc::new(settings), ports, &monitor, end).await,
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
) -> Result<Arc<Session>> {
    if directories.home.cluster_id.is_empty() {
        directories.join(quorum.find_cluster().await?)?;
    }
    if settings.controller_listener.is_some() {
        directories.describe_for_kafka_tools()?;
    }
    // Catching up would hide that the disk was restored from an older copy.
    let last_broker_epoch = quorum.image().broker(settings.node_id).map(|broker| broker.epoch);
    quorum.enter(&directories.home.cluster_id).await?;
    let (known, lost) = (quorum.image().directories(settings.node_id).to_vec(), &settings.lost_log_dirs);
    let in_use = directories.reconcile(&known, lost)?;
    let guards_last_copies = !known.iter().all(|old| directories.holds(old) || is_given_up(old, lost));
    settings.log_dirs = in_use.iter().map(|directory| directory.path.clone()).collect();
    let home = &directories.home;
    let registration = Registration::new(settings, &home.cluster_id, home.directory_id, in_use);
    Session::begin(quorum, Registration { guards_last_copies, last_broker_epoch, ..registration }).await
}

/// The shards start and stop off this thread, since the quorum needs its heartbeats meanwhile.
async fn take_part(
    quorum: &Arc<Quorum>,
    session: &Session,
    settings: Arc<Settings>,
    ports: Vec<Port>,
    monitor: &Monitor,
    end: impl Future<Output = Result<()>>,
) -> Result<()> {
    let ((controller, inbox), image) = (Controller::new(quorum), quorum.image());
    let (mut broker, mut closers, mut end) = (None, Vec::new(), pin!(end));
    if settings.cluster.is_broker {
        let listeners = ports.into_iter().map(Port::open_for_shard).collect::<Result<Vec<_>>>()?;
        closers = listeners.iter().map(Closer::of).collect::<io::Result<_>>()?;
        let listeners = listeners.into_iter().enumerate().collect();
        let (settings, image, controller) = (settings.clone(), image.clone(), controller.clone());
        // A recovery may be waiting for room, and can be interrupted at any point.
        tokio::select! {
            started = spawn_blocking(|| Broker::start(settings, image, controller, listeners)) => broker = Some(started??),
            outcome = &mut end => return outcome,
        }
    }
    let publish = async |image| {
        if let Some(broker) = &broker {
            broker.publisher().publish(image).await;
        }
    };
    let open = async {
        session.serve().await;
        let shards = broker.as_ref().map(Broker::mailboxes).unwrap_or_default();
        monitor.serving(Node { settings: settings.clone(), controller: controller.clone(), shards });
        announce(&settings);
        match &broker {
            Some(broker) => match session.watch_shards(async || broker.publisher().ping().await).await {},
            None => std::future::pending().await,
        }
    };
    let run = async {
        let outcome = tokio::select! { biased; outcome = end => outcome, never = open => never };
        if outcome.is_ok() {
            session.leave().await;
        }
        outcome
    };
    // Leaving the select drops the inbox, so no shard is left waiting for the controller while it stops.
    let served = tokio::select! {
        () = inbox.serve(quorum, image, publish) => Ok(()),
        outcome = run => outcome,
    };
    let stopped = spawn_blocking(|| broker.map_or(Ok(()), Broker::stop)).await?;
    drop(closers);
    served.and(stopped)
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
