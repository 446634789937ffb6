"""Real nodes under a made-up clock, network and machine. A seed replays any run, faults included."""
