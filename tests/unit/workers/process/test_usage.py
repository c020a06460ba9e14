"""A worker's measure of its own memory."""

from percore_workers.process.usage import MemoryMeter


def test_a_worker_that_had_no_turn_still_reports_its_memory():
    memory = MemoryMeter(1.0, lambda: None).summary()["own"]
    assert 0 < memory["mean"] <= memory["peak"]
