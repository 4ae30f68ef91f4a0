"""Runs a program as a container runtime or a service manager would. Its argument is a `Process` as JSON."""

import ctypes
import json
import os
import resource
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ALLOW = 0x7FFF0000
ERRNO = 0x00050000
MASKED_EQUAL = 7


@dataclass
class Process:
    command: list[str]
    environment: dict[str, str]
    user: int
    # What appears at each path. Only the folders in `writable` can be written.
    mounts: dict[str, str]
    writable: list[str]
    # In the format of deploy/seccomp.json.
    seccomp: dict[str, Any] | None = None
    limits: dict[str, int] = field(default_factory=dict)


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def mount(*arguments: str) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def prepare_filter(library: ctypes.CDLL, profile: dict[str, Any]) -> ctypes.c_void_p:
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        arguments = rule.get("args", [])
        assert rule["action"] == "SCMP_ACT_ALLOW" and all(a["op"] == "SCMP_CMP_MASKED_EQ" for a in arguments)
        wanted = [Comparison(a["index"], MASKED_EQUAL, a["value"], a["valueTwo"]) for a in arguments]
        tests = (Comparison * len(wanted))(*wanted)
        # A negative number is a call that this architecture lacks.
        for number in (library.seccomp_syscall_resolve_name(name.encode()) for name in rule["names"]):
            assert number < 0 or library.seccomp_rule_add_array(context, ALLOW, number, len(tests), tests) == 0
    return context


def run(process: Process) -> None:
    ours, parents = (Path(f"/proc/{pid}/ns/mnt").readlink() for pid in (os.getpid(), os.getppid()))
    assert ours != parents, "this changes mounts, so it needs a mount namespace of its own"
    for path, source in process.mounts.items():
        mount("--bind", source, path)
    mount("-o", "remount,bind,ro", "/")
    for path in process.mounts.keys() - set(process.writable):
        mount("-o", "remount,bind,ro", path)
    for name, wanted in process.limits.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (limit, limit))
    library = ctypes.CDLL("libseccomp.so.2")
    context = process.seccomp and prepare_filter(library, process.seccomp)
    os.chdir(Path("/"))
    os.setgroups([])
    os.setgid(process.user)
    os.setuid(process.user)
    assert not context or library.seccomp_load(context) == 0
    os.execve(process.command[0], process.command, process.environment)


if __name__ == "__main__":
    run(Process(**json.loads(sys.argv[1])))
