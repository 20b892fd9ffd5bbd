"""The cycles of a permutation, along which both processors reorder long lines in place."""

from collections.abc import Iterator, Sequence


def cycles(sources: Sequence[int]) -> Iterator[list[int]]:
    """Yield the cycles longer than 1. Place `p` takes what is at `sources[p]`, which is next."""
    sources = list(sources)
    for first in range(len(sources)):
        cycle, place = [], first
        while sources[place] != place:
            cycle.append(place)
            sources[place], place = place, sources[place]
        if cycle:
            yield cycle
