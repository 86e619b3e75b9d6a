import logging

import pytest


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv", encoding="utf-8"):
        text = content if isinstance(content, str) else "\n".join(",".join(map(str, row)) for row in content)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def said(caplog):
    """What the command line would print."""
    caplog.set_level(logging.INFO, "diffeo")
    return caplog
