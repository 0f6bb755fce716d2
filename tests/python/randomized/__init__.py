"""Families of random trials. Each module has `make(pick, seed)`, which returns a `Trial`."""

import random

from . import (
    arithmetic,
    chains,
    contractions,
    exchanges,
    indices,
    nests,
    pipelines,
    records,
    rows,
    shifts,
    sweeps,
)

FAMILIES = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        nests,
        chains,
        pipelines,
        contractions,
        sweeps,
        arithmetic,
        exchanges,
        indices,
        records,
        rows,
        shifts,
    )
}
_MIX = [*FAMILIES, "nests", "nests", "nests"]


def family_of(seed):
    return _MIX[seed % len(_MIX)]


def make_trial(family, seed):
    return FAMILIES[family].make(random.Random(seed), seed)
