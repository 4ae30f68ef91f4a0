//! Keeps a node whose disk is only unmounted from giving up the records that no other broker is known to have.

use kafka_protocol::ResponseError;

use super::broker::Registration;
use super::draft::Refusal;
use super::image::{Directory, Image};

const MOST_NAMED: usize = 20;

impl Image {
    /// The directories that the node had before and that its registration lacks.
    pub(super) fn missing_directories(&self, node: &Registration) -> impl Iterator<Item = &Directory> {
        self.directories(node.node_id).iter().filter(|old| node.directories.iter().all(|new| new.id != old.id))
    }

    /// The controller makes this check, since two replicas that start empty at once would each rely on the other's
    /// copy.
    pub(super) fn check_last_copies(&self, node: &Registration) -> Result<(), Refusal> {
        let missing: Vec<String> = self.missing_directories(node).map(|old| old.path.display().to_string()).collect();
        if missing.is_empty() || !node.guards_last_copies {
            return Ok(());
        }
        let mut names = Vec::new();
        for topic in self.topics() {
            let at_stake = (0..).zip(&topic.partitions).filter(|(_, partition)| partition.holders().eq([node.node_id]));
            names.extend(at_stake.map(|(number, _)| format!("{}-{number}", topic.name)));
        }
        if names.is_empty() {
            return Ok(());
        }
        let more = names.len().saturating_sub(MOST_NAMED);
        names.truncate(MOST_NAMED);
        names.extend((more > 0).then(|| format!("and {more} more")));
        let (paths, names) = (missing.join(","), names.join(", "));
        let message = format!(
            "node {} has started without its data, which was in {paths}, and no other broker is known to have all the \
             records of {names}. Mount its disk and start it again. If that is gone for good, give up those records \
             with --override spool.lost.log.dirs={paths}",
            node.node_id
        );
        Err(Refusal::new(ResponseError::KafkaStorageError, message))
    }
}
