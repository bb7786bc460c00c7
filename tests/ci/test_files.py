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


@given(lines(WORDS))
def test_excels_plain_csv_does_too(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["", "µ", "n,µs\na,1", "a,1\x1b[31m µs\n" * 5, "# coding: cp1252\nµs", "a,1\n" * 10**5 + "µs"],
    ids=lambda text: ascii(text[:12]),
)
def test_text_that_is_unlike_prose_is_not_misread(encoding, text):
    assert decode_text(text.encode(encoding)) == text
