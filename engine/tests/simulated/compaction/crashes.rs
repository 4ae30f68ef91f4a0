//! A crash at every step of a fixed story.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_crash_at_any_step_of_a_pass_leaves_an_equivalent_log() {
    let mut outcomes = BTreeSet::new();
    for polls in 0.. {
        // One seed makes the same run each time, cut one step later.
        let mut rig = compacted_rig(1);
        write(&rig, 0, &["a=1 b=1 c=1", "a d=1", "b=2", "d e=1", "c=2 b", "end=1"]);
        let history = contents_of(&rig.read_all(ID));
        rig.policy.segment_bytes = 170;
        let story = async {
            for now_ms in [0, 1000] {
                rounds(&rig, ROOMY, now_ms).await;
                rig.stores[0].checkpoint().await.unwrap();
            }
        };
        let finished = rig.scheduler.run(polls, Duration::from_secs(20), story).is_some();
        rig.crash();
        assert_eq!(table(&contents_of(&rig.read_all(ID))), table(&history), "after {polls} polls");
        outcomes.insert(shown(&rig));

        compact(&rig, 2000);
        compact(&rig, 3000);
        assert_eq!(shown(&rig), "7:e=1 8:c=2 10:end=1", "after {polls} polls");
        assert!(segment_files(&rig) <= 3, "after {polls} polls: {:?}", rig.disk.paths(".log"));
        if finished {
            break;
        }
    }
    assert!(outcomes.len() >= 3, "{outcomes:?}");
}
