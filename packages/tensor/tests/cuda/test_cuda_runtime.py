"""Devices, memory, streams, faults and the disk cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import _native
from frazil.tensor._common import loader


def python(code, **environment):
    command = [sys.executable, "-c", f"import frazil.tensor as ft\n{code}"]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def slowly(x):
    """x, after enough work that the GPU falls behind the host."""
    identity = ft.eye(x.shape[0], device=x.device)
    for _ in range(12):
        x = identity @ x
    return x


def test_a_missing_gpu_is_an_error_with_a_remedy():
    code = "print(ft.cuda.is_available(), ft.cuda.device_count()); ft.ones(3, device='cuda')"
    result = python(code, CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "False 0\n"
    message = result.stderr.splitlines()[-1]
    assert message.startswith("RuntimeError: frazil.tensor cannot use a GPU: ")
    assert any(remedy in message for remedy in ("Install it again", "Use the CPU", "nvidia-smi"))


def test_gpu_functions_refuse_the_cpu():
    with pytest.raises(ValueError, match=r"memory_allocated: .* got 'cpu'"):
        ft.cuda.memory_allocated("cpu")


def test_devices_are_listed(cuda):
    assert ft.cuda.is_available()
    assert ft.cuda.get_device_name(cuda)
    assert ft.cuda.get_device_capability(cuda) >= (7, 5)
    count = ft.cuda.device_count()
    with pytest.raises(RuntimeError, match=f"cuda:{count}: the last GPU .* is cuda:{count - 1}"):
        ft.asarray([1.0], device=f"cuda:{count}")


def test_memory_is_counted_and_reused(cuda):
    size = 200 << 20
    ft.cuda.empty_cache()
    ft.cuda.reset_peak_memory_stats()
    allocated, reserved = ft.cuda.memory_allocated(), ft.cuda.memory_reserved()
    for _ in range(3):
        x = ft.arange(size // 8, device=cuda) + 1
        ft.eval(x)
        assert ft.cuda.memory_allocated() - allocated == pytest.approx(size, rel=0.01)
        del x
    assert ft.cuda.memory_allocated() <= allocated
    assert ft.cuda.max_memory_allocated() - allocated == pytest.approx(size, rel=0.01)
    assert ft.cuda.memory_reserved() - reserved <= 1.1 * size
    ft.cuda.empty_cache()
    assert ft.cuda.memory_reserved() <= reserved


def test_growing_sizes_do_not_pile_up_in_the_cache(cuda):
    ft.cuda.empty_cache()
    ft.cuda.reset_peak_memory_stats()
    others = ft.cuda.memory_reserved()
    for mebibytes in range(100, 300, 4):  # 10 GiB in all.
        ft.eval(ft.arange(mebibytes << 17, device=cuda) + 1)
    assert ft.cuda.memory_reserved() - 2 * others <= (1024 + 2 * 300) << 20
    ft.cuda.empty_cache()


def test_out_of_memory_is_an_exception_and_the_next_op_works(cuda):
    x = ft.arange(1 << 20, device=cuda)
    with pytest.raises(MemoryError, match=r"cuda:0: 8192\.000 GiB was asked for"):
        ft.eval(x[:, None] + x)
    assert (x + 1)[5].item() == 6


@pytest.mark.parametrize("index", [4, -5, 1 << 40])
def test_a_bad_index_is_an_exception_and_the_next_op_works(cuda, index):
    x, indices = ft.arange(4.0, device=cuda), ft.asarray([0, index], device=cuda)
    for fetch in (np.asarray, lambda y: y.__dlpack__()):
        for compute in (lambda: ft.take(x, indices), lambda: x.at[indices].add(1.0)):
            with pytest.raises(IndexError, match=f"index {index} .* size 4"):
                fetch(compute())
            assert ft.sum(x).item() == 6


def test_the_current_stream_is_scoped_and_belongs_to_the_thread(cuda):
    side = ft.cuda.Stream()
    with ft.cuda.stream(side), ThreadPoolExecutor(1) as pool:
        assert ft.cuda.current_stream() == side != ft.cuda.default_stream()
        assert pool.submit(ft.cuda.current_stream).result() == ft.cuda.default_stream()
    assert ft.cuda.current_stream() == ft.cuda.default_stream()
    assert side.cuda_stream != ft.cuda.default_stream().cuda_stream


def test_tensors_cross_streams_safely(cuda):
    side = ft.cuda.Stream()
    for value in range(1, 5):
        x = slowly(ft.full((4096, 4096), float(value), device=cuda))
        ft.eval(x)
        with ft.cuda.stream(side):
            y = slowly(x) + x
            ft.eval(y)
        # These would take the block of x, which the side stream has yet to read.
        del x
        ft.eval([ft.arange(1 << 23, device=cuda) + i for i in range(4)])
        assert ft.all(y == 2 * value).item()


def test_threads_share_the_gpu(cuda):
    def work(seed):
        a = np.random.default_rng(seed).integers(-3, 4, (64 + seed, 64)).astype(np.float32)
        with ft.cuda.stream(ft.cuda.Stream() if seed % 2 else ft.cuda.default_stream()):
            for _ in range(30):
                x = ft.asarray(a, device=cuda)
                got = ft.sort(ft.sum(x @ x.T + seed, axis=0))
                np.testing.assert_array_equal(got, np.sort((a @ a.T + seed).sum(0)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_a_forked_child_is_told_why_it_has_no_gpu(cuda):
    result = python("""
import os
x = ft.asarray([1.0], device="cuda")
if os.fork() == 0:
    try:
        (x + 1).item()
    except RuntimeError as error:
        del x
        print(error, ft.sum(ft.ones(3)).item(), flush=True)
    os._exit(0)
os.wait()
print((x + 1).item())
""")
    assert "forked after its parent started CUDA" in result.stdout
    assert result.stdout.endswith("method. 3.0\n2.0\n")


def test_so_is_the_child_of_a_process_that_only_looked_for_a_gpu(cuda):
    result = python("""
import os
ft.cuda.is_available()
if os.fork() == 0:
    try:
        ft.asarray(1.0, device="cuda").item()
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
""")
    assert "forked after its parent started CUDA" in result.stdout


@pytest.mark.parametrize("thread", ["same", "other"])
def test_a_graph_that_pytorch_is_capturing_is_left_whole(cuda, thread):
    pytest.importorskip("torch")
    result = python(f"""
import threading, torch
t = torch.ones(4, device="cuda")
borrowed = [ft.from_dlpack(t + 1)]

def work():
    x = ft.arange(1 << 24, device="cuda") * 2 + borrowed.pop()[0].astype(ft.int64)
    ft.eval(x)
    print(ft.sum(x).item())
    print(ft.sort(ft.asarray([3, 1], device="cuda")).tolist())
    del x
    ft.cuda.empty_cache()
    print(ft.cuda.memory_reserved() < 1 << 26)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    t += 1
    other = threading.Thread(target=work)
    work() if {thread == "same"} else (other.start(), other.join())
    t *= 3
graph.replay()
print(t.tolist())
""")
    lines = [str((1 << 48) + (1 << 24)), "[1, 3]", "True", str([6.0] * 4)]
    assert result.stdout.splitlines() == lines, result.stderr


def test_exact_allocations_have_no_slack(cuda):
    code = "x = ft.asarray([1, 2, 3], device='cuda'); ft.eval(x); print(ft.cuda.memory_reserved())"
    assert 24 <= int(python(code, FRAZIL_EXACT_ALLOCATIONS="1").stdout) < 256


def test_kernels_and_plans_come_back_from_disk_and_damage_costs_nothing(cuda, tmp_path):
    code = """
x = ft.astype(ft.sin(ft.reshape(ft.arange(2.0**18, device="cuda"), (1, 1, 4096, 64))), ft.bfloat16)
attend = lambda q: ft.nn.functional.scaled_dot_product_attention(q, x, x, is_causal=True)
print(ft.value_and_grad(lambda q: ft.sum(ft.astype(attend(q), ft.float32) ** 2))(x)[0].item())
print(ft.sum(ft.astype(ft.grad(lambda q: ft.sum(attend(q)))(x), ft.float32) ** 2).item())
"""

    def run():
        result = python(code, FRAZIL_CACHE_DIR=str(tmp_path))
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout, {path: path.stat().st_ino for path in tmp_path.glob("tensor/*")}

    values, files = run()
    assert sum(b"\nattention " in path.read_bytes()[:200] for path in files) >= 2
    assert run() == (values, files)
    for path in files:
        path.write_bytes(path.read_bytes()[:-100])
    assert run()[0] == values


def test_a_shared_damaged_or_unwritable_cache_of_choices_costs_only_time(cuda, tmp_path):
    code = """
x = ft.astype(ft.reshape(ft.arange(1 << 21, device="cuda") % 3 == 0, (32, 64, 32, 32)), ft.float16)
f = ft.jit(lambda x, w: ft.nn.functional.conv2d(x, w[..., None, None]).reshape(-1, 64) @ w)
print(ft.sum(ft.astype(f(x, x[0, :, :2].reshape(64, 64)), ft.int64)).item())
"""
    x = (np.arange(1 << 21) % 3 == 0).astype(np.float64).reshape(32, 64, 1024)
    w = x[0, :, :64]
    want = f"{int(((w @ x).reshape(-1, 64) @ w).sum())}\n"

    def timings(folder):
        result = python(code, FRAZIL_CACHE_DIR=str(folder), FRAZIL_LOG_TUNING="1")
        assert result.stdout == want, result.stderr
        return result.stderr.count("frazil: timed")

    (tmp_path / "file").touch()
    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(timings, [tmp_path / "file", tmp_path, tmp_path]))
    assert counts[0] == 2
    assert timings(tmp_path) == 0
    for path in tmp_path.glob("tensor/*"):
        path.write_bytes(path.read_bytes()[:-17] + b"7" + path.read_bytes()[-15:])
    assert timings(tmp_path) == 2


ATTENTION = """
x = ft.astype(ft.sin(ft.arange(1 << 17, device="cuda") / 9), ft.bfloat16).reshape(1, 2, 1024, 64)
attend = lambda x: ft.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
gradient = lambda x: ft.grad(lambda x: attend(x).astype(ft.float32).sum())(x)
"""


def test_another_versions_cuda_runtime_is_left_alone(cuda, tmp_path):
    """Any library can stand in for it, since none of its functions may be called."""
    ours = loader.cuda_major(loader.build_info(_native))
    other = {"12": "13", "13": "12"}[ours]
    (tmp_path / f"libcudart.so.{other}").symlink_to(_native.__file__)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    code = ATTENTION + "print(ft.isfinite(gradient(x)).all().item())"
    result = python(code, LD_LIBRARY_PATH=path, FRAZIL_LOG_CUDNN="1", FRAZIL_CACHE_DIR="")
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_a_recording_outlives_a_full_cache_of_algorithms(cuda):
    x = ft.asarray(np.ones((2200, 4), np.float32), device=cuda)
    f = ft.jit(lambda x: x.T @ x)
    assert f(x)[0, 0].item() == 2200
    assert [(x[:n].T @ x[:n])[0, 0].item() for n in range(2, 2200)] == list(range(2, 2200))
    assert f(x)[0, 0].item() == 2200


def test_memory_stats_follow_a_tensor(device):
    x = ft.asarray(np.ones(1 << 20, np.float32), device=device)
    ft.eval(x)
    held = ft.memory_stats(device)
    del x
    assert held["bytes_in_use"] - ft.memory_stats(device)["bytes_in_use"] >= 4 << 20
    assert held["bytes_in_use"] <= min(held["peak_bytes_in_use"], held["bytes_reserved"])
