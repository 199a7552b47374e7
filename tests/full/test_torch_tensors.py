"""torch tensors and containers of them as sides of a comparison."""

import collections
import subprocess
import sys

import numpy as np
import pytest
import torch

import compare_tensors as ct

DTYPES = (
    "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex32 complex64 "
    "complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", DTYPES.split())
def test_every_dtype(name):
    a, b = (torch.tensor(values).to(getattr(torch, name)) for values in ([[0, 1], [1, 0]], [[0, 1], [1, 1]]))
    assert ct.compare(a, a.clone()).ok
    (result,) = ct.compare(a.T, b.T).to_dict()["tensors"]
    assert (result["mismatched"], result["max_abs"], result["max_abs_index"]) == (1, 1, [1, 1])


def test_gradients_views_and_layouts():
    x = torch.randn(4, 6, requires_grad=True)
    y = x * 2
    for tensor in (y, torch.nn.Parameter(y.detach()), y.T.contiguous().T, y.detach().to_sparse(), torch._neg_view(-y)):
        ct.assert_close(tensor, 2 * x.detach().numpy(), exact=True)
    ct.assert_close(torch.tensor([1 + 2j]).conj(), np.complex64([1 - 2j]), exact=True)
    ct.assert_close(torch.tensor(3.0), 3.0)
    assert not ct.compare(torch.empty(0, 3), torch.empty(0, 4)).ok
    y.sum().backward()
    with pytest.raises(ct.UsageError, match="meta"):
        ct.compare(torch.empty(2, device="meta"), torch.zeros(2))


def test_containers():
    Cache = collections.namedtuple("Cache", "key value")

    def outputs(last):
        return {"loss": torch.tensor(1.5), "past": [Cache(torch.ones(2), torch.tensor([1.0, last]))], "none": None}

    assert ct.compare(outputs(2.0), outputs(2.0)).ok
    verdicts = {each["name"]: each["verdict"] for each in ct.compare(outputs(2.0), outputs(3.0)).to_dict()["tensors"]}
    assert verdicts == {"loss": "match", "past.0.key": "match", "past.0.value": "differ"}
    assert not ct.compare((torch.ones(2), torch.ones(3)), (torch.ones(2),)).ok


def test_pytest_shows_the_report_and_none_of_our_frames(tmp_path):
    (tmp_path / "test_port.py").write_text(
        "import torch, compare_tensors as ct\n"
        "def test_port():\n"
        "    x = torch.linspace(0.1, 1, 50, requires_grad=True)\n"
        "    ct.assert_close(255 * x, x)\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "DIFFER" in done.stdout and "255" in done.stdout.partition("DIFFER")[2]
    assert "test_port.py:4" in done.stdout and "api.py" not in done.stdout and "compare_tensors/" not in done.stdout


def test_torch_is_not_imported_otherwise():
    script = (
        "import sys, numpy as np, compare_tensors as ct, compare_tensors.locate.pytorch\n"
        "ct.compare({'a': np.ones(3)}, {'a': np.zeros(3)}).to_dict()\n"
        "assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None\n"
        "try: ct.verify_export(None, ())\n"
        "except ct.UsageError as error: print(error)\n"
    )
    assert "pip install" in subprocess.check_output([sys.executable, "-c", script], text=True)
