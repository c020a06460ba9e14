"""Deploys the copies of the user's own server, pinned as measured, behind HAProxy."""
