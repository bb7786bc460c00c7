import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.tensors import contents
from kernelwatch.tensors.contents import checksum

SIZES = st.lists(st.integers(0, 9000), min_size=1, max_size=5).filter(any)


@given(SIZES, st.sampled_from([4096, 1 << 26]), st.data())
def test_any_one_bit_changes_a_checksum_and_the_address_does_not(sizes, batch_bytes, data):
    whole = torch.randint(256, (1 + sum(sizes),), generator=torch.Generator().manual_seed(0)).byte()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contents, "_BATCH_BYTES", batch_bytes)
        parts = whole[1:].split(sizes)
        before = checksum(parts)
        assert checksum([part.clone() for part in parts]) == before
        whole[data.draw(st.integers(1, sum(sizes)))] ^= 1 << data.draw(st.integers(0, 7))
        assert checksum(parts) != before


def test_the_same_values_in_another_order_or_other_tensors_have_another_checksum():
    x = torch.arange(1 << 16, dtype=torch.float32)
    swapped, negated = x.clone(), x.clone()
    swapped[[5, 6]], negated[5:7] = x[[6, 5]], -x[5:7]
    ways = [[x], [swapped], [negated], [x.roll(64)], x.split(1 << 15), x.split(1 << 14), []]
    assert len(set(map(checksum, ways))) == len(ways)
