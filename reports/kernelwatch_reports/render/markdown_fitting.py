"""Fitting a Markdown document into a size limit, by leaving out the ends of its lists."""

from collections.abc import Iterator
from dataclasses import dataclass, field

# Every list gets this many items before any gets more, so that no long one hides the others.
_FAIR_SHARE = 10


def size_of(text: str) -> int:
    """In UTF-8 bytes: never less than a count in characters or in UTF-16 units."""
    return len(text.encode())


@dataclass
class Listing:
    """Items, most important first, with the markup that goes round them."""

    what: str  # how a count of its omitted items goes on: "12 unchanged"
    total: int
    items: Iterator[str]  # lazy: most of a long list is never rendered
    opening: str
    closing: str = ""
    kept: list[str] = field(default_factory=list)
    full: bool = False

    def take(self, room: int, count: int) -> int:
        """Keep up to `count` items in all, and return the room that is left."""
        while not self.full and len(self.kept) < min(count, self.total):
            item = next(self.items)
            frame = "" if self.kept else f"{self.opening}\n{self.closing}\n\n"
            cost = size_of(f"{frame}{item}\n")
            self.full = cost > room
            if not self.full:
                self.kept.append(item)
                room -= cost
        return room

    def render(self) -> str:
        return "\n".join([self.opening, *self.kept, self.closing]).strip("\n") if self.kept else ""


def fill(listings: list[Listing], room: int) -> dict[str, int]:
    """Share the room out, earlier listings first. Returns how many of what were left out."""
    for count in (1, _FAIR_SHARE, room):
        for listing in listings:
            room = listing.take(room, count)
    omitted: dict[str, int] = {}
    for listing in listings:
        if missing := listing.total - len(listing.kept):
            omitted[listing.what] = omitted.get(listing.what, 0) + missing
    return omitted
