"""The highest rate that meets a latency target: its estimate, and its proof by real load."""
