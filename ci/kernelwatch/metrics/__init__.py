"""The figures that are measured beside a case's time. To add one, add a module with its `KINDS`.

The controller imports this package, so a probe imports torch only when a worker calls it.
"""

import pkgutil
from importlib import import_module

from kernelwatch.metrics.kinds import MetricKind, ProbedMetric, SampledMetric

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]

METRICS: list[MetricKind] = [kind for module in _MODULES for kind in getattr(module, "KINDS", ())]
SAMPLED = [kind for kind in METRICS if isinstance(kind, SampledMetric)]
PROBED = sorted((k for k in METRICS if isinstance(k, ProbedMetric)), key=lambda kind: kind.turn)
