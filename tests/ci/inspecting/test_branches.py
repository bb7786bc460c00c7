import pytest

from kernelwatch.inspecting.branches import steering_lines


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("if y[0] > 0:\n    launch(y)\n    assert y.any()", {1}),
        ("while (\n    y.any()\n): launch(y)", {2}),
        ("launch(y, 2 if y.any() else 1)", {1}),
        ("n = y.sum().item()\nif n: return", {1, 2}),
        ("y = launch(x)\nif y.ndim: launch(y)", {2}),
        ("n = y.sum().item()\nif n:\n    show(y)\n    raise ValueError", set()),
        ("compare(y, x, atol=0.1 if is_half(x) else 0.01)", set()),
        ("if y.any(): pytest.fail('no')", set()),
        ("if y.any(): print('yes')\nelse: logger.warning('no')", set()),
        ("print('yes' if y.any() else f'no {y}')", set()),
    ],
)
def test_a_condition_steers_unless_it_only_reports_or_fails(tmp_path, text, lines):
    (tmp_path / "case.py").write_text(text)
    assert steering_lines(str(tmp_path / "case.py")) == lines
