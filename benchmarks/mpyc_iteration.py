"""One Lloyd iteration on secret rows in MPyC, for comparison. `benchmarks.sealed` starts its three parties.

It uses MPyC's vectorised arrays, and 32-bit fixed point, which is cheaper than the 64 bits of sealed mode.
"""

import sys
import time

import numpy as np
from mpyc.runtime import mpc

N_COLUMNS, K = 10, 4


async def main(n_rows: int) -> None:
    fixed = mpc.SecFxp(32)
    plain = np.random.default_rng(0).normal(size=(n_rows, N_COLUMNS))
    await mpc.start()
    rows = mpc.input(fixed.array(plain), senders=0)
    centers = rows[:K]
    await mpc.output(centers)

    began = time.perf_counter()
    scores = (centers * centers).sum(axis=1) - 2 * (rows @ centers.T)
    members = mpc.np_argmin(scores, axis=1, arg_unary=True, arg_only=True)
    means = await mpc.output((members.T @ rows) * (1 / members.sum(axis=0)).reshape(K, 1))
    seconds = time.perf_counter() - began
    await mpc.shutdown()

    labels = np.square(plain[:, None] - plain[:K]).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(means, [plain[labels == cluster].mean(axis=0) for cluster in range(K)], atol=0.05)
    print(seconds)


if __name__ == "__main__":
    mpc.run(main(int(sys.argv[1])))  # MPyC has taken its own options out
