"""asv.conf.json, and our settings under its "kernelwatch" key."""

from kernelwatch.config.loading import Config, load_config
from kernelwatch.config.settings import Settings

__all__ = ["Config", "Settings", "load_config"]
