"""What each rank runs for test_distributed.py. The arguments are a device and names of checks.

Every rank can make every rank's data, so the oracle is NumPy, or the same model in one process.
"""

import sys

import collective_checks
import failure_checks
import plan_checks
import sharding_checks
from this_rank import RANK

from frazil.tensor import distributed as dist

CHECKS = vars(collective_checks) | vars(failure_checks) | vars(plan_checks) | vars(sharding_checks)
for name in sys.argv[2:]:
    CHECKS[name]()
    dist.barrier()
    if RANK == 0:
        print(f"passed {name}", flush=True)
