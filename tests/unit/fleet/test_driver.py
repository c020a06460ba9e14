"""Addresses at which there is no cluster. `make test-fleet` has the rest."""

import socket

import pytest

import percore


def test_it_starts_no_cluster():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unheard.getsockname()[1]}"
        for address, cause in (("local", "give a running cluster"), (closed, "cannot reach")):
            with pytest.raises(percore.UsageError, match=cause):
                percore.run_on_ray(ray=address)
