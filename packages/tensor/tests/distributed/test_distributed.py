"""Jobs of several ranks. What the ranks check is in the files that distributed_ranks.py imports.

A job takes seconds to start, so each runs many checks.
"""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

import frazil.tensor as ft
from frazil.tensor import distributed

RANKS = Path(__file__).with_name("distributed_ranks.py")
SAMPLE = Path(__file__).parents[2] / "samples" / "data_parallel.py"
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "scaling.py"
LIMIT = float(os.environ.get("RANKS_LIMIT", 300))  # A job's seconds.
EXCHANGES = ["the_job_is_joined", "values", "messages_in_pieces", "dtypes"]
CHECKS = [
    *EXCHANGES,
    "derivatives",
    "batching",
    "order_is_that_of_the_program",
    "control_flow",
    "training_matches_one_process",
    "buckets",
    "unused_parameters_are_skipped",
    "bad_calls_leave_the_job_usable",
    "sharded_layers",
    "sharded_gradients_are_judged_whole",
    "other_ways_to_shard_follow_one_process",
    "a_fully_sharded_model_acts_as_the_whole",
    "batch_norm_takes_the_statistics_of_all_ranks",
]
# Open MPI 4 and 5 in a container: as root, on few cores, and with no network.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "FRAZIL_NUM_THREADS": "1",
}


@contextmanager
def started(command, variables):
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | SETTINGS | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()  # Unlike SIGKILL, this lets a launcher end its ranks.


def finished(process):
    try:
        output = process.communicate(timeout=LIMIT)[0]
    except subprocess.TimeoutExpired:
        process.terminate()
        print(process.communicate()[0])
        raise
    print(output)
    return process.returncode, output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mpirun(ranks, *arguments, **variables):
    if not shutil.which("mpirun") or not find_spec("mpi4py"):
        pytest.skip("needs mpirun and mpi4py")
    command = ["mpirun", "-n", ranks, sys.executable, *arguments]
    with started(command, {"RANKS_EXPECTED": ranks, **variables}) as process:
        return finished(process)


def torchrun(ranks, *arguments, **variables):
    if not find_spec("torch"):
        pytest.skip("needs PyTorch")
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", *arguments]
    with started(command, {"RANKS_EXPECTED": ranks, **variables}) as process:
        return finished(process)


def as_srun_does(ranks, *arguments):
    """Without MPI's support, and without ending the other tasks when one fails. Gives rank 0's."""
    if not find_spec("torch"):
        pytest.skip("needs PyTorch")
    step = {"SLURM_STEP_NUM_TASKS": ranks, "SLURM_STEP_NODELIST": "127.0.0.[1]", "SLURM_JOB_ID": 7}
    step |= {"MASTER_PORT": free_port(), "RANKS_EXPECTED": ranks}
    with ExitStack() as stack:
        tasks = [
            stack.enter_context(
                started(
                    [sys.executable, *arguments], step | {"SLURM_PROCID": i, "SLURM_LOCALID": i}
                )
            )
            for i in range(ranks)
        ]
        return next(iter(list(map(finished, tasks))))


@pytest.fixture
def kind(device):
    return device.partition(":")[0]


def passed(output):
    return [line.split()[1] for line in output.splitlines() if line.startswith("passed ")]


def test_ranks_agree_with_one_process(kind):
    # Ranks that share a GPU take turns on it at each collective, which makes three slow.
    status, output = mpirun(3 if kind == "cpu" else 2, RANKS, kind, *CHECKS)
    assert (status, passed(output)) == (0, CHECKS)


def test_a_jitted_step_meets_once_and_sends_while_it_computes(kind):
    checks = [
        "a_step_meets_once_even_if_one_rank_retraces",
        "buckets_start_during_the_backward_pass",
        "ranks_may_jit_different_parts",
        "a_bad_label_is_skipped_though_one_rank_alone_reads_the_loss",
    ]
    if kind == "cuda":
        checks.append("transfers_overlap_in_the_captured_graph")
    status, output = mpirun(2, RANKS, kind, *checks)
    assert (status, passed(output)) == (0, checks)


def test_four_ranks_train_and_are_killed_and_two_resume_under_torchrun(kind, tmp_path):
    checks = [
        "memory_of_a_rank_falls",
        "groups",
        "a_bad_label_reaches_ranks_that_share_no_group_with_it",
        "a_checkpoint_is_that_of_one_process",
    ]
    if kind == "cpu":
        checks += [
            "fully_sharded_training_follows_one_process",
            "data_and_tensor_parallelism_follow_one_process",
            "slices_and_their_copies_follow_one_process",
        ]
    status, output = mpirun(
        4, RANKS, kind, *checks, "is_killed_while_saving", RANKS_FOLDER=tmp_path
    )
    assert passed(output) == checks
    assert status != 0
    assert "signal 9" in output

    checks = [
        "memory_of_a_rank_falls",
        *(EXCHANGES if kind == "cpu" else ["the_job_is_joined"]),
        "groups",
        "a_bad_label_on_one_rank_stops_the_step_on_all",
        "training_resumes_on_other_ranks",
        "batch_norm_takes_the_statistics_of_all_ranks",
    ]
    status, output = torchrun(2, RANKS, kind, *checks, RANKS_FOLDER=tmp_path)
    assert (status, passed(output)) == (0, checks)


def test_slurms_tasks_join_and_a_killed_one_ends_the_others():
    checks = ["the_job_is_joined", "derivatives"]
    status, output = as_srun_does(2, RANKS, "cpu", *checks, "is_killed")
    assert (status, passed(output)) == (1, checks)
    assert "another rank has died" in output


@pytest.mark.parametrize(
    ("ranks", "ending", "message"),
    [
        (2, "throws", "KeyError: 'a fault on one rank'"),
        (2, "fails_amid_agreed_exchanges", "the job cannot go on"),
        (3, "exits", "rank 2 is at the end of its program"),
    ],
)
def test_a_lost_rank_ends_the_job(ranks, ending, message):
    status, output = mpirun(ranks, RANKS, "cpu", ending)
    assert status != 0
    assert message in output
    assert not passed(output)


def test_a_broken_connection_between_gpus_ends_the_job(cuda):
    status, output = mpirun(2, RANKS, "cuda", "is_cut_off")
    assert status != 0
    assert "ends the job, because NCCL lost another rank" in output
    assert not passed(output)


def test_a_stuck_rank_ends_the_job():
    status, output = mpirun(2, RANKS, "cpu", "stalls", RANKS_TIMEOUT=1)
    assert status != 0
    assert "TimeoutError: distributed: rank 0 has waited" in output


def test_a_stalled_exchange_ends_the_job(kind):
    # The timeout must leave NCCL time to start.
    timeout, reason = {"cpu": (1, "an exchange has taken"), "cuda": (5, "its GPU has waited")}[kind]
    checks = "the_job_is_joined", "stalls_after_the_meeting"
    status, output = mpirun(2, RANKS, kind, *checks, RANKS_TIMEOUT=timeout)
    assert status != 0
    assert passed(output) == ["the_job_is_joined"]
    assert f"ends the job, because {reason}" in output


def test_the_sample_learns_the_same_on_one_rank_and_two():
    losses = []
    for ranks in (1, 2):
        status, output = mpirun(ranks, SAMPLE, "--steps", 100)
        assert status == 0, output
        losses.append(float(output.partition("step 100: loss ")[2].split()[0]))
    assert losses[0] < 0.2
    assert losses[1] == pytest.approx(losses[0], abs=2e-4)


def test_the_benchmark_runs_and_its_losses_agree():
    status, output = mpirun(2, BENCHMARK, "gpt2", "--miniature", "--steps", 1)
    assert status == 0
    losses = [float(row.split("|")[-2]) for row in output.splitlines() if "% |" in row]
    assert losses == pytest.approx([losses[0]] * 4, abs=2e-4)


def test_a_collective_needs_init():
    assert not distributed.is_initialized()
    with pytest.raises(RuntimeError, match=r"all_reduce: .* call ft.distributed.init"):
        distributed.all_reduce(ft.ones(2))
