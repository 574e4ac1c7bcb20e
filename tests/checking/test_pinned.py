import copy
import io
import pickle

import numpy as np
import pytest
import torch

from checking.support import found_by

SETUP = "t = torch.zeros(2, 4).pin_memory(); v = t.numpy(); d = torch.ones(4, device='cuda')"
DOWNLOAD, UPLOAD = "t[0].copy_(d, non_blocking=True)", "d.copy_(t[0], non_blocking=True)"
READS = """v[{}].sum(); v[{}, 2]; float(v[{}][1]); v[{}].tolist(); v[{}] + 1; np.concatenate([v[{}], [1]])
list(v[{}]); v[[{}]]; v.T[::-1, {}].max(); np.split(v, 2)[{}].any(); v.item({}, 3); str(v[{}])
np.array_equal(v[{}], v[{}]); v.reshape(-1)[4 * {}].item(); torch.from_numpy(v[{}]).sum()
v[{}].copy(); pickle.dumps(v[{}]); copy.deepcopy(v[{}])"""
WRITES = """v[{}] = 2; v[{}, 1:3] += 1; v[{}].fill(3); np.copyto(v[{}], 4); np.add(1, np.ones(4), out=v[{}])
v[[{}], [0]] = 5; np.cumsum(np.ones(4), out=v[{}]); v[{}].sort()"""


def each(text):
    return pytest.mark.parametrize("access", text.replace("\n", "; ").split("; "))


def found(copying, *accesses):
    return found_by("\n".join([SETUP, copying, *accesses]), pickle=pickle, copy=copy, io=io)


@each(READS)
def test_a_read_races_with_a_download_of_the_same_bytes(access):
    first, second = (access.replace("{}", row) for row in "01")
    assert found(DOWNLOAD, second, first) == [("stream-race", 4)]
    assert found(UPLOAD, first) == found(DOWNLOAD, "torch.cuda.synchronize()", first) == []


@each(WRITES)
def test_a_write_races_with_an_upload_of_the_same_bytes(access):
    first, second = (access.replace("{}", row) for row in "01")
    assert found(UPLOAD, second, first) == [("stream-race", 4)]


@each("torch.save({'t': t}, io.BytesIO()); pickle.dumps(t); torch.save(t.untyped_storage(), io.BytesIO())")
def test_saving_reads(access):
    assert found(DOWNLOAD, access) == [("stream-race", 3)]
    assert found(UPLOAD, access) == []


def test_a_shape_is_no_access():
    assert (
        found(DOWNLOAD, "v.shape, len(v), v[0], v.ravel(), np.zeros_like(v), np.squeeze(v), copy.copy(t)")
        == []
    )


def test_a_view_acts_as_any_array():
    tensor = torch.arange(6.0).view(2, 3).pin_memory()
    view, plain = tensor.numpy(), np.arange(6, dtype=np.float32).reshape(2, 3)
    view *= 2
    plain *= 2
    assert repr(view) == repr(plain) and tensor.tolist() == plain.tolist()
    for result in (view + 1, view.copy(), np.stack([view]), pickle.loads(pickle.dumps(view)), view[[0]]):
        assert type(result) is np.ndarray
    assert torch.utils.data.default_collate([view, view]).shape == (2, 2, 3)
    assert type(torch.ones(2).numpy()) is np.ndarray


GRAPH = """d, g = torch.zeros(4, device='cuda'), torch.cuda.CUDAGraph(); t = torch.ones(4).pin_memory()
with torch.cuda.graph(g): {}
{}
g.replay()"""


@pytest.mark.parametrize("copying", ["d.copy_(t, non_blocking=True)", "t.copy_(d, non_blocking=True)"])
def test_a_graph_does_not_keep_its_pinned_tensors(copying):
    assert found_by(GRAPH.format(copying, "pass")) == []
    assert found_by(GRAPH.format(copying, "del t; torch._C._host_emptyCache()")) == [("use-after-free", 4)]


def test_what_is_pinned_during_a_capture_lasts():
    code = GRAPH.format(
        "d.copy_(torch.ones(4, pin_memory=True), non_blocking=True)", "torch.zeros(4).pin_memory()"
    )
    assert found_by(code + "\nassert d.sum() == 4") == []
