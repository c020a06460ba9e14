"""No tests: the name under which test_search.py imports a helper."""

from support.cases import case_of_rounds as case

__all__ = ["case"]
