"""How a process finds its job in the environment, and which GPU "cuda" means."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import frazil.tensor as ft
from frazil.tensor.distributed import _launch, _mpi
from frazil.tensor.distributed._launch import AtStore, ByMpi
from frazil.tensor.distributed._transport import Alone

BOTH = {"mpi4py", "torch"}
TORCH = "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 MASTER_ADDR=first MASTER_PORT=2000"
SRUN = "SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_JOB_ID=7"
SRUN += " SLURM_STEP_ID=0 SLURM_STEP_NODELIST=rack[2-3]n[07,09],login ENVIRONMENT=BATCH"
SBATCH = "SLURM_NTASKS=16 SLURM_PROCID=0 SLURM_JOB_ID=7 ENVIRONMENT=BATCH"


def environment(text):
    return dict(pair.split("=") for pair in text.split())


@pytest.mark.parametrize(
    ("variables", "installed", "want"),
    [
        ("", BOTH, None),
        (SBATCH, BOTH, None),
        (TORCH, BOTH, AtStore("first", 2000, 3, 4, 1)),
        (f"{SRUN} {TORCH}", BOTH, AtStore("first", 2000, 3, 4, 1)),
        (f"{SRUN} MASTER_PORT=9", BOTH, AtStore("rack2n07", 9, 5, 8, 1)),
        (f"{SRUN} MASTER_PORT=9 RANK=0 WORLD_SIZE=1", BOTH, AtStore("rack2n07", 9, 5, 8, 1)),
        (f"{SRUN} MASTER_PORT=9 PMIX_RANK=5", {"torch"}, AtStore("rack2n07", 9, 5, 8, 1)),
        (f"{SRUN} PMIX_RANK=5", BOTH, ByMpi("SLURM_STEP_NUM_TASKS")),
        (f"{SRUN} PMI_SIZE=32", BOTH, ByMpi("PMI_SIZE")),
        (f"{SBATCH} OMPI_COMM_WORLD_SIZE=4", BOTH, ByMpi("OMPI_COMM_WORLD_SIZE")),
        (f"{TORCH} OMPI_COMM_WORLD_SIZE=4", BOTH, ByMpi("OMPI_COMM_WORLD_SIZE")),
        (f"{TORCH} OMPI_COMM_WORLD_SIZE=4", {"torch"}, AtStore("first", 2000, 3, 4, 1)),
        (
            f"{TORCH} OMPI_COMM_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x",
            BOTH,
            AtStore("first", 2000, 3, 4, 1),
        ),
        (
            "SLURM_NTASKS=2 SLURM_PROCID=0 MASTER_ADDR=first MASTER_PORT=9",
            BOTH,
            AtStore("first", 9, 0, 2, None),
        ),
    ],
)
def test_the_innermost_launcher_counts(variables, installed, want):
    assert _launch.route(environment(variables), installed) == want


def test_the_tasks_of_a_slurm_step_choose_one_port_and_other_steps_another():
    def port(more):
        return _launch.route(environment(f"{SRUN} {more}"), BOTH).port

    assert port("") == port("SLURM_PROCID=0") != port("SLURM_STEP_ID=1")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("RANK=0 WORLD_SIZE=2", "MASTER_ADDR is not set"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=first", "MASTER_PORT must be .* is not set"),
        (f"{TORCH} RANK=4", "RANK must be a whole number from 0 to 3, but it is '4'"),
        (f"{TORCH} WORLD_SIZE=four", "WORLD_SIZE must be"),
        ("WORLD_SIZE=2", "WORLD_SIZE is 2, but this process knows of no other ranks"),
        ("RANK=1", "RANK is 1"),
        ("LOCAL_RANK=1", "LOCAL_RANK is 1"),
        ("SLURM_NTASKS=2 SLURM_PROCID=0", "MASTER_ADDR is not set"),
        ("OMPI_COMM_WORLD_SIZE=2", "MPI sees 1"),
        ("PMI_SIZE=2", "MPI sees 1"),
    ],
)
def test_one_of_several_processes_never_trains_alone(variables, message, monkeypatch):
    monkeypatch.setattr(_mpi, "join", lambda: SimpleNamespace(size=1))
    with pytest.raises(RuntimeError, match=message):
        _launch.join(environment(variables), 1)


def test_a_missing_library_matters_only_to_one_of_several(monkeypatch):
    for name in BOTH:
        monkeypatch.setitem(sys.modules, name, None)
    for variables in ("", SBATCH, "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=x"):
        assert isinstance(_launch.join(environment(variables), 1), Alone)
    for variables, message in (
        (TORCH, "rank 3 of 4.* install PyTorch"),
        ("OMPI_COMM_WORLD_SIZE=2", "extra `mpi`"),
        ("PMIX_RANK=0", "extra `mpi`"),
    ):
        with pytest.raises(ImportError, match=message):
            _launch.join(environment(variables), 1)


def test_cuda_means_the_current_gpu_which_a_trace_then_fixes():
    """In a process of its own, with three GPUs that are never started."""
    program = """if True:
        import frazil.tensor as ft
        ft.cuda._devices.init = lambda: None
        ft._native.probe_driver = lambda: (0, 0, 0, [("a", 80), ("b", 86), ("c", 90)])
        ft.cuda.set_device(2)
        print(ft.Device("cuda"), ft.cuda.current_device(), ft.cuda.get_device_name())
        ft.cuda.set_device("cuda:1")
        ft.jit(lambda: print(ft.Device("cuda"), ft.Device("cuda:0")))()
        for device in (1, 3, "cpu", -1, 2):
            try:
                ft.cuda.set_device(device)
            except (RuntimeError, ValueError) as error:
                print(error)
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    wanted = [
        "cuda:2 2 c",
        "cuda:1 cuda:0",
        "last GPU is cuda:2",
        "must be a GPU",
        "names no device",
    ]
    wanted += ["a jitted function has taken 'cuda' to mean cuda:1"]
    for text, line in zip(wanted, result.stdout.splitlines(), strict=True):
        assert text in line, result.stderr
    assert ft.cuda.current_device() == ft.Device("cuda").index == 0
