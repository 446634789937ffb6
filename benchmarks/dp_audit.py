"""Lower bounds on epsilon, from the auditor of tests/methods/dp/auditor.py.

It exits with 1 if either passes the stated epsilon, as it must under `--cut`.
"""

import argparse
import sys

from tests.methods.dp.auditor import TARGETS, audit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--delta", type=float, default=1e-6)
    parser.add_argument("--trials", type=int, default=5_000, help="jobs on each of the two tables")
    parser.add_argument("--cut", type=float, default=1.0, help="divide the noise by this")
    given, worst = parser.parse_args(), 0.0
    for title, target in TARGETS.items():
        found = audit(target, given.epsilon, given.delta, given.trials, given.cut)
        print(
            f"a row {title}: ε ≥ {found.of_any_noise:.2f}; if the noise is Gaussian, ε ≥ {found.of_gaussian_noise:.2f}"
        )
        worst = max(worst, found.epsilon)
    print(f"{'MORE' if worst > given.epsilon else 'No more'} privacy loss than the stated ε = {given.epsilon:g}")
    sys.exit(worst > given.epsilon)


if __name__ == "__main__":
    main()
