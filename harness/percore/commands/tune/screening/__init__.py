"""Chooses the set-ups that get brief trials. It measures nothing itself."""
