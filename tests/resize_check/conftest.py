import json

import pytest
from click.testing import CliRunner

from compare_tensors.cli.resize import main
from compare_tensors.core.errors import UsageError
from resize_impl import ResizeError


class Command:
    """`resize-check` in this process, so that numba and onnxruntime load once."""

    def __call__(self, line, *more, code=0):
        result = CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout

    def json(self, line, *more, code=0):
        return json.loads(self(line, *more, "--json", code=code), parse_constant=pytest.fail)

    def refusal(self, line, *more):
        with pytest.raises((UsageError, ResizeError)) as caught:
            self(line, *more)
        return str(caught.value)


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()
