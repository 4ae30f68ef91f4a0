//! `spool serve`: starts the broker, and is its control thread until a signal stops it.

mod directories;
mod logging;
pub mod preflight;
mod sockets;

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use self::directories::Directories;
pub use self::sockets::bind_address;
use crate::broker::Broker;
use crate::control::{Controller, Quorum};
use crate::http::Monitor;
use crate::metadata::{Draft, Registration};
use crate::metrics::Node;
use crate::settings::{Settings, Sources};

pub fn run(sources: &Sources) -> Result<()> {
    logging::start()?;
    let (settings, warnings) = Settings::load(sources)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let listeners = settings.listeners.iter().chain(&settings.controller_listener);
    listeners
        .filter_map(|listener| settings.security.warning(listener))
        .for_each(|warning| tracing::warn!("{warning}"));
    preflight::prepare(&settings.cores)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(settings))
}

async fn serve(mut settings: Settings) -> Result<()> {
    let stop_signal = stop_signal().context("cannot watch for signals")?;
    let sockets = sockets::bind_all(&mut settings)?;
    let monitor = Monitor::start(&settings)?;
    let mut directories = Directories::claim(&settings)?;
    let quorum = open_metadata(&mut directories, &mut settings).await?;

    let settings = Arc::new(settings);
    let (controller, inbox) = Controller::new();
    let broker = Broker::start(settings.clone(), quorum.image(), controller.clone(), sockets)?;
    monitor.serving(Node { settings: settings.clone(), controller: controller.clone(), shards: broker.mailboxes() });
    announce(&settings);

    let publisher = broker.publisher();
    // Leaving the select drops the inbox, so no shard is left waiting for the controller while it stops.
    let served = tokio::select! {
        failure = inbox.serve(&quorum, &settings, async |image| publisher.publish(image).await) => failure,
        () = stop_signal => Ok(()),
    };
    tracing::info!("stopping");
    monitor.stopping();
    let stopped = broker.stop();
    served.and(stopped).and(quorum.close().await)
}

/// Also settles which data directories are in use, and their order in `settings`.
async fn open_metadata(directories: &mut Directories, settings: &mut Settings) -> Result<Quorum> {
    let quorum = Quorum::open(&directories.metadata_path, settings.node_id, directories.home.directory_id);
    let quorum = quorum.await.context("cannot open the metadata log")?;
    let in_use = directories.reconcile(quorum.image().directories(settings.node_id), &settings.lost_log_dirs)?;
    settings.log_dirs = in_use.iter().map(|directory| directory.path.clone()).collect();

    let mut draft = Draft::new(quorum.image(), settings);
    let home = &directories.home;
    draft.register(Registration::new(settings, &home.cluster_id, home.directory_id, in_use))?;
    draft.unfence_broker(settings.node_id);
    let records = draft.into_records();
    if !records.is_empty() {
        quorum.commit(records).await?;
    }
    Ok(quorum)
}

/// Catches SIGTERM and SIGINT from now on. After the first, a second one kills the process.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        for number in [libc::SIGTERM, libc::SIGINT] {
            // SAFETY: restoring the default action installs no code of ours.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
    })
}

fn announce(settings: &Settings) {
    let addresses = settings.listeners.iter().map(|listener| sockets::address(&listener.host, listener.port));
    // A closed standard output is no reason to stop serving.
    let _ = writeln!(
        io::stdout(),
        "Spool {} listening on {} (node {}, cores {}, data in {})",
        env!("CARGO_PKG_VERSION"),
        addresses.collect::<Vec<_>>().join(" and "),
        settings.node_id,
        listed(&settings.cores),
        listed(settings.log_dirs.iter().map(|path| path.display())),
    );
    for listener in &settings.listeners {
        if (&listener.host, listener.port) != (&listener.advertised_host, listener.advertised_port) {
            let advertised = sockets::address(&listener.advertised_host, listener.advertised_port);
            tracing::info!("clients of {} are told to connect to {advertised}", listener.name);
        }
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
