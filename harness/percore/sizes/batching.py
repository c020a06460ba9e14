"""The ways of forming a batch. `--help` needs them, so this imports nothing."""

ARRIVAL = "arrival"  # It takes items as they come, and is padded to its longest.
BY_SIZE = "by-size"  # It takes only items of one bucket.
