"""Reads the user's traffic and prices."""
