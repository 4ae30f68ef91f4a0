"""The safeguards that the simulation must miss when they are taken out, each as an edit to the source."""

from dataclasses import dataclass
from pathlib import Path

from comparison.system import BenchError

VARIABLE = "SPOOL_WITHOUT"


@dataclass(frozen=True)
class Safeguard:
    # Several edits may share one.
    name: str
    file: str
    code: str
    # In it, CODE stands for `code`, and OFF for whether this run goes without the safeguard.
    edited: str

    def make_optional(self, source: Path) -> None:
        text = (source / self.file).read_text()
        if text.count(self.code) != 1:
            raise BenchError(f"{self.file} no longer has `{self.code}` exactly once; update {Path(__file__).name}")
        is_off = f'std::env::var("{VARIABLE}").is_ok_and(|name| name == "{self.name}")'
        edited = self.edited.replace("OFF", is_off).replace("CODE", self.code)
        (source / self.file).write_text(text.replace(self.code, edited))


NEVER = "(!OFF && CODE)"
ALWAYS = "(OFF || CODE)"
ENGINE, METADATA, REPLICA = "engine/src", "crates/metadata/src/cluster", "server/src/replica"

SAFEGUARDS = [
    Safeguard("checked-reads", f"{ENGINE}/check.rs", "crc != header.crc()", NEVER),
    Safeguard("receipts", f"{ENGINE}/store/receipts.rs", "self.format.get() >= 2", NEVER),
    Safeguard(
        "sync-of-each-file-system",
        f"{ENGINE}/disk/mod.rs",
        "layout.directories(logs)",
        "if OFF { [layout.root.clone()].into() } else { CODE }",
    ),
    Safeguard("new-copy-after-compaction", f"{REPLICA}/replication/leader.rs", "may_have_missed &&", "!OFF && CODE"),
    Safeguard(
        "new-check-after-compaction-during-a-read",
        "server/src/api/records/fetch/read.rs",
        "log.purged().count != purges",
        NEVER,
    ),
    Safeguard("deletion-waits-for-isr", f"{REPLICA}/replication/leader.rs", "progress.start >= start", ALWAYS),
    Safeguard(
        "deletion-is-durable-on-followers",
        f"{REPLICA}/partition.rs",
        "self.log.durable_start()",
        "if OFF { self.log.bounds().map_or(Offset(0), |bounds| bounds.start) } else { CODE }",
    ),
    Safeguard(
        "deletion-is-durable-on-followers",
        f"{REPLICA}/replication/fetcher.rs",
        "partition.log.durable_start() < it.start",
        NEVER,
    ),
    Safeguard(
        "committed-records-stay",
        f"{REPLICA}/replication/fetcher.rs",
        "mismatch.drops_committed(truncation, &bounds)",
        NEVER,
    ),
    Safeguard("log-to-be-copied-does-not-lead", f"{REPLICA}/replication/reports.rs", "partition.has_failed()", NEVER),
    Safeguard(
        "most-complete-log-leads",
        f"{METADATA}/leadership.rs",
        "self.image().feature_level < FeatureLevel::V2",
        ALWAYS,
    ),
    Safeguard("restored-broker-is-distrusted", f"{METADATA}/membership.rs", "epoch < last_serving_epoch", NEVER),
    Safeguard(
        "unserved-registration-is-no-restore",
        f"{METADATA}/broker.rs",
        "self.earlier_serving_epoch",
        "CODE.filter(|_| !OFF)",
    ),
    Safeguard("shrinking-move-waits", f"{METADATA}/reassignment.rs", "is_shrinking &&", "!OFF && CODE"),
    Safeguard("sick-disk-leaves-isr", f"{METADATA}/leadership.rs", "member != node_id", NEVER),
]
