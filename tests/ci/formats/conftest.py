import json

import pytest

from kernelwatch.commands.compare import compare_stored
from kernelwatch.config import Settings
from kernelwatch.formats.tables.columns import Hints
from kernelwatch.history.lookup import find_stored


@pytest.fixture
def compare(tmp_path):
    def comparison(base, head, config=None, **hints):
        sides = []
        for name, content in (("base", base), ("head", head)):
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text, encoding="utf-8")
            sides.append(find_stored(str(tmp_path / name), None, Hints(**hints)))
        return compare_stored(*sides, config or Settings(), hints=Hints(**hints))

    return comparison
