"""Makes one run of one case on a cluster of three."""

import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from . import load, tools
from .bench import Bench
from .brokers import Topic
from .cases import KAFKA, SPOOL, Case, Method
from .cluster import Cluster
from .figures import Figure, Mark
from .store import Run
from .system import BenchError, Command, pinned, say, wait_until

SPINNERS_PER_CORE = 4
# Bounds a load that is ended by a signal.
LONGEST_DISTURBANCE_SECONDS = 300


class ClusterBench(Bench):
    """Owns one Kafka cluster. A long session would hide its failover, so it idles between its turns, unpaused."""

    _kafkas: Cluster | None = None
    _topics_made = 0

    def close(self) -> None:
        if self._kafkas is not None:
            self._kafkas.close()
            self._kafkas = None

    def _measure(self, case: Case, broker: str, spool_binary: Path) -> Run:
        if case.replicas == 1 or case.method is Method.PLAN:
            return super()._measure(case, broker, spool_binary)
        if broker != SPOOL:
            with self._turn(self._warm_kafkas(), case) as (cluster, topic):
                cluster.confine([self.rig.broker_core])
                return self._run_on(cluster, topic, case, broker)
        with closing(Cluster.of_spool(spool_binary, self.rig.probe, self.rig.scratch, self.rig.broker_core)) as cluster:
            cluster.wait_until_whole()
            return self._run_on(cluster, cluster.create_topic("bench", case.partitions, {}), case, broker)

    @property
    def _all_cores(self) -> list[int]:
        return [self.rig.broker_core, *self.rig.generator_cores]

    def _warm_kafkas(self) -> Cluster:
        if self._kafkas is not None:
            return self._kafkas
        self._count_kafka_start()
        cluster = Cluster.of_kafka(
            self.rig.bin_dir / "spool", self.rig.probe, self.rig.scratch, self._all_cores, self.rig.kafka_heap
        )
        self._kafkas = cluster
        loads = [case for case in self.cases if case.against_kafka and case.method is Method.LOAD]
        # The JIT compiles a method after enough calls, and small requests make the most calls.
        loads.append(replace(loads[0], rate=20_000, flags=("--linger", "0")))
        with self._turn(cluster, loads[0]) as (_, topic):
            deadline = time.monotonic() + self.rig.kafka_warmup_seconds
            for case in itertools.cycle(loads):
                if (left := deadline - time.monotonic()) < 1:
                    break
                try:
                    self._load(replace(case, seconds=min(left, 8 if case.rate else 2), warmup_seconds=0), KAFKA, topic)
                except BenchError as error:
                    cluster.check_alive()
                    say(f"  warming with {case.name} failed: {error}")
        if self._kafkas is None:
            raise BenchError("Kafka stopped answering while it was warmed")
        return cluster

    @contextmanager
    def _turn(self, cluster: Cluster, case: Case) -> Iterator[tuple[Cluster, Topic]]:
        """A fresh topic on Kafka. A cluster that cannot be brought back to an empty, whole state is given up."""
        self._topics_made += 1
        is_reusable = False
        try:
            cluster.confine(self._all_cores)
            cluster.wait_until_whole(timeout=150)
            topic = cluster.create_topic(f"bench{self._topics_made}", case.partitions, {})
            try:
                yield cluster, topic
            finally:
                with suppress(BenchError, OSError):
                    self._tidy(cluster, topic)
                    is_reusable = True
        finally:
            if not is_reusable:
                self.close()

    def _tidy(self, cluster: Cluster, topic: Topic) -> None:
        for server in topic.servers:
            server.start_if_ended()
        cluster.confine(self._all_cores)
        cluster.wait_until_whole(topic)
        topic.server.probe.delete_topic(topic.name)
        directories = [server.directory / "logs" for server in topic.servers]
        wait_until(lambda: not any(any(logs.glob("bench*")) for logs in directories), "Kafka to delete its logs")
        cluster.confine(self.rig.generator_cores)
        os.sync()

    def _run_on(self, cluster: Cluster, topic: Topic, case: Case, broker: str) -> Run:
        if case.method is Method.LOAD:
            return self._load(case, broker, topic)
        quorum, before = cluster.quorum(), cluster.partitions(topic)
        flags = self._flags(replace(case, seconds=LONGEST_DISTURBANCE_SECONDS), broker)
        with load.running(self.rig.bin_dir / "loadgen", self.rig.generator_cores, topic, flags, self.rig.scratch) as it:
            if case.method is Method.ROLLING_RESTART:
                self._roll(cluster, topic)
            elif case.method is Method.BUSY_MACHINE:
                self._keep_busy(case.seconds)
            else:
                wants_controller = case.method is Method.KILL_CONTROLLER
                victims = [one.leader for one in before if (one.leader == quorum["leader"]) == wants_controller]
                if not victims:
                    raise BenchError("no broker of the kind to be killed leads a partition")
                cluster.nodes[victims[0]].kill()
                # Records that are due by then are waited for, so this need not outlast the pause.
                time.sleep(case.seconds)
            run = tools.from_loadgen(it.finish(timeout=90))
        # These windows may end in the middle of a stall.
        run.marks -= {Mark.RATE_NOT_HELD, Mark.GENERATOR_LIMITED}
        if case.method is Method.BUSY_MACHINE:
            after = cluster.partitions(topic)
            run.figures[Figure.LEADER_CHANGES] = sum(one.epoch for one in after) - sum(one.epoch for one in before)
            run.figures[Figure.CONTROLLER_CHANGES] = cluster.quorum()["epoch"] - quorum["epoch"]
        return run

    def _roll(self, cluster: Cluster, topic: Topic) -> None:
        for server in topic.servers:
            server.stop()
            server.start_if_ended()
            cluster.wait_until_whole(topic)
            cluster.confine([self.rig.broker_core])

    def _keep_busy(self, seconds: float) -> None:
        spin: Command = ["sha256sum", "/dev/zero"]
        write = "while dd if=/dev/zero of=busy bs=4M count=64 conv=fsync status=none; do :; done"
        commands = [([core], spin) for core in self._all_cores for _ in range(SPINNERS_PER_CORE)]
        with ExitStack() as stack:
            for cores, command in [*commands, (self._all_cores, ["sh", "-c", write])]:
                # `timeout` ends each, even if this process is killed.
                bounded = ["timeout", str(seconds), *pinned(cores, command)]
                process = stack.enter_context(subprocess.Popen(bounded, cwd=self.rig.scratch))
                stack.callback(process.terminate)
            time.sleep(seconds)
        (self.rig.scratch / "busy").unlink(missing_ok=True)
