"""What may use an edited name: by the code's mentions, and by what the cases were seen to do."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache
from itertools import accumulate, product

from kernelwatch.reach.footprint import Footprint, Name, word_of
from kernelwatch.reach.outline import OWN, SEARCHED, TEXT, WHOLE, Outline
from kernelwatch.tracing.lookups import ANY

_LIBRARIES = sys.stdlib_module_names | {"torch", "triton", "numpy"}
_STORES = re.compile(r"^@|(]|\.\w+) \S?= |global |nonlocal |setattr|\.(set|update|app)|(?i:cache)")


class Tie(IntEnum):
    LEADS = 0  # it could call what differs, as on a rare path or to fill a cache
    DIFFERS = 1  # and a trace shows who runs it
    UNSEEN = 2  # it differs, and its use leaves no trace


class Ties:
    def __init__(
        self,
        edits: Mapping[Name, Tie],
        modules: Mapping[str, Outline],
        cases: Sequence[Footprint],
        is_benchmark: Callable[[str], bool],
    ) -> None:
        self._modules, self._cases, self._is_benchmark = modules, cases, is_benchmark
        self._files_of, self._waiting = cache(self._find_files), list(edits.items())
        # These may hand on any name.
        self._passing = [
            f for f, m in modules.items() if "*" in m.values or "__getattr__" in m.functions
        ]
        self.ran = set[Name]().union(*(each.functions | each.on_import for each in cases))
        self.acting: set[str] = set()  # the files that use what differs on import
        self.unnamed: dict[Name, bool] = {}  # and whether it is known what leads to each
        self._ties: dict[Name, Tie] = {}
        self._named_by: dict[Name, set[Name]] = defaultdict(set)
        self._sought: set[Name] = set()  # the lookups that may find one of the names
        self._seekers: dict[Name, set[Name]] = defaultdict(set)  # by lookup
        for seeker, sought in {pair for each in cases for pair in each.lookups if pair[0][1]}:
            self._seekers[sought].add(seeker)
        self.names: dict[Name, Tie] = {}
        while self._waiting:
            while self._waiting:
                self._spread(*self._waiting.pop())
            self.names = {n: self._ties[n] for n in self._above(set(edits), is_far=True)}
            unnamed = {name for each in cases for name in self._unnamed_in(each)}
            for name in unnamed - self.unnamed.keys():
                self._named_by[name] |= (callers := self._own_callers(name))
                self._waiting += ((each, Tie.LEADS) for each in callers)
                self.unnamed[name] = bool(callers)
        self._seeking = self._ties.keys() - self.names.keys()  # tied only by a computed name
        self._keeping = self._above(set(filter(self._may_keep, self._seeking)), is_far=True)

    def hold(self, case: Footprint) -> bool:
        return bool(
            self.names.keys() & case.functions
            or any(map(self.names.get, case.on_import))  # which is traced whole: no path is rare
            or self._sought & case.unseen_lookups.union(sought for _, sought in case.lookups)
            or self._may_be_cached(case)
        )

    def was_used(self, name: Name) -> bool:
        """Whether some case ran it or, if it is a value, a function that mentions it."""
        return name in self.ran if self._is_function(name) else bool(self._above({name}) & self.ran)

    def is_named(self, name: Name) -> bool:
        """Whether another function mentions it, or a value or a class that holds it."""
        return any(map(self._is_function, self._above({name}) - {name}))

    def _spread(self, name: Name, tie: Tie) -> None:
        """To whatever mentions the name, or was seen to look it up."""
        (home, own), function = name, self._modules[name[0]].functions.get(name[1])
        # A compiler may use one without running it, and leave no line of it.
        is_compiled = function and (function.is_kernel or function.is_constexpr)
        tie = Tie.UNSEEN if tie and is_compiled and name not in self.ran else tie
        if self._ties.get(name, -1) >= tie:
            return
        self._ties[name], outer, sought = tie, own.partition(".")[0], self._lookups_of(name)
        users = list(self._users(home, word_of(own), is_member=outer != own))
        if outer != own and not tie:  # in other files, a way to it would begin with its class
            knowing = {home, *(file for file, _, _ in self._users(home, outer))}
            users = [each for each in users if each[0] in knowing]
        if tie is Tie.UNSEEN:
            untraced = (u for u in self._users(home, SEARCHED) if u[2] and u[::2] not in self.ran)
            takers = *self._users(home, WHOLE), *untraced
            users += [each for each in takers if home in self._files_of(each[1])]
            sought.add((ANY, ANY))
        else:
            users = [each for each in users if each[1] != TEXT]
        self._sought |= sought
        self.acting.update(file for file, _, user in users if tie and not user)
        named = {(file, user) for file, _, user in users if user}
        self._waiting += ((seeker, Tie.LEADS) for each in sought for seeker in self._seekers[each])
        self._waiting += ((each, Tie(max(tie - self._is_function(each), 0))) for each in named)
        if outer != own:  # a library calls methods, given only their class
            named.add((home, outer))
            self._waiting.append(((home, outer), min(tie, Tie.DIFFERS)))
        self._named_by[name] |= named

    def _unnamed_in(self, case: Footprint) -> Iterator[Name]:
        """On its way to an edit, the functions that it came to by no name, as in a registry."""
        found, ran = {sought for _, sought in case.lookups}, self.names.keys() & case.functions
        for name in ran - case.entered - case.on_import if any(map(self.names.get, ran)) else ():
            above = self._above({name}) - {name}
            holders = [name, *(each for each in above if not self._is_function(each))]
            is_named = above & ran or any(self._lookups_of(each) & found for each in holders)
            if not is_named and (name in case.timed or not self._is_benchmark(name[0])):
                yield name

    def _own_callers(self, name: Name) -> set[Name]:
        """Some that led to it in each case, but no dispatcher, which also serves other cases."""
        apart = (c for c in self._cases if not (name in c.functions or name[0] in c.earlier))
        shared, found = set[Name]().union(*(case.functions for case in apart)), set[Name]()
        routes = (case.callers_of(name) - shared for case in self._cases if name in case.timed)
        for route in sorted(routes, key=len):
            own = {(f, n) for f, n in route if not self._is_function((f, n.rpartition(".")[0]))}
            if not own:
                return set()
            found |= set() if found & own else own
        return found

    def _may_be_cached(self, case: Footprint) -> bool:
        """Whether an earlier case of its worker may have left it what came of an edit."""
        if any(name[0] in case.earlier and not known for name, known in self.unnamed.items()):
            return True
        ran = case.functions & self._seeking
        has_sought = any(seeker in ran for seeker, _ in case.lookups)
        is_later = any(file in case.earlier for file, _ in self._seeking)
        return bool(is_later and ran and (ran & self._keeping or not has_sought))

    def _may_keep(self, name: Name) -> bool:
        if function := self._modules[name[0]].functions.get(name[1]):
            return bool(_STORES.search(ast.unparse(function.node)))
        return bool(self._modules[name[0]].makers.get(name[1]))

    def _above(self, names: set[Name], *, is_far: bool = False) -> set[Name]:
        """With all that mention them in turn. Unless `is_far`, only up to the next functions."""
        found = set(names)
        for each in (waiting := list(names)):
            if is_far or each in names or not self._is_function(each):
                waiting += (new := self._named_by[each] - found)
                found |= new
        return found

    def _lookups_of(self, name: Name) -> set[Name]:
        """Those that may find it, of which the file or the name is known."""
        return set(product((name[0], *self._passing, ANY), (word_of(name[1]), ANY))) - {(ANY, ANY)}

    def _is_function(self, name: Name) -> bool:
        return name[1] in self._modules[name[0]].functions

    def _users(
        self, home: str, word: str, *, is_member: bool = False
    ) -> Iterator[tuple[str, str, str | None]]:
        """Each one's file, the owner that it gives the name, and its own name."""

        holders = {home, *self._passing}

        def is_ours(owner: str) -> bool:
            above = accumulate(owner.split("."), "{}.{}".format)
            return owner.partition(".")[0] not in _LIBRARIES or any(map(self._files_of, above))

        for file, module in self._modules.items():
            for owner, user in module.users.get(word, ()):
                if owner == OWN:
                    is_meant = file in holders and not (is_member and user)
                elif is_member or not (files := self._files_of(owner)):
                    is_meant = is_ours(owner)
                else:
                    is_meant = not holders.isdisjoint(files)
                if is_meant:
                    yield file, owner, user

    def _find_files(self, module: str) -> list[str]:
        """Those that the dotted name may stand for."""
        endings = tuple(f"/{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
        return [file for file in self._modules if f"/{file}".endswith(endings)]
