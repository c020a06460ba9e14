"""Made-up entries for the cache."""


def filled(cache, *names):
    def make(folder):
        (folder / "file").write_bytes(bytes(10_000))
        return {}

    with cache.in_use():
        return [cache.get_or_make(name * 24, name, make) for name in names]
