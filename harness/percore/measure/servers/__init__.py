"""Measures servers over HTTP: the copies that percore starts, their traffic, and the client."""
