//! The thread that answers the clients' complaints, so that they never block.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Stage;
use crate::cluster::Admin;

const PAUSE: Duration = Duration::from_millis(25);

pub fn watch(stage: &Stage, mut admin: Admin) {
    while !stage.stop.load(Relaxed) {
        if stage.site.router.take_stale() {
            // If the cluster cannot answer yet, the clients will complain again.
            let _ = look_again(stage, &mut admin);
        }
        std::thread::sleep(PAUSE);
    }
}

fn look_again(stage: &Stage, admin: &mut Admin) -> anyhow::Result<()> {
    let site = stage.site;
    site.router.update(admin.routes(&site.topics, &site.router.routes())?);
    for reader in &stage.readers {
        for (partition, position) in reader.ledger.take_out_of_range() {
            let log = admin.log_range(&site.topics, partition)?;
            if position >= log.start {
                site.router.note_disruption();
            }
            reader.ledger.reset(partition, position, log, site.clock.now());
        }
    }
    Ok(())
}
