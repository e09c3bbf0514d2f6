import random

import numpy as np
import pytest

from difftest.errors import BadInputError
from difftest.machine.mappings import Leaves, Mapping, MappingTree
from difftest.trace.header import Region

PLACES = range(16, 1024, 16)


def mapping_at(address):
    return Mapping(Region(f"at {address}", address, 8), np.zeros(8, np.uint8))


def found_in(tree):
    return {place for place in PLACES if tree.below(place).address == place}


def test_leaves_are_found_just_while_they_are_grafted_whatever_else_changes():
    generator, tree, lasting = random.Random(0), MappingTree(), set()
    places = generator.sample(PLACES, len(PLACES))
    groups = [places[:3], places[3:5], [places[5], places[0]]]
    leaves = [Leaves(list(map(mapping_at, group))) for group in groups]

    def perhaps_change():
        if generator.random() < 0.2:
            place = generator.choice(places[6:])
            tree.remove(place) if place in lasting else tree.add(mapping_at(place))
            lasting.symmetric_difference_update({place})

    for nth in generator.choices(range(len(groups)), k=300):
        perhaps_change()
        tree.graft(leaves[nth], lambda _: None)
        perhaps_change()
        assert found_in(tree) == lasting | set(groups[nth])
        tree.prune(leaves[nth])
        assert found_in(tree) == lasting


def test_a_refused_leaf_takes_the_others_with_it():
    def check(mapping):
        if mapping.address == 48:
            raise BadInputError("no room")

    tree, leaves = MappingTree(), Leaves([mapping_at(32), mapping_at(48)])
    for _ in range(2):
        with pytest.raises(BadInputError):
            tree.graft(leaves, check)
        assert found_in(tree) == set()
