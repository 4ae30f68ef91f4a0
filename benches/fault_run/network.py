"""A private network: a bridge in this process's own namespace, and one more namespace for each broker.

None of them has a name or a route to the machine's network, and they vanish with their processes.
"""

import ctypes
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from comparison.system import BenchError, Command, output_of, wait_until

CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000
# Takes the place of a broker's id in the address of loadgen and these scripts.
CLIENTS = 254


def host(node: int) -> str:
    return f"10.77.0.{node}"


def leave_the_machines_network() -> None:
    """An ordinary user also needs a user namespace, in which to be root."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)) != 0:
        reason = os.strerror(ctypes.get_errno())
        raise BenchError(f"cannot make a network namespace ({reason}); run as root, or allow user namespaces")
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            Path("/proc/self", name).write_text(text)


def ip(*lines: str, within: Command = ()) -> None:
    for line in lines:
        output_of([*within, "ip", *line.split()], 30)


class Network:
    """Making one moves this process into it for good."""

    def __init__(self) -> None:
        leave_the_machines_network()
        self._holders: dict[int, subprocess.Popen[bytes]] = {}
        ip("link set lo up", "link add hub up type bridge", f"address add {host(CLIENTS)}/24 dev hub")

    def add(self, node: int) -> None:
        # A namespace has to outlive its broker.
        holder = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "sleep", "infinity"])
        self._holders[node] = holder
        ours, theirs = (Path(f"/proc/{pid}/ns/net") for pid in ("self", holder.pid))
        wait_until(lambda: theirs.readlink() != ours.readlink(), "a network namespace", interval=0.01)
        ip(f"link add to{node} up master hub type veth peer name eth0 netns {holder.pid}")
        ip("link set lo up", f"address add {host(node)}/24 dev eth0", "link set eth0 up", within=self.within(node))

    def within(self, node: int) -> Command:
        """Put before a command, runs it in the node's namespace."""
        return ["nsenter", "--target", str(self._holders[node].pid), "--net"]

    def block(self, node: int, others: Collection[int]) -> None:
        """Drops every packet between the node and these others, without an error on either side."""
        addresses = ", ".join(map(host, others))
        rules = "add table ip faults"
        for hook, side in (("input", "saddr"), ("output", "daddr")):
            rules += f"; add chain ip faults {hook} {{ type filter hook {hook} priority 0; }}"
            rules += f"; add rule ip faults {hook} ip {side} {{ {addresses} }} drop"
        output_of([*self.within(node), "nft", rules], 30)

    def heal(self) -> None:
        for node in self._holders:
            output_of([*self.within(node), "nft", "add table ip faults; delete table ip faults"], 30)

    def close(self) -> None:
        for holder in self._holders.values():
            holder.kill()
            holder.wait()
