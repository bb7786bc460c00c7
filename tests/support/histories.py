"""Projects with many commits and made-up results, for tests that need no measuring."""

import os
import subprocess

from kernelwatch.commands.publish import write_site
from kernelwatch.config import load_config
from kernelwatch.history.loading import load_history
from kernelwatch.history.store import Store
from kernelwatch.records.result import Record, Result
from kernelwatch_reports.comparison import Device
from support.projects import Project

GPU = "NVIDIA H100"
FIRST_DATE = 1_700_000_000


def timing(value, name="casts.Cast.track_time", **fields):
    return Result(name=name, value=value, **{"unit": "seconds", "timer": "graph", **fields})


class Past(Project):
    def __init__(self, folder, count, subjects=None, dates=None, **settings):
        super().__init__(folder, **settings)
        script = b""
        for number in range(count):
            subject = (subjects or {}).get(number, f"Change {number}").encode()
            date = dates[number] if dates else FIRST_DATE + 3600 * number
            script += b"commit refs/heads/main\ncommitter Test <t@localhost> %d +0000\n" % date
            script += b"data %d\n%s\n" % (len(subject), subject)
        environment = {**self.environment, "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "fast-import", "--quiet"]
        subprocess.run(command, input=script, cwd=self.root, env=environment, check=True)
        self.commits = self.git("rev-list", "--reverse", "main").split()
        self.store = Store.of(self.config)

    @property
    def config(self):
        return load_config(self.root / "asv.conf.json")

    def add(self, commit, *results, hardware=GPU, driver="550", flops=None, **fields):
        """`commit` is a number on main, or a hash."""
        device = Device(
            kind="gpu", name=hardware, versions={"driver": driver}, bandwidth_ceiling=2e12
        )
        device.flops_ceilings = flops or {}
        record = Record(
            format=1,
            hardware=hardware,
            commit=self.commits[commit] if isinstance(commit, int) else commit,
            results=list(results),
            **{"source": "kernelwatch", "device": device, **fields},
        )
        return self.store.add(record)

    def history(self):
        return load_history(self.config, lambda error: None)

    def publish(self):
        """The address of the page."""
        return write_site(self.history(), self.folder / "the site").as_uri()
