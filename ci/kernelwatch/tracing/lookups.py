"""Code that computes the names it looks up, and what it is seen to look for."""

import inspect
import re
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, ModuleType

Lookup = tuple[str, str]  # a module and a name; in the code, the expressions for them
ANY = "*"  # for either, if it cannot be told

_UNKNOWN = object()
OF_ARGUMENT = ("getattr", "hasattr", "getmembers", "vars", "dir")
_OF_ANYTHING = ("getattr", "hasattr", "attrgetter", "__getattribute__", "__globals__")
SIGNS = frozenset({*OF_ARGUMENT, *_OF_ANYTHING, "globals", "locals", "__dict__"})
_ARGUMENT = r"(?:[^][(),]|\([^()]*\)|\[[^][]*])+(?=[,)])"
# Parsing each file would double the time of a traced import.
_HINT = re.compile(rb"attr|__dict|__globals|getmembers|(?:vars|dir|globals|locals|eval|exec)\(")
_LOOKUP = re.compile(
    rf"^\s*(#|>>>).*|\b(?P<holder>\w[\w.]*)\.__dict__|\b(?P<own>globals|locals)\("
    rf"|\b({'|'.join(OF_ARGUMENT)})\((?=(?P<owner>{_ARGUMENT})(,(?P<key>{_ARGUMENT}))?|)"
    rf"|(?<![\w.])(?P<run>eval|exec)\(|(?<![\w'\"])({'|'.join(_OF_ANYTHING)}|__dict__)\b"
)


def lookups_at(lines: Sequence[bytes], number: int) -> list[Lookup]:
    """Those that begin on that line. An empty expression stands for the module itself."""
    found, near = [], lines[number - 1 : number + 3]
    text = b"\n".join(near).decode("latin-1") if near and _HINT.search(near[0]) else ""
    for match in _LOOKUP.finditer(text):
        key, owner = (match["key"] or ANY).strip(), match["owner"] or match["holder"] or ANY
        if match.start() < len(near[0]) and not (match[1] or re.fullmatch(r"(['\"])\w+\1", key)):
            found.append(("" if match["own"] else match["run"] or owner.strip(), key))
    return found


def looked_up(
    lookup: Lookup, frame: FrameType, name_of: Callable[[str], str | None]
) -> set[Lookup]:
    """The project's file and the name that the expressions stand for now, if it is any."""
    if lookup[0] in ("eval", "exec"):  # `named_in` tells, once that code runs
        return set()
    owner, key = (_value_of(each, frame) for each in lookup)
    file = ANY if owner is _UNKNOWN else None
    if not lookup[0]:
        file = name_of(frame.f_code.co_filename)
    elif issubclass(type(owner), ModuleType):
        file = name_of(str(inspect.getattr_static(owner, "__file__", "<none>")))
    return {(file, key if type(key) is str else ANY)} if file else set()


def belongs_to(lookup: Lookup, code: CodeType) -> bool:
    """A line may also hold a comprehension or a lambda, which has variables of its own."""
    root = lookup[0].partition(".")[0]
    names = *code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars
    return root in names or not root.isidentifier()


def named_in(code: CodeType) -> set[Lookup]:
    """What code that was made of text may read."""
    found = {(ANY, ANY if name in SIGNS else name) for name in code.co_names}
    return found.union(*(named_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _value_of(expression: str, frame: FrameType) -> object:
    """Only of a variable and its attributes, for which no code need run."""
    root, *attributes = expression.split(".")
    try:
        is_own = root in frame.f_code.co_varnames or root in frame.f_locals
        value = (frame.f_locals if is_own else frame.f_globals)[root]
        for name in attributes:
            if inspect.isdatadescriptor(value := inspect.getattr_static(value, name)):
                return _UNKNOWN
    except (KeyError, AttributeError):
        return _UNKNOWN
    return value
