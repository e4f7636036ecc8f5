import pytest
import torch

from alterscope_services.offline.importing.torch_files import read_stream, read_torch_file


@pytest.fixture
def saved(tmp_path):
    whole = torch.randn(4, 6)
    state = {
        "whole": whole,
        "view": whole[1:, ::2].T,
        "parameter": torch.nn.Parameter(torch.randn(3).bfloat16()),
        "steps": torch.tensor(7),
        "mask": whole > 0,
        "empty": torch.zeros(0),
    }
    torch.save({"epoch": 3, "state": state}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    return tmp_path / "old.pth", state


def test_the_format_before_pytorch_1_6_is_read(saved):
    path, state = saved
    content = read_torch_file(path)
    assert content["epoch"] == 3
    torch.testing.assert_close(content["state"], state, rtol=0, atol=0)


def test_a_file_that_is_cut_short_is_refused(saved):
    with pytest.raises(EOFError):
        read_stream(saved[0].read_bytes()[:-20])
