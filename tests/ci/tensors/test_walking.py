import collections
import dataclasses

import torch

from kernelwatch.tensors.walking import held_by, map_tensors, named_tensors

Pair = collections.namedtuple("Pair", "first second")
SCALE = torch.ones(1)


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    tokens: object
    extra: object = None


def test_a_path_tells_attributes_from_keys_that_look_like_them():
    x = torch.ones(1)
    paths = named_tensors({"a.b": {"c._d": x, "e": [Batch(x)]}})
    assert [(str(path), path.is_attribute, path.is_private) for path in paths] == [
        ("a.b['c._d']", False, False),
        ("a.b['e'][0].tokens", True, False),
    ]


def test_mapping_keeps_each_containers_type_and_leaves_the_original_alone():
    x, layer = torch.ones(1), torch.nn.Linear(1, 1)
    value = [Pair(x, x.shape), collections.OrderedDict(a=Batch(x, layer)), x.max(0)]
    pair, mapping, most = map_tensors(torch.neg, value)
    assert (pair.first, pair.second.numel(), most.values, mapping["a"].tokens) == (-1, 1, -1, -1)
    assert type(mapping) is collections.OrderedDict and mapping["a"].extra is layer
    assert value[1]["a"].tokens is x


def test_a_function_holds_its_cells_its_defaults_and_the_globals_that_it_names():
    cell = torch.ones(1)

    def call(x, default=cell, *, keyword=cell):
        return [SCALE * cell * part for part in later]

    assert set(map(str, held_by(call))) == {"cell", "default", "keyword", "SCALE"}
    later = []
