//! The thread that answers the clients' complaints, so that they never block.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::cluster::Admin;
use crate::stage::Stage;

const PAUSE: Duration = Duration::from_millis(25);
/// Silent brokers may be overloaded ones, so they are asked less often.
const DOUBT_PAUSE: Duration = Duration::from_millis(100);

pub fn run(stage: &Stage, mut admin: Admin) {
    let (router, mut looked_at) = (&stage.site.router, Instant::now());
    while !stage.stop.load(Relaxed) {
        let is_doubted = router.take_doubted() && looked_at.elapsed() >= DOUBT_PAUSE;
        if router.take_stale() || (is_doubted && router.routes().brokers.len() > 1) {
            // If the cluster cannot answer yet, the clients will complain again.
            let _ = look_again(stage, &mut admin);
            looked_at = Instant::now();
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
