"""A private Slurm of two nodes on this machine, in a network namespace that has nothing but loopback."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.runtime.hosts import Site, needs_namespaces, until

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "ip", "nsenter")
needs_slurm = [
    needs_namespaces,
    pytest.mark.skipif(not all(map(shutil.which, _PROGRAMS)), reason=f"needs {', '.join(_PROGRAMS)}"),
]
NODES = {"node1": 7001, "node2": 7002}


class Slurm:
    def __init__(self, site):
        self._site, home = site, site.home
        holder = site.start("unshare", "--net", "sleep", "infinity")
        until(lambda: _network_of(holder.pid) != _network_of(os.getpid()), "the namespace")
        self._network, self._inside = _network_of(holder.pid), ["nsenter", "--target", str(holder.pid), "--net"]
        site.callback(self._end_job_steps)
        site.env |= {
            "SLURM_CONF": str(home / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}",
        }
        self.run("ip", "link", "set", "lo", "up")
        self.run("ip", "address", "add", "127.0.0.9/8", "dev", "lo")  # Name look-ups skip IPv4 on a host with one.
        self._configure(home)
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        site.start(*self._inside, "munged", "-F", *(f"--{flag}={home / name}" for flag, name in files.items()))
        until((home / "munge").exists, "munge")
        site.start(*self._inside, "slurmctld", "-D")
        for node in NODES:
            site.start(*self._inside, "unshare", "--uts", "sh", "-c", f"hostname {node}; exec slurmd -D -N {node}")
        self.await_nodes()

    def _configure(self, home):
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge",
            "StateSaveLocation": home,
            "SlurmctldPidFile": home / "controller.pid",
            "SlurmdPidFile": home / "%n.pid",
            "SlurmdSpoolDir": home / "%n",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/affinity",
            "SelectType": "select/cons_tres",
            "GresTypes": "gpu",
            "MailProg": "/bin/true",
            "KillWait": 1,
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [
            f"NodeName={n} NodeAddr=127.0.0.1 Port={port} RealMemory=1000 Gres=gpu:1" for n, port in NODES.items()
        ]
        (home / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES\n"]))
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # The other kind needs systemd.

    def _end_job_steps(self):
        """They leave their daemon's process group, but not the namespace that was made for them."""
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if _network_of(process.pid) == self._network:
                    process.kill()

    def run(self, *command, cwd=None, **variables):
        given = {"env": self._site.env | variables, "cwd": cwd, "capture_output": True, "text": True, "timeout": 60}
        done = subprocess.run([*self._inside, *map(str, command)], **given)
        assert not done.returncode, done.stderr
        return done.stdout.strip()

    def await_nodes(self):
        until(lambda: self.run("sinfo", "--noheader", "--states=idle", "--format=%D") == "2", "two idle nodes")

    def outcome(self, job):
        """Its state and exit status, once it has ended."""
        pattern = r"(?s)JobState=(COMPLETED|FAILED|CANCELLED|NODE_FAIL).* ExitCode=(\d+)"
        found = until(
            lambda: re.search(pattern, self.run("sh", "-c", f"sleep 0.3; scontrol show job {job}")), "its end"
        )
        return found[1], int(found[2])


def _network_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


@contextlib.contextmanager
def private_slurm():
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:  # munge wants a path that all may enter.
        site.home.chmod(0o755)
        yield Slurm(site)
