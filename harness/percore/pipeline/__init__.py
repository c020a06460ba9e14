"""`percore plan MODEL`: runs `tune`, `deploy --verify` and `plan` in turn, within one budget.

It lies above the commands, so that none of them imports another.
"""
