//! SIGTERM and SIGINT stop the node, and SIGHUP has it read its settings again.

use std::io;

use anyhow::Result;
use spool_config::{Settings, Sources};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

/// Catches SIGTERM and SIGINT from now on. After the first, a second one kills the process.
pub(super) fn stop() -> io::Result<impl Future<Output = ()>> {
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

/// Catches SIGHUP from now on.
pub(super) fn reload(sources: Sources, settings: Settings) -> io::Result<impl Future<Output = ()>> {
    Ok(keep_reloading(signal(SignalKind::hangup())?, sources, settings))
}

async fn keep_reloading(mut hangups: Signal, sources: Sources, settings: Settings) {
    while hangups.recv().await.is_some() {
        let reload = async |sources: Sources| -> Result<_> {
            let (new, _warnings) = spawn_blocking(move || Settings::load(&sources)).await??;
            settings.reload(&new)
        };
        match reload(sources.clone()).await {
            Ok(unchanged) => {
                tracing::info!("reloaded the certificates, trust stores and users for new connections");
                if !unchanged.is_empty() {
                    tracing::warn!("these settings change only with a restart: {}", unchanged.join(", "));
                }
            }
            Err(error) => tracing::error!("nothing was reloaded: {error:#}"),
        }
    }
}
