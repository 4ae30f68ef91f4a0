//! A quorum of one voter, on the real disk.

mod files;
mod proposals;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use spool_config::Settings;
use spool_metadata::{Draft, Record};
use uuid::Uuid;

use crate::Quorum;
use crate::messages::{Answer, Ask};
use crate::node::consensus::Consensus;
use crate::types::Proposal;

pub(crate) async fn try_open(directory: &Path, id: Uuid, settings: &Settings) -> anyhow::Result<Arc<Quorum>> {
    let quorum = Quorum::open(directory, id, settings, None).await?;
    quorum.enter(&quorum.find_cluster().await?).await?;
    Ok(quorum)
}

async fn open(directory: &Path) -> Arc<Quorum> {
    try_open(directory, Uuid::max(), &Settings::with_overrides(&[])).await.unwrap()
}

pub(crate) async fn commit(quorum: &Arc<Quorum>, records: Vec<Record>) {
    let answer = quorum.ask(Ask::Propose(Proposal { base: quorum.version(), records })).await;
    assert!(matches!(answer, Ok(Answer::Done(_))), "{answer:?}");
}
