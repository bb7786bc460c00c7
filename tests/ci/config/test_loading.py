import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.config import Settings, load_config
from kernelwatch.config.loading import MAX_CONFIG_BYTES, config_from_data
from kernelwatch.errors import UserError


def load(tmp_path, content):
    path = tmp_path / "asv.conf.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_comments_trailing_commas_and_windows_encodings_are_read(tmp_path, encoding):
    text = '{\r\n  // naïve\r\n  "project": "é", "kernelwatch": {"budget": 30,},\r\n}'
    config = load(tmp_path, text.encode(encoding))
    assert (config.asv.project, config.settings.budget) == ("é", 30)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ('{"repo": "."\n"branches": []}', ["not valid JSON", "line 2"]),
        ("", ["not valid JSON"]),
        ("{}".encode("utf-16-be"), ["UTF-16 without a byte-order mark", "Save it as UTF-8"]),
        ("[]", ["JSON object"]),
        (bytes(range(256)), ["not text", "UTF-8"]),
        ("[" * 50_000, ["nested too deeply"]),
        (" " * MAX_CONFIG_BYTES + "{}", ["larger than 128 KiB"]),
        ('{"kernelwatch": {"sourcedirs": []}}', ["'kernelwatch.sourcedirs'", "'source_dirs'?"]),
        ('{"kernelwatch": {"benchmarks": {"a": {"factr": 2}}}}', ["a.factr", "'factor'?"]),
        ('{"kernelwatch": {"zzz": 1}}', ["The settings are: ", "budget"]),
        ('{"kernelwach": {}}', ["'kernelwatch'?"]),
        ('{"benchmarks_dir": "b"}', ["'benchmark_dir'?"]),
        ('{"source_dirs": []}', ['under "kernelwatch"']),
        ('{"kernelwatch": {"factor": 0.02}}', ["'kernelwatch.factor'", "> 1"]),
        ('{"branches": "main"}', ["'branches'", "array"]),
        ('{"kernelwatch": {"paths": {"a": ["("]}}}', ["not a regular expression"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, content, phrases):
    with pytest.raises(UserError) as refusal:
        load(tmp_path, content)
    assert all(phrase in str(refusal.value) for phrase in phrases)


def test_keys_of_other_tools_are_left_alone(tmp_path):
    raw = {"my_plugin": 1, "_branches": ["old"], "//": "a comment"}
    assert load(tmp_path, json.dumps(raw)).settings == Settings()


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


SOUND = {
    "budget": lambda value: type(value) in (int, float) and value > 0,
    "workers": lambda value: type(value) is int and 1 <= value <= 32,
    "factor": lambda value: value is None or (type(value) in (int, float) and value > 1),
    "advisory": lambda value: type(value) is bool,
    "history_dir": lambda value: type(value) is str,
}


@given(st.sampled_from(sorted(SOUND)), JSON | st.integers(-2, 40) | st.floats(0, 3))
def test_a_sound_setting_is_kept_and_any_other_is_refused(name, value):
    raw = {"kernelwatch": {name: value}}
    if SOUND[name](value):
        loaded = getattr(config_from_data(Path("asv.conf.json"), raw).settings, name)
        assert loaded == pytest.approx(value)
    else:
        with pytest.raises(UserError, match=f"kernelwatch.{name}"):
            config_from_data(Path("asv.conf.json"), raw)


@given(st.dictionaries(st.sampled_from(Settings.__struct_fields__), JSON, min_size=1, max_size=2))
def test_any_settings_are_either_loaded_or_refused_by_name(settings):
    try:
        assert config_from_data(Path("asv.conf.json"), {"kernelwatch": settings}).raw
    except UserError as refusal:
        assert any(f"kernelwatch.{name}" in refusal.cause for name in settings)
