import pytest

import compare_tensors as ct


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file in the test's folder, and give its path."""

    def save(content, name="tensor"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
        return path

    return save


@pytest.fixture
def refused():
    """Check that reading a path in full fails with a message that starts with it and has these words."""

    def check(path, words, **flags):
        with pytest.raises(ct.ReadError, match=words) as caught:
            dict(found) if hasattr(found := ct.load(path, **flags), "keys") else found
        assert str(caught.value).startswith(str(path))

    return check
