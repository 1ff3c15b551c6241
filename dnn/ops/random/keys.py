"""From a `seed` argument to the key of one draw."""

from typing import TypeAlias

from dnn.core import arguments
from dnn.core.seeds import SeedGenerator, key_for, unseeded_key
from dnn.graph.context import context

Seed: TypeAlias = int | SeedGenerator | None


def next_key(seed: Seed) -> int:
    """Return the key of the draw that `seed` stands for. None is the running model's stream."""
    return key_of(context.stream if seed is None else seed)


def key_of(seed: Seed) -> int:
    if isinstance(seed, SeedGenerator):
        return seed.next()
    if seed is None:
        return unseeded_key()
    if not arguments.is_integer(seed):
        raise arguments.invalid("dnn.random", "seed", "an integer, a SeedGenerator or None", seed)
    return key_for(int(seed), 0)
