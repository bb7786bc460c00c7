"""A real Slurm of one node, in a network namespace of its own, so that nothing listens outside.

Its clients must be in that namespace too, so the folder that `running_slurm` puts on PATH holds
scripts of their names that enter it.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:2
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
"""
# With 127.0.0.1 alone, Slurm resolves no address.
NETWORK = "ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost; echo up; exec cat"


def why_unavailable():
    for program in (*CLIENTS, "slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter"):
        if not shutil.which(program, path=PATH):
            return f"needs {program}: run .ci/run"
    if os.geteuid() or subprocess.run(["unshare", "-nu", "true"], capture_output=True).returncode:
        return "needs root, to give Slurm a network namespace"
    return None


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


class Slurm:
    def __init__(self, folder):
        self.environment = {
            "PATH": os.pathsep.join([str(folder / "bin"), PATH]),
            "SLURM_CONF": str(folder / "slurm.conf"),
        }

    def __call__(self, *command):
        environment = {**os.environ, **self.environment}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--noheader", "--format=%i", f"--states={states}").split()


@contextmanager
def running_slurm():
    with ExitStack() as stack:
        # A socket's path must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = Slurm(folder)

        def start(*command, **options):
            process = subprocess.Popen(command, env={**os.environ, **slurm.environment}, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        namespace = start("unshare", "-nu", "sh", "-ec", NETWORK, **pipes)
        assert namespace.stdout.readline() == b"up\n"
        enter = [shutil.which("nsenter"), f"--target={namespace.pid}", "--net", "--uts"]
        for name in ("bin", "state", "spool"):
            (folder / name).mkdir()
        for name in CLIENTS:
            script = folder / "bin" / name
            command = shlex.join([*enter, shutil.which(name, path=PATH)])
            script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            script.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        # Any device will do as a GPU. A job finds the number of its own in CUDA_VISIBLE_DEVICES.
        for number, device in enumerate(["/dev/null", "/dev/zero"]):
            (folder / f"gpu{number}").symlink_to(device)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        # No job uses cgroups, but version 2's plugin would ask systemd for one all the same.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start(*enter, "munged", "-F", "-f", f"--socket={folder}/munge.socket", *files, **quiet)
        wait_until((folder / "munge.socket").exists)
        start(*enter, "slurmctld", "-D", "-c", **quiet)
        start(*enter, "slurmd", "-D", **quiet)
        wait_until(lambda: "idle" in slurm("sinfo", "--noheader", "--format=%T").split())
        try:
            yield slurm
        finally:
            slurm("scancel", "--user=root")
            wait_until(lambda: not slurm.jobs())
