"""Training on several processes: NCCL between GPUs, and MPI or Gloo between hosts."""

from ._batch_norm import SyncBatchNorm
from ._checkpoints import load, save
from ._collectives import all_gather, all_reduce, broadcast, reduce_scatter
from ._data_parallel import average_gradients, broadcast_parameters
from ._fully_sharded import fully_shard, unsharded
from ._group import Group
from ._job import barrier, get_rank, get_world_size, init, is_initialized
from ._mesh import mesh, new_group
from ._sharded import ColumnParallelLinear, RowParallelLinear

__all__ = [
    "ColumnParallelLinear",
    "Group",
    "RowParallelLinear",
    "SyncBatchNorm",
    "all_gather",
    "all_reduce",
    "average_gradients",
    "barrier",
    "broadcast",
    "broadcast_parameters",
    "fully_shard",
    "get_rank",
    "get_world_size",
    "init",
    "is_initialized",
    "load",
    "mesh",
    "new_group",
    "reduce_scatter",
    "save",
    "unsharded",
]
