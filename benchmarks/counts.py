"""What can be counted of the kernels with no GPU: instructions, and sectors touched."""

from math import prod
from typing import Any

import numpy as np

from tests.cuda_on_host import UNROLL, as_cupy, cuda_on_host
from tests.machine_code import disassemble, resources

from .cases import Case
from .throughput import inputs, ours

SECTOR = 32


def measure(case: Case, pool: Any) -> dict[str, Any]:
    pool = pool[-pool.ctypes.data % 256 :]
    # Counts do not depend on how many rows or frames there are, so a few will do.
    arrays = [x[:, :64] if x.nbytes > 1 << 20 else x for x in inputs(case, pool, 1 << 18)]
    with cuda_on_host(UNROLL, trace=True) as launches:
        ours(case, [as_cupy(x) for x in arrays])
    launch = launches[0]
    loads, stores = (launch.accesses[launch.accesses["store"] == kind] for kind in (0, 1))
    instructions, usage = (read([launch.source])[launch.name] for read in (disassemble, resources))
    moved, threads = stores["bytes"].sum(), prod(launch.grid + launch.block)
    return {
        "name": case.name,
        "kernel": launch.name,
        "registers": usage["REG"],
        "instructions": round(len(instructions) * threads * 16 / moved, 1),
        "loads": round(_sectors(loads, "site") * SECTOR / moved, 2),
        "distinct_loads": round(_sectors(loads) * SECTOR / moved, 2),
        "stores": round(_sectors(stores, "site") * SECTOR / moved, 2),
    }


def _sectors(accesses: Any, *apart: str) -> int:
    """Sectors summed over warps; with "site", over each instruction of each warp."""
    keys = [accesses["thread"] // 32, accesses["address"] // SECTOR, *(accesses[k] for k in apart)]
    return np.unique(keys, axis=1).shape[1]
