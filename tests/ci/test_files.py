import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.files import decode_text

WORDS = ["gemm", "cast (16, 4096)", "1.5", "µs", "größe", "é", "×", "name", "value", "{}"]
WIDER = [*WORDS, "→", "矩阵乘", "ядро", "μs", "🚀"]


def lines(words):
    row = st.lists(st.sampled_from(words), min_size=3, max_size=5).map(",".join)
    return st.lists(row, max_size=6).map(lambda rows: "\n".join(["name,value,unit", *rows]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@given(lines(WIDER))
def test_unicode_comes_back_as_it_was_written(encoding, text):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
@given(lines(WORDS))
def test_western_text_without_a_byte_order_mark_does_too(encoding, text):
    assert decode_text(text.encode(encoding)) == text
