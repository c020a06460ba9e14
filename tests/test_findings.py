"""No tests: the name under which test_queueing.py imports a helper."""

from support.cases import case_of_workers as made

__all__ = ["made"]
