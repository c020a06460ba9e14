"""Made-up spaces of set-ups, each with its true throughput, for simulations of `tune`.

Each family takes a seed, and returns 200 set-ups or more. A rate of None means too little memory.
"""

import math
from itertools import product
from random import Random

from percore.commands.tune.screening.candidates import Candidate

BATCHES = (1, 2, 4, 8, 16, 32, 64)


def quirk(random, spread):
    return math.exp(random.gauss(0, spread))


def cpu_server(seed):
    """Backends and splits of 32 CPUs. Threads need a large batch, which overflows a small cache."""
    random, rates = Random(f"cpu {seed}"), {}
    for backend in "abc":
        speed, overhead = quirk(random, 0.15), random.uniform(0.1, 1.5)
        serial, cache = random.uniform(0.02, 0.15), random.uniform(2, 20)
        memory = random.choice([256, 512, 2048])
        for threads, option in product((1, 2, 4, 8, 16, 32), ("off", "on")):
            workers = 32 // threads
            series = quirk(random, 0.04) * (
                quirk(Random(f"{seed} {backend}"), 0.08) ** (option == "on")
            )
            for batch in BATCHES:
                parallel = 1 / (1 + serial * (threads - 1) / math.sqrt(batch))
                spill = 1 / (1 + 0.25 * math.log1p(batch / (cache * threads)))
                rate = 3200 * speed * series * parallel * spill * batch / (batch + overhead)
                candidate = Candidate(
                    ("m", backend, f"{workers}x{threads}", option), batch, backend, workers, threads
                )
                fits = workers * batch <= memory
                rates[candidate] = rate * quirk(random, 0.01) if fits else None
    return rates


def gpu(seed):
    """Streams, processes and batch all fill one device, up to a cliff where its memory ends."""
    random, rates = Random(f"gpu {seed}"), {}
    for backend in "abcd":
        speed, fills_at = quirk(random, 0.2), random.uniform(4, 40)
        copies, switching = random.uniform(0.05, 0.5), random.uniform(0.03, 0.15)
        memory = random.choice([128, 256, 512, 1024])
        for streams, processes in product((1, 2, 4), (1, 2)):
            series = quirk(random, 0.03)
            for batch in (*BATCHES, 128, 256):
                items = batch * streams**0.6
                busy = items / (items + fills_at) / (1 + copies / (streams * processes) ** 2)
                rate = 20_000 * speed * series * busy * (1 - switching) ** (processes - 1)
                choices = ("m", backend, str(streams), str(processes))
                candidate = Candidate(choices, batch, backend, processes, streams=streams)
                fits = batch * streams * processes <= memory
                rates[candidate] = rate * quirk(random, 0.01) if fits else None
    return rates


def tangled(seed):
    """Five switches that interact in pairs as strongly as they act alone, and move the peak."""
    random, rates = Random(f"tangled {seed}"), {}
    pairs = [(first, second) for second in range(5) for first in range(second + 1)]
    effects = {pair: (random.gauss(0, 0.07), random.gauss(0, 0.35)) for pair in pairs}
    for switches in product((-1, 1), repeat=5):
        signs = {(i, j): switches[i] * (switches[j] if i != j else 1) for i, j in pairs}
        level = sum(signs[pair] * effects[pair][0] for pair in pairs)
        best = 3 + sum(signs[pair] * effects[pair][1] for pair in pairs)
        for batch in BATCHES:
            short = best - math.log2(batch)
            loss = 0.04 * short**2 if short > 0 else 0.015 * short**2
            candidate = Candidate(("m", *map(str, switches)), batch, "a", 4)
            fits = batch < 64 or switches[0] < 0
            rate = 2000 * math.exp(level - loss) * quirk(random, 0.01)
            rates[candidate] = rate if fits else None
    return rates


def tiled_accelerator(seed):
    """Eight systolic cores, alone or fused. Part-filled tiles and spills make the batch uneven.

    It was written after the search, and without sight of it.
    """
    random, rates = Random(f"tiled {seed}"), {}
    rows = random.choice([40, 49, 77, 100, 197])  # Of one item, in tiles of 128 rows a core.
    compute, weights = random.uniform(0.2, 0.5), random.uniform(0.3, 2.5)  # ms a tile; ms a call.
    launch, copy = random.uniform(0.1, 0.6), random.uniform(0.01, 0.08)  # ms a call; ms an item.
    on_chip, memory = random.uniform(4, 24), random.choice([24, 48, 96])  # Items a core.
    exchange = random.uniform(0.02, 0.15)
    for dtype, width in (("bf16", 1), ("fp8", 0.5)):
        cast = 1 if width == 1 else random.uniform(1.2, 2.1)
        for fused, level in product((1, 2, 4), ("O1", "O2")):
            compiler = Random(f"tiled {seed} {dtype} {fused} {level}")
            # Fusing operators saves arithmetic, but keeps more on the chip.
            gain = compiler.uniform(1.0, 1.2) if level == "O2" else 1
            room = on_chip * fused / width * (0.6 if level == "O2" else 1)
            for batch in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64):
                tiles = math.ceil(batch * rows / (128 * fused))
                spill = 1.3 + 0.1 * math.log2(batch / room) if batch > room else 1
                schedule = quirk(compiler, 0.025) * (1.25 if compiler.random() < 0.08 else 1)
                arithmetic = tiles * compute * width * cast / gain * (1 + exchange * (fused - 1))
                device = math.hypot(arithmetic * spill, weights * width / fused) * schedule
                host = launch + copy * batch
                for streams in (1, 2):
                    # A second stream hides the host's part behind the device's.
                    call = device + host if streams == 1 else 1.04 * max(device, host)
                    workers = 8 // fused
                    choices = ("m", dtype, f"lnc{fused}", level, str(streams))
                    candidate = Candidate(choices, batch, dtype, workers, streams=streams)
                    fits = batch * streams * width <= memory * fused
                    rate = 1000 * workers * batch / call * quirk(random, 0.01)
                    rates[candidate] = rate if fits else None
    return rates


FAMILIES = {
    "a CPU server": cpu_server,
    "a GPU": gpu,
    "tangled switches": tangled,
    "a tiled accelerator": tiled_accelerator,
}
