"""This machine: its topology, its sensors, and child processes on it."""
