"""Prints what a replica answers to a trusted and to an untrusted host, as JSON.

It runs in an empty network namespace. Its argument is the path of `triply`.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1
HOSTS = {"trusted": "127.0.0.1", "untrusted": "192.0.2.1"}
PATHS = """/metrics /livez /readyz /isActive /jmx /cluster /proxy/ /ws/v1/cluster/apps
    /ws/v1/cluster/scheduler /console/data/queues /console/data/applications""".split()
QUEUES = '<allocations><queuePlacementPolicy><rule name="user"/></queuePlacementPolicy></allocations>'


def set_up_loopback() -> None:
    """Brings `lo` up, and gives it the untrusted address too."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        address = socket.inet_aton(HOSTS["untrusted"])
        fcntl.ioctl(handle, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, address))


def request(address: str, host: str, method: str, path: str, body: str | None = None) -> str:
    connection = HTTPConnection(address, source_address=(host, 0), timeout=60)
    connection.request(method, path, body)
    return connection.getresponse().read().decode()


def ask(address: str) -> dict[str, dict[str, str]]:
    apps, local = "/ws/v1/cluster/apps", HOSTS["trusted"]
    new = json.loads(request(address, local, "POST", f"{apps}/new-application?user.name=annika"))
    submission = {"application-id": new["application-id"], "unmanaged-AM": True}
    request(address, local, "POST", f"{apps}?user.name=annika", json.dumps(submission))
    return {
        name: {path: request(address, host, "GET", path) for path in PATHS}
        for name, host in HOSTS.items()
    }


def main() -> None:
    set_up_loopback()
    Path("fair-scheduler.xml").write_text(QUEUES)
    options = "--dir dev --replicas 1 --nodes 0 --queues fair-scheduler.xml".split()
    with subprocess.Popen([sys.argv[1], "dev", *options], stdout=sys.stderr) as dev:
        try:
            manifest = Path("dev/cluster.json")
            while dev.poll() is None and not manifest.exists():
                time.sleep(0.05)
            print(json.dumps(ask(json.loads(manifest.read_text())["replicas"][0]["http"])))
        finally:
            dev.terminate()


main()
