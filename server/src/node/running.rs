//! The life of a node that has registered, from the recovery of its logs to its stop.

use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use spool_config::Settings;
use spool_quorum::{Consensus, Controller, Lifecycle};
use spool_runtime::Listening;

use super::shards::Shards;
use super::storage::Storage;
use crate::http::metrics::Node;

/// What a node gets from its machine, be that real or simulated.
pub struct Parts {
    pub settings: Arc<Settings>,
    pub storage: Storage,
    /// In the order of the settings.
    pub listeners: Vec<Listening>,
}

impl Parts {
    /// Serves until `end` completes. Unless it completes with an error, the node first hands over its leaderships.
    pub async fn run<Q: Consensus>(
        self,
        quorum: &Arc<Q>,
        lifecycle: &Lifecycle<Q>,
        on_serving: impl FnOnce(Node),
        end: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Self { settings, storage, listeners } = self;
        let ((controller, inbox), image) = (Controller::new(quorum.node()), quorum.image());
        let (mut shards, mut end) = (None, pin!(end));
        if settings.cluster.is_broker {
            let start = Shards::start(settings.clone(), image.clone(), controller.clone(), storage, listeners);
            // Recovery may be waiting for disk space, and is safe to interrupt at any point.
            tokio::select! {
                biased;
                started = start => shards = Some(started?),
                outcome = &mut end => return outcome,
            }
        }
        let publish = async |image| {
            if let Some(shards) = &shards {
                shards.publish(image).await;
            }
        };
        let open = async {
            lifecycle.serve().await;
            let mailboxes = shards.as_ref().map(|shards| shards.mailboxes.clone()).unwrap_or_default();
            on_serving(Node { settings: settings.clone(), controller: controller.clone(), shards: mailboxes });
            match &shards {
                Some(shards) => match lifecycle.watch_shards(async || shards.ping().await).await {},
                None => std::future::pending().await,
            }
        };
        let run = async {
            let outcome = tokio::select! { biased; outcome = end => outcome, never = open => never };
            if outcome.is_ok() {
                lifecycle.leave().await;
            }
            outcome
        };
        // Leaving the select drops the inbox, so no shard is left waiting for the controller while it stops.
        let served = tokio::select! {
            biased;
            () = inbox.serve(quorum, image, publish) => Ok(()),
            outcome = run => outcome,
        };
        match shards {
            Some(shards) => served.and(shards.stop().await),
            None => served,
        }
    }
}
