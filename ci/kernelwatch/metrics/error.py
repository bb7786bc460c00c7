"""How far a call's results lie from the truth, on its own inputs and on harder ones."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import dist

from kernelwatch.internals.torch import precision_settings
from kernelwatch.metrics.kinds import Figure, Focus, ProbedMetric
from kernelwatch.metrics.subject import Subject
from kernelwatch.observations import CONTROL_VALUES, OWN_VALUES, Accuracy

_Key = tuple[str, str]  # the kind of values, and the output
_SETTING = "setting"  # in place of the kind of values
_ROUGHER, _SMOOTH = 3, 2**-20
_OTHER_RESULT = 0.1  # an error beyond which the output's check has the say


def _errors(subject: Subject) -> Iterator[Figure]:
    from kernelwatch.checks.accuracy import accuracies

    subject.call()
    settings = {(_SETTING, name): unit for name, unit in precision_settings().items()}
    yield Figure(settings)
    for found in accuracies(subject.workload, subject.enough_seconds):
        yield Figure({**found, **settings})


def _focus(base: Figure, head: Figure) -> Focus | None:
    """The part that has got worse by most, or else the least exact output."""
    keys = [key for key in base.parts if key in head.parts]
    looser = [key for key in keys if key[0] == _SETTING and head.parts[key] > base.parts[key]]
    said = "".join(f" Head lowers torch's `{name}` for the whole process." for _, name in looser)
    keys = [key for key in keys if key[0] != _SETTING]
    # A wider type draws other random numbers, so a side that alone draws any has no fair truth.
    if any(base.parts[key].is_random != head.parts[key].is_random for key in keys):
        keys = []
    drawn = {key[1] for key in keys for side in (base, head) if side.parts[key].is_another_draw}
    keys = [key for key in keys if key[1] not in drawn]
    parts = {key: _focus_on(key, base, head, said) for key in keys}
    errors = {
        key: (part.value(base) or 0.0, part.value(head) or 0.0) for key, part in parts.items()
    }

    def is_worse(key: _Key) -> bool:
        was, now = errors[key]
        return now - was >= max(ERROR.threshold * was, parts[key].least)

    # A side that is off on harmless values keeps a cache of an input, or relies on its structure.
    is_fair = all(
        max(errors[k]) < _OTHER_RESULT for k in parts if k[0] in (OWN_VALUES, CONTROL_VALUES)
    )
    own = [key for key in parts if key[0] == OWN_VALUES and max(errors[key]) < _OTHER_RESULT]
    hard = [k for k in parts if k[0] not in (OWN_VALUES, CONTROL_VALUES) and is_fair]
    right = [key for key in hard if errors[key][0] <= base.parts[key].tolerance]
    if worse := list(filter(is_worse, own)) or list(filter(is_worse, right)):
        return parts[max(worse, key=lambda key: errors[key][1])]
    if looser:
        return Focus(lambda figure: figure.parts.get(looser[0]), where=said.strip())
    known = [key for key in own if base.parts[key].has_truth]
    return parts[max(known, key=lambda key: errors[key][1])] if known else None


def _focus_on(key: _Key, base: Figure, head: Figure, remark: str) -> Focus:
    """Each side has its own truth, unless head's shares the fault.

    A sum that is kept in bf16 stays there under wider inputs. That makes it jump when they move a
    little, which a sound one does not.
    """
    old, new = base.parts[key], head.parts[key]
    is_rough = new.roughness > _ROUGHER * old.roughness + _SMOOTH
    needs_bases = is_rough or key[0] == CONTROL_VALUES or (old.has_truth and not new.has_truth)
    truth = old if needs_bases else None
    least = old.least if key[0] == OWN_VALUES else max(old.least, old.tolerance)
    values = "" if key[0] == OWN_VALUES else f", on {key[0]}"
    if new.has_specials and not old.has_specials:
        values += ", where head alone gives NaN or infinity"
    remark += "" if old.has_truth else " With no wider type to go by, base's stands for the truth."
    return Focus(partial(_error, key, truth), least, f"It is in `{key[1]}`{values}.{remark}")


def _error(key: _Key, truth: Accuracy | None, figure: Figure) -> float | None:
    if (found := figure.parts.get(key)) is None:
        return None
    truth = truth or found
    # Its own values may rightly give infinities, as a mask does.
    is_finite = found.is_finite if key[0] == OWN_VALUES else not found.has_specials
    if not (is_finite and len(found.sums) == len(truth.true_sums)):
        return 1.0
    return min(dist(found.sums, truth.true_sums) / (truth.norm or 1.0), 1.0)


ERROR = ProbedMetric(
    name="error",
    unit="",
    threshold=1.5,  # stochastic rounding adds 41%, and two further roundings 73%
    loss="less exact",
    probe=_errors,
    turn=4,
    focus=_focus,
)
KINDS = (ERROR,)
