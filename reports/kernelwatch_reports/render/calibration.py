"""Each case's noise on one runner, and the table that shows it."""

from collections.abc import Sequence

from msgspec import Struct

from kernelwatch_reports.render.formatting import format_value, one_line


class CaseNoise(Struct, kw_only=True):
    """Spread, threshold and detectable change are fractions: 0.01 is 1%."""

    label: str
    value: float | None
    unit: str | None
    spread: float
    threshold: float
    detectable: float


def render_calibration(noises: Sequence[CaseNoise]) -> str:
    rows = [("Case", "Value", "Noise", "Threshold", "Smallest detectable change")]
    rows += [
        (
            one_line(noise.label),
            format_value(noise.value, noise.unit),
            f"{noise.spread:.2%}",
            f"{noise.threshold:.1%}",
            f"{noise.detectable:.1%}" if noise.detectable else "any",
        )
        for noise in sorted(noises, key=lambda noise: -noise.detectable)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for label, *figures in rows
    ]
    legend = (
        "Noise is the standard deviation between processes. The smallest detectable change is the "
        "slowdown that a comparison of these cases would catch 95 times in 100."
    )
    return "\n".join([*lines, "", legend, ""])
