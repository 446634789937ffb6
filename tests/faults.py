"""Seeded crashes and cut links during a job, and the check that none of them changed its result."""

from typing import Any

from skmeans_node.lab.simulator.simulation import Ending, Simulation, simulate
from skmeans_node.service.options import K

_LONGEST_OUTAGE_SECONDS = 90.0


def run_with_faults(simulation: Simulation, n_faults: int, k: K, **options: Any) -> Ending:
    """Faults strike after seeded numbers of frames, so they land in every step of the job, replays included."""
    rng, wires, loop = simulation.rng, simulation.wires, simulation.loop
    next_at, pass_on = wires.n_frames + rng.randrange(150), wires.tamper

    def strike() -> None:
        outage = rng.uniform(0, rng.choice([1.0, _LONGEST_OUTAGE_SECONDS]))
        name = rng.choice(simulation.names)
        if rng.random() < 0.5:
            peers = [*simulation.roster.successors(name), *simulation.roster.coordinators]
            wires.cut([name, rng.choice([peer for peer in peers if peer != name])], outage)
        elif name in simulation.nodes:
            simulation.kill(name)
            loop.call_later(outage, simulation.start, name)

    def count(sender: str, receiver: str, data: bytes) -> list[bytes]:
        nonlocal next_at, n_faults
        if n_faults and wires.n_frames >= next_at:
            next_at, n_faults = wires.n_frames + rng.randrange(rng.choice([10, 250])), n_faults - 1
            loop.call_later(rng.uniform(0, 0.02), strike)
        return list(pass_on(sender, receiver, data))

    wires.tamper = count
    job_id = simulation.submit(
        k, at=rng.choice(options.get("sites") or simulation.roster.groups[options.get("cohort")]), **options
    )
    simulation.finish(job_id, until=lambda: len(simulation.nodes) == len(simulation.names))
    wires.tamper = pass_on
    return simulation.finish(job_id, until=lambda: len(simulation.nodes) == len(simulation.names))


def crashed_in(phase, crashed, tables, k=None, **options):
    """What differs from an undisturbed job, if that site crashes after the first round of that phase."""
    undisturbed = simulate(tables, k, **options)
    first = next(line["round"] for line in undisturbed.transcript if line["phase"] == phase)
    with Simulation(tables) as simulation:
        job_id = simulation.submit(k, **options)
        while simulation.nodes["p1"].site.store.count_rounds(job_id)[1] <= first:
            simulation.do(then_wait=0.01)
        assert job_id in simulation.nodes[crashed].open
        simulation.do(lambda: simulation.kill(crashed), then_wait=5)
        simulation.do(lambda: simulation.start(crashed))
        return differences(simulation.finish(job_id), undisturbed)


def differences(ending: Ending, undisturbed: Ending) -> list[str]:
    """Empty if every site has the undisturbed run's models, transcript and labels."""
    found = []
    for name, expected in undisturbed.records.items():
        record = ending.records.get(name)
        if record is None or record.state != "done" or record.staged is None or expected.staged is None:
            found.append(f"{name} has no result: {record and record.outcome}")
        elif (record.staged.models, record.staged.transcript) != (expected.staged.models, expected.staged.transcript):
            found.append(f"{name} has other models or another transcript")
        elif ending.site_labels.get(name) != undisturbed.site_labels.get(name):
            found.append(f"{name} has other labels")
    return found
