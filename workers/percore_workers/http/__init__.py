"""The HTTP load client. It runs in percore's own interpreter, so it may use aiohttp."""
