"""The IR of what a microtile does in registers, between its loads and its stores."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from ..._plan.exchanges import Exchange, Term
from ..._plan.kinds import Fill
from .builder import Builder, Value
from .microtiles import Microtile
from .shuffles import Network, vectors_of_run


class Lanes(NamedTuple):
    nbytes: int
    in_vector: int  # in the widest

    def vector_type(self, lanes: int) -> Value:
        return ir.VectorType(ir.IntType(8 * self.nbytes), lanes)


def stored_vectors(
    b: Builder, tile: Microtile, loaded: Sequence[Value], lanes: Lanes
) -> list[list[Value]]:
    """The vectors of each stored run."""
    if isinstance(tile.kind, Fill):
        runs = [vectors_of_run(len(taken), lanes.in_vector) for taken in tile.stores]
        return [[_repeat(tile.kind.byte, lanes.vector_type(x.width)) for x in run] for run in runs]
    if not isinstance(tile.kind, Exchange):
        return _shuffle(b, Network.cheapest(tile, lanes.in_vector), loaded)
    before, after = _networks_round_exchange(tile, tile.kind, lanes.in_vector)
    members = exchanged(b, tile.kind, _shuffle(b, before, loaded))
    return _shuffle(b, after, [vector for run in members for vector in run])


def _shuffle(b: Builder, network: Network, given: Sequence[Value]) -> list[list[Value]]:
    vectors = [*given]
    for first, second, mask in network.shuffles:
        vectors.append(b.shuffle(vectors[first], vectors[second], mask))
    return [[vectors[number] for number in run] for run in network.stored]


def _networks_round_exchange(
    tile: Microtile, exchange: Exchange, widest: int
) -> tuple[Network, Network]:
    """A member's lanes may be in any order, so take the cheaper of the source's and target's."""
    length, choices = len(tile.members[0]), []
    targets = (length,) * exchange.target_members  # a run for each
    for order in (range(length), sorted(range(length), key=tile.members[0].__getitem__)):
        members = tuple([tuple([lanes[k] for k in order]) for lanes in tile.members])
        places = {lane: place for place, lane in enumerate(order)}
        stores = [tuple([k - k % length + places[k % length] for k in run]) for run in tile.stores]
        halves = Microtile(tile.loads, members, ()), Microtile(targets, tuple(stores), ())
        choices.append((Network.cheapest(halves[0], widest), Network.cheapest(halves[1], widest)))
    return min(choices, key=lambda both: sum([len(network.shuffles) for network in both]))


def exchanged(b: Builder, exchange: Exchange, sources: list[list[Value]]) -> list[list[Value]]:
    def part(term: Term, number: int) -> Value:
        vector = sources[term.member][number]
        if term.shift:
            distance = ir.Constant(vector.type, abs(term.shift))
            vector = b.shl(vector, distance) if term.shift > 0 else b.lshr(vector, distance)
        return b.and_(vector, _repeat(term.mask, vector.type))

    return [
        [reduce(b.or_, [part(term, number) for term in terms]) for number in range(len(sources[0]))]
        for terms in map(exchange.terms, range(exchange.target_members))
    ]


def _repeat(byte: int, vector_type: Value) -> Value:
    return ir.Constant(
        vector_type, int.from_bytes(bytes([byte]) * (vector_type.element.width // 8))
    )
