"""Reads from the environment how this process was started, and joins the others accordingly.

A process that any launcher calls one of several must join them or raise. Otherwise each would
train alone, and none would know.
"""

import re
import zlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

from . import _gloo, _mpi
from ._transport import Alone, Transport

Environment = Mapping[str, str]

# Variables that tell of other ranks, with the value that a process has when it is alone.
_SIGNS = {
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"), "1"),
    **dict.fromkeys(("RANK", "LOCAL_RANK", "SLURM_PROCID", "PMI_RANK", "PALS_RANKID"), "0"),
}


class ByMpi(NamedTuple):
    """MPI knows the ranks. `variable` is the launcher's count of them."""

    variable: str


class AtStore(NamedTuple):
    """The ranks meet at a TCP store on the machine of rank 0."""

    host: str
    port: int
    rank: int
    size: int
    local_rank: int | None


def _number(env: Environment, name: str, lowest: int = 0, highest: int = 2**31) -> int:
    text = env.get(name, "").strip()
    if not (text.isascii() and text.isdigit() and lowest <= int(text) <= highest):
        limits = f"from {lowest} to {highest}" if highest < 2**31 else f"of at least {lowest}"
        got = f"is {env[name]!r}" if name in env else "is not set"
        raise RuntimeError(
            f"distributed.init: this process seems to be one of several, so {name} must be a "
            f"whole number {limits}, but it {got}"
        )
    return int(text)


def _at_store(env: Environment, size: int, rank: str, local_rank: str) -> AtStore:
    """Slurm's variables supply what MASTER_ADDR and MASTER_PORT do not."""
    number = _number(env, rank, 0, size - 1)
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST", "")
    # The first host of a list such as "rack[2-3]n[07,09],login1".
    first = re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]
    if not (host := env.get("MASTER_ADDR") or first):
        raise RuntimeError(
            f"distributed.init: this process is rank {number} of {size}, but MASTER_ADDR is not "
            "set; set it to the machine of rank 0, and MASTER_PORT to a free port there"
        )
    if "MASTER_PORT" not in env and "SLURM_JOB_ID" in env:
        # Steps may share a machine. These ports are below those that Linux hands out by itself.
        step = f"{env['SLURM_JOB_ID']}.{env.get('SLURM_STEP_ID')}"
        port = 20000 + zlib.crc32(step.encode()) % 12000
    else:
        port = _number(env, "MASTER_PORT", 1, 65535)
    return AtStore(
        host, port, number, size, _number(env, local_rank) if local_rank in env else None
    )


def _slurm_count(env: Environment) -> str | None:
    """The variable that counts the tasks which srun has started together with this one."""
    if "SLURM_STEP_NUM_TASKS" in env:
        return "SLURM_STEP_NUM_TASKS"
    # A batch script is a single process, however many tasks its job may start.
    is_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    return (
        "SLURM_NTASKS" if {"SLURM_NTASKS", "SLURM_PROCID"} <= set(env) and not is_script else None
    )


def route(env: Environment, installed: set[str]) -> ByMpi | AtStore | Alone | None:
    """None if no launcher that we know has started the process.

    Launchers nest, as in `srun torchrun`, and the innermost counts.
    """
    by_torchrun = "TORCHELASTIC_RUN_ID" in env
    if env.get("OMPI_COMM_WORLD_SIZE", "1") != "1" and not by_torchrun:
        is_translated = "RANK" in env and env.get("WORLD_SIZE") == env["OMPI_COMM_WORLD_SIZE"]
        if "mpi4py" in installed or not is_translated:
            return ByMpi("OMPI_COMM_WORLD_SIZE")
    if by_torchrun or ("RANK" in env and env.get("WORLD_SIZE", "1") != "1"):
        size = _number(env, "WORLD_SIZE", 1)
        return _at_store(env, size, "RANK", "LOCAL_RANK") if size > 1 else Alone()
    count = None if "OMPI_COMM_WORLD_SIZE" in env else _slurm_count(env)
    tasks = _number(env, count, 1) if count else 1
    if "PMI_SIZE" in env and _number(env, "PMI_SIZE", 1) != tasks:
        return ByMpi("PMI_SIZE")
    if count and tasks > 1:
        has_mpi = ("PMI_SIZE" in env or "PMIX_RANK" in env) and "mpi4py" in installed
        if has_mpi and not ("MASTER_ADDR" in env and "torch" in installed):
            return ByMpi(count)
        return _at_store(env, tasks, "SLURM_PROCID", "SLURM_LOCALID")
    # An MPI that lacks Slurm's support would end the process on being loaded.
    return Alone() if count and not _sign_of_others(env) else None


def _sign_of_others(env: Environment) -> str | None:
    return next((name for name, alone in _SIGNS.items() if env.get(name, alone) != alone), None)


def join(env: Environment, timeout: float) -> Transport:
    way = route(env, {name for name in ("mpi4py", "torch") if find_spec(name)})
    if isinstance(way, Alone):
        return way
    if isinstance(way, AtStore):
        return _gloo.join(*way, timeout)
    if isinstance(way, ByMpi):
        mpi = _mpi.join()
        if mpi.size != _number(env, way.variable, 1):
            raise RuntimeError(
                f"distributed.init: {way.variable} is {env[way.variable]}, but MPI sees "
                f"{mpi.size}; use the launcher of the MPI library that mpi4py loads, or torchrun"
            )
        return mpi
    transport: Transport
    try:
        transport = _mpi.join()  # It knows of more launchers.
    except ImportError:
        if {"PMIX_RANK", "PMI_RANK", "PALS_RANKID"} & set(env):
            raise
        transport = Alone()
    if transport.size == 1 and (name := _sign_of_others(env)):
        raise RuntimeError(
            f"distributed.init: {name} is {env[name]}, but this process knows of no other ranks; "
            "start the job with torchrun, srun or mpirun, or set all of RANK, WORLD_SIZE, "
            f"MASTER_ADDR and MASTER_PORT. To train alone, unset {name}"
        )
    return transport
