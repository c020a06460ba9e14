"""Runs one experiment on many machines. Ray starts plain percore on each, and moves the files."""
