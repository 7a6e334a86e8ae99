"""A real Dask cluster on loopback, whose workers have separate homes."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.support import servers
from tests.support.kit import wait_for

_DASK = [sys.executable, "-m", "dask"]
_LOCAL = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
_ONE_THREAD = ("--nthreads=1",)
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@dataclass
class Cluster:
    address: str
    scheduler: subprocess.Popen
    workers: dict  # by home

    def start(self, home, flags=_ONE_THREAD, before=()):
        argv = [*before, *_DASK, "worker", self.address, "--no-nanny", *flags, *_LOCAL]
        self.workers[home] = subprocess.Popen(argv, env=os.environ | {"BUILDKIT_HOME": str(home)}, **_QUIET)

    def kill(self, home):
        with suppress(psutil.Error):
            worker = psutil.Process(self.workers[home].pid)
            for process in [worker, *worker.children(recursive=True)]:
                process.kill()


@contextmanager
def running(*homes, flags=_ONE_THREAD, before=()):
    import distributed

    port = servers.free_port()
    scheduler = subprocess.Popen([*_DASK, "scheduler", f"--port={port}", *_LOCAL], **_QUIET)
    cluster = Cluster(f"tcp://127.0.0.1:{port}", scheduler, {})
    try:
        for home in homes:
            cluster.start(home, flags, before)
        wait_for(lambda: servers.is_listening(port))
        with distributed.Client(cluster.address, set_as_default=False) as client:
            wait_for(lambda: len(client.nthreads()) == len(homes))
        yield cluster
    finally:
        for process in (scheduler, *cluster.workers.values()):
            process.kill()
            process.wait()
