"""Reads the user's files: tables, timestamps, arrivals, sizes and texts."""
