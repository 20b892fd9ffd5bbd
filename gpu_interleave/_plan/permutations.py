"""The cycles of a permutation, along which both processors reorder long lines in place."""

from collections.abc import Iterator, Sequence


def cycles(sources: Sequence[int]) -> Iterator[list[int]]:
    """Place `p` takes what is at `sources[p]`, which follows it in its cycle. None has length 1."""
    sources = list(sources)
    for first in range(len(sources)):
        cycle, place = [], first
        while sources[place] != place:
            cycle.append(place)
            sources[place], place = place, sources[place]
        if cycle:
            yield cycle
