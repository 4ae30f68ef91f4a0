"""Starts real brokers from the files in deploy/, and sends records through them.

deploy/check runs this as root in new network, mount and process namespaces, so nothing here touches the machine or
outlives the check. Each broker gets a network namespace too.
"""

import contextlib
import dataclasses
import http.client
import json
import os
import pwd
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import manifests
from confine import mount
from manifests import DEPLOY, SERVICE_USER, Host

PATIENCE_SECONDS = 90
SPOOL = "/usr/bin/spool"
NOTIFY_SOCKET = "/run/notify"


def run(*command: str | Path, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout


def wait_for(what: str, is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            if is_so():
                return
        assert time.monotonic() < deadline, f"no {what} within {PATIENCE_SECONDS} s"
        time.sleep(0.3)


def get(address: str, port: int, path: str) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=20)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def publish(port: int, target: tuple[str, int]) -> None:
    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve(listener: socket.socket) -> None:
        while True:
            outer = listener.accept()[0]
            with contextlib.suppress(OSError):
                inner = socket.create_connection(target)
                for ends in ((outer, inner), (inner, outer)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=serve, args=(socket.create_server(("127.0.0.1", port)),), daemon=True).start()


def install(work: Path, package: Path) -> None:
    """Lays the package's programs over /usr/bin, and makes the places where brokers get their files."""
    for folder, added in (("/usr/bin", package / "usr/bin"), ("/etc", package / "etc")):
        mount("-t", "overlay", "overlay", "-o", f"lowerdir={added}:{folder}", folder)
    for folder in ("/run", "/var/lib"):
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    Path("/var/lib/spool").mkdir()
    (work / "hosts").write_text("127.0.0.1 localhost\n")
    mount("--bind", str(work / "hosts"), "/etc/hosts")
    run(
        "ip",
        "-batch",
        "-",
        given="link set lo up\nlink add lan type bridge\naddr add 10.9.0.1/24 dev lan\nlink set lan up",
    )


class Node:
    def __init__(self, work: Path, nth: int, host: Host) -> None:
        self.host, self.name, self.address = host, host.names[0], f"10.9.0.{nth + 2}"
        self.log = work / f"{self.name}.log"
        run("ip", "netns", "add", self.name)
        run("ip", "link", "add", self.name, "up", "master", "lan", "type", "veth", "peer", "eth0", "netns", self.name)
        inside = f"link set lo up\naddr add {self.address}/24 dev eth0\nlink set eth0 up"
        run("ip", "-netns", self.name, "-batch", "-", given=inside)
        with (work / "hosts").open("a") as hosts:
            hosts.write(f"{self.address} {' '.join(host.names)}\n")
        (path,) = host.process.writable
        (work / self.name).mkdir()
        os.chown(work / self.name, host.process.user, host.process.user)
        host.process.mounts[path] = str(work / self.name)
        for outer, inner in host.published.items():
            publish(outer, (self.address, inner))

    def inside(self, command: list[str]) -> list[str]:
        process = json.dumps(dataclasses.asdict(dataclasses.replace(self.host.process, command=command)))
        return ["ip", "netns", "exec", self.name, sys.executable, str(DEPLOY / "checks/confine.py"), process]

    def start(self) -> None:
        with self.log.open("a") as log:
            self.child = subprocess.Popen(self.inside(self.host.process.command), stdout=log, stderr=log)

    def is_healthy(self) -> bool:
        assert self.child.poll() is None, f"{self.name} has ended"
        if not all(get(self.address, port, path)[0] == 200 for port, path in self.host.probes):
            return False
        if self.host.health_command:
            run(*self.inside(self.host.health_command))
        return True

    def metric(self, name: str) -> float:
        lines = get(self.address, self.host.probes[0][0], "/metrics")[1].splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def stop(self) -> None:
        self.child.terminate()
        assert self.child.wait(PATIENCE_SECONDS) == 0, f"{self.name} did not stop cleanly"
        assert "unknown setting" not in self.log.read_text()


def send_a_record(spool: list[str]) -> None:
    run(*spool, "produce", "greetings", given="hello")
    assert run(*spool, "consume", "greetings", "--from-beginning", "-n", "1") == "hello\n"


def check_containers(nodes: list[Node], brokers: str) -> None:
    nodes[0].start()
    if len(nodes) > 1:
        port = nodes[0].host.probes[0][0]
        wait_for("sign of life without a quorum", lambda: get(nodes[0].address, port, "/healthz")[0] == 200)
        assert get(nodes[0].address, port, "/readyz")[0] == 503 and nodes[0].metric("spool_build_info") == 1
    for node in nodes[1:]:
        node.start()
    wait_for("readiness", lambda: all(node.is_healthy() for node in nodes))

    run(SPOOL, "topic", "create", "orders", "--partitions", "6", "-b", brokers)
    lines = "".join(f"{nth}:x\n" for nth in range(60))
    run(SPOOL, "produce", "orders", "--key-separator", ":", "-b", brokers, given=lines)
    run(SPOOL, "group", "seek", "billing", "--topic", "orders", "--to-beginning", "-b", brokers)
    # One broker coordinates the group, and each leads some of its partitions.
    wait_for("lag of 60", lambda: sum(node.metric("spool_group_lag_records") for node in nodes) == 60)
    assert len({node.metric("spool_topic_size_bytes") > 0 for node in nodes}) == 1

    for node in nodes:
        node.stop()
        node.start()
        wait_for(f"return of {node.name}", node.is_healthy)
    assert len(run(SPOOL, "consume", "orders", "--from-beginning", "-n", "60", "-b", brokers).splitlines()) == 60
    run(*nodes[0].inside([SPOOL, "doctor", "--no-measure", *nodes[0].host.process.command[2:]]))
    for node in nodes:
        node.stop()


def check_unit(node: Node) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(NOTIFY_SOCKET)
        manager.settimeout(PATIENCE_SECONDS)
        os.chown(NOTIFY_SOCKET, SERVICE_USER, SERVICE_USER)
        node.host.process.environment["NOTIFY_SOCKET"] = NOTIFY_SOCKET
        node.start()
        assert manager.recv(64).strip() == b"READY=1"
        send_a_record(["ip", "netns", "exec", node.name, SPOOL])
        node.stop()


def check_supervisord(work: Path) -> None:
    """Here the real thing runs."""
    others = "".join(":".join(map(str, user)) + "\n" for user in pwd.getpwall() if user.pw_name != "spool")
    (work / "passwd").write_text(f"spool:x:{SERVICE_USER}:{SERVICE_USER}::/var/lib/spool:/bin/false\n{others}")
    for folder in ("data", "logs/supervisor"):
        (work / folder).mkdir(parents=True)
    os.chown(work / "data", SERVICE_USER, SERVICE_USER)
    for source, path in (("passwd", "/etc/passwd"), ("data", "/var/lib/spool"), ("logs", "/var/log")):
        mount("--bind", str(work / source), path)
    settings = f"[supervisord]\nnodaemon=true\nuser=root\n[include]\nfiles={DEPLOY}/supervisord.conf\n"
    (work / "supervisord.conf").write_text(settings)
    command = [sys.executable, "-m", "supervisor.supervisord", "--configuration", "supervisord.conf"]
    daemon = subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL)
    wait_for("readiness", lambda: get("127.0.0.1", 9404, "/readyz")[0] == 200)
    send_a_record([SPOOL])
    daemon.terminate()
    assert daemon.wait(PATIENCE_SECONDS) == 0 and "spool (exit status 0)" in (work / "supervisord.log").read_text()


def check(name: str, work: Path, package: Path) -> None:
    def nodes(hosts: list[Host]) -> list[Node]:
        return [Node(work, nth, host) for nth, host in enumerate(hosts)]

    install(work, package)
    match name:
        case "systemd":
            run("systemd-analyze", "verify", package / "lib/systemd/system/spool.service")
            check_unit(nodes(manifests.systemd(package))[0])
        case "supervisord":
            check_supervisord(work)
        case "docker":
            check_containers(nodes(manifests.docker()), "127.0.0.1:9092")
        case "compose":
            check_containers(nodes(manifests.compose()), "127.0.0.1:9093")
        case _:
            check_containers(nodes(manifests.kubernetes()), "spool-1.spool:9092")


def main(name: str, work: Path, package: Path) -> None:
    assert os.getpid() == 1, "run this through deploy/check"
    work.mkdir()
    try:
        check(name, work, package)
    except BaseException:
        for log in [*work.glob("*.log"), *work.glob("logs/*/*.log")]:
            print(f"== {log.name}\n{log.read_text()}", file=sys.stderr)
        raise


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
