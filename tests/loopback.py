"""Keeping the nodes that `ray start` makes on this machine, and checking that they stayed."""

import ipaddress
import os
import sys
from contextlib import suppress

import psutil

# `ray start` makes a worker node only with networking switched on, and would then look for the
# machine's outward address. This one finds loopback, and its children do not look.
_RAY = """\
#!{python}
import os
import ray._private.services as services
from ray.scripts.scripts import main

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
main()
"""


def environment(home):
    """Return the variables under which a Ray head sends nothing out and binds loopback."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    ray = home / "bin" / "ray"
    ray.parent.mkdir()
    ray.write_text(_RAY.format(python=sys.executable))
    ray.chmod(0o755)
    return {
        "HOME": str(home),
        "PATH": f"{ray.parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` posts there even with statistics off
    }


def listening_hosts(pid):
    """Return the addresses on which a process and its descendants accept connections."""
    hosts = set()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            hosts |= {ipaddress.ip_address(s.laddr.ip) for s in sockets if s.status == "LISTEN"}
    return {str(getattr(host, "ipv4_mapped", None) or host) for host in hosts}


def family(pid):
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def end(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
