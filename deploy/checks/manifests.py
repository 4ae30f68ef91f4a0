"""Reads from the files in deploy/ what their runtimes would start."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from confine import Process

DEPLOY = Path(__file__).resolve().parent.parent
NAMESPACE = "events"
SERVICE_USER = 999


@dataclass
class Host:
    names: list[str]
    # Its mounts lack the writable folders, whose homes the caller chooses.
    process: Process
    # Ports of the machine, each with the container's port that it leads to.
    published: dict[int, int] = field(default_factory=dict)
    # Commands and HTTP paths that must come to succeed.
    health_command: list[str] | None = None
    probes: list[tuple[int, str]] = field(default_factory=list)


def image() -> Process:
    """The last stage of the Dockerfile. The programs are in place already."""
    stage = (DEPLOY / "Dockerfile").read_text().rsplit("\nFROM ", 1)[1].splitlines()[1:]
    lines = [line.split(" ", 1) for line in stage if line]
    last = dict(lines)
    copies = [text.split() for word, text in lines if word == "COPY" and not text.startswith("--from")]
    return Process(
        command=json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]),
        environment={},
        user=int(last["USER"].split(":")[0]),
        mounts={path: str(DEPLOY.parent / source) for source, path in copies},
        writable=[last["VOLUME"]],
    )


def profile(name: str) -> dict[str, Any]:
    return dict(json.loads((DEPLOY / name).read_text()))


def docker() -> list[Host]:
    """The `docker run` at the top of the Dockerfile."""
    text = (DEPLOY / "Dockerfile").read_text()
    process = replace(
        image(), environment=dict(re.findall(r"--env (\w+)=(\S+)", text)), seccomp=profile("seccomp.json")
    )
    ports = {int(outer): int(inner) for outer, inner in re.findall(r"--publish \S+:(\d+):(\d+)", text)}
    return [Host(["container"], process, ports, probes=[(9404, "/readyz")])]


def compose() -> list[Host]:
    hosts = []
    for name, service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].items():
        process = replace(
            image(),
            environment=service["environment"],
            writable=[volume.split(":")[1] for volume in service["volumes"]],
            seccomp=profile(next(o.split("=")[1] for o in service["security_opt"] if o.startswith("seccomp="))),
            limits=service["ulimits"],
        )
        ports = {int(outer): int(inner) for _, outer, inner in (port.split(":") for port in service["ports"])}
        hosts.append(Host([name], process, ports, service["healthcheck"]["test"][1:], [(9404, "/readyz")]))
    return hosts


def kubernetes() -> list[Host]:
    objects = {found["kind"]: found for found in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    spec, service = objects["StatefulSet"]["spec"], objects["Service"]["metadata"]["name"]
    assert spec["serviceName"] == service
    (container,) = spec["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [container[probe]["httpGet"] for probe in ("livenessProbe", "readinessProbe")]
    hosts = []
    for index in range(spec["replicas"]):
        pod = f"{objects['StatefulSet']['metadata']['name']}-{index}"
        fields = {
            "metadata.name": pod,
            "metadata.namespace": NAMESPACE,
            "metadata.labels['apps.kubernetes.io/pod-index']": str(index),
        }
        # What the kubelet would add if the service had an address.
        environment = {"SPOOL_PORT": "tcp://127.0.0.1:9092", "SPOOL_SERVICE_HOST": "127.0.0.1"}
        for variable in container["env"]:
            value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            for name, earlier in environment.items():
                value = value.replace(f"$({name})", earlier)
            environment[variable["name"]] = value
        writable = [mount["mountPath"] for mount in container["volumeMounts"]]
        process = replace(image(), environment=environment, writable=writable, seccomp=profile("seccomp.json"))
        names = [pod, f"{pod}.{service}", f"{pod}.{service}.{NAMESPACE}.svc"]
        hosts.append(Host(names, process, probes=[(ports[probe["port"]], probe["path"]) for probe in probes]))
    return hosts


def system_calls(names: list[str]) -> set[str]:
    calls = {name for name in names if not name.startswith("@")}
    for group in set(names) - calls:
        listing = subprocess.run(
            ["systemd-analyze", "syscall-filter", group], check=True, capture_output=True, text=True
        )
        calls |= system_calls([line.strip() for line in listing.stdout.splitlines()[1:] if line and "#" not in line])
    return calls


def systemd(package: Path) -> list[Host]:
    """`package` is the unpacked Debian package."""
    lines = re.findall(r"^(\w+)=(.*)$", (package / "lib/systemd/system/spool.service").read_text(), re.MULTILINE)
    unit = dict(lines)
    allowed, denied = (text.lstrip("~").split() for key, text in lines if key == "SystemCallFilter")
    rule = {"action": "SCMP_ACT_ALLOW", "names": sorted(system_calls(allowed) - system_calls(denied))}
    process = Process(
        command=shlex.split(unit["ExecStart"]),
        environment={},
        user=SERVICE_USER,
        mounts={"/etc/spool": str(package / "etc/spool")},
        writable=[f"/var/lib/{unit['StateDirectory']}"],
        seccomp={"defaultErrnoRet": 1, "syscalls": [rule]},
        limits={"nofile": int(unit["LimitNOFILE"])},
    )
    return [Host(["server"], process)]
