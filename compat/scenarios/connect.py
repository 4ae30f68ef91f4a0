"""A distributed Connect worker copies a growing file through a topic into another, and is stopped and killed."""

import http.client
import json
import signal

from stage import JAVA, PATIENCE, expect, set_stage
from traffic import Reader

WORKER = {
    "group.id": "connect",
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "status.storage.topic": "connect-status",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    # The rest only saves time.
    "plugin.discovery": "service_load",
    "offset.flush.interval.ms": "500",
    "scheduled.rebalance.max.delay.ms": "0",
    "session.timeout.ms": "6000",
    "heartbeat.interval.ms": "1000",
    "consumer.group.instance.id": "only",
}


def put_connector(address: str, name: str, settings: dict[str, str]) -> bool:
    """Returns False while the worker is not ready."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        headers = {"Content-Type": "application/json"}
        connection.request("PUT", f"/connectors/{name}/config", json.dumps(settings), headers)
        response = connection.getresponse()
        if response.status == http.HTTPStatus.BAD_REQUEST:
            raise AssertionError(response.read())
        return response.status in (http.HTTPStatus.OK, http.HTTPStatus.CREATED)
    except ConnectionError:
        return False
    finally:
        connection.close()


with set_stage() as stage:
    stage.start_brokers()
    source, sink, properties = (stage.folder / name for name in ["source", "sink", "worker.properties"])
    source.touch()
    sink.touch()
    rest = stage.new_address()
    settings = {**WORKER, "bootstrap.servers": stage.bootstrap, "listeners": f"http://{rest}"}
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    main = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "org.apache.kafka.connect.cli.ConnectDistributed"]
    worker = stage.start("worker", *JAVA, *main, str(properties))

    creation = {"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "-1"}
    reader = {"connector.class": "LineSource", "file": str(source), "topic": "lines", **creation}
    writer = {"connector.class": "LineSink", "file": str(sink), "topics": "lines"}
    stage.wait_for("the source", lambda: put_connector(rest, "in", {**reader, "exactly.once.support": "required"}))
    stage.wait_for("the sink", lambda: put_connector(rest, "out", writer))

    lines: list[str] = []

    def arrived() -> list[str]:
        """A sink may repeat what it wrote just before a kill."""
        return list(dict.fromkeys(sink.read_text().splitlines()))

    def grow() -> int:
        lines.append(f"line {len(lines)}")
        with source.open("a") as file:
            print(lines[-1], file=file)
        return len(arrived())

    def make_progress(what: str) -> None:
        goal = len(lines) + 20
        stage.wait_for(what, lambda: grow() >= goal)

    make_progress("the first lines")
    for ending in [signal.SIGTERM, signal.SIGKILL]:
        worker.end(ending)
        worker.start()
        make_progress(f"lines after {ending.name}")

    stage.wait_for("the last line", lambda: lines[-1] in arrived())
    expect("the sink", arrived(), lines)
    expect("the topic", Reader(stage, ["lines"]).read_all(), {("lines", ""): lines})
    print(f"{len(lines)} lines in exactly once and out again, through a stop and a kill")
