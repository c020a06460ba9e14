"""A language model's server whose costs are known. It needs only the standard library.

It speaks OpenAI's protocol, and a token is a word. Up to `slots` requests run at once. A new one
has its prompt read first, which holds up all the others and gives its first token. Each step then
gives every running request a token. The server sleeps through these times, so they do not depend
on the CPU. `simulate` runs the same rules on a fake clock.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import shlex
import sys
import time
from collections import deque
from dataclasses import dataclass, field

_BLOCK = 4  # The prefix cache holds runs of this many tokens.


def command(*flags, port="{port}"):
    """Return a MODEL that starts this server."""
    words = shlex.join([sys.executable, "-S", __file__, *map(str, flags)])
    return f"server:{words} --port {port}"


@dataclass(frozen=True)
class Costs:
    slots: int = 4
    prefill_ms: float = 0.5  # Each token of a prompt takes this, unless it is cached.
    step_ms: float = 10  # A step takes this, plus `slot_ms` for each running request.
    slot_ms: float = 2


@dataclass(eq=False)
class Request:
    arrived: float
    uncached: int
    output: int
    made: int = 0
    first: float = 0
    last: float = 0
    tokens: asyncio.Queue = field(default=None, repr=False)

    @property
    def ttft(self):
        return self.first - self.arrived

    @property
    def tpot(self):
        return (self.last - self.first) / max(1, self.output - 1)


class Engine:
    def __init__(self, costs):
        self.costs, self.waiting, self.running, self.now = costs, deque(), [], 0.0

    def step(self):
        """Move the clock past the next piece of work, and return the requests that got a token."""
        costs = self.costs
        if not self.running:
            self.now = max(self.now, self.waiting[0].arrived)
        if self.waiting and self.waiting[0].arrived <= self.now and len(self.running) < costs.slots:
            served = [self.waiting.popleft()]
            self.running += served
            self.now += costs.prefill_ms * served[0].uncached / 1e3
            served[0].first = self.now
        else:
            served = self.running
            self.now += (costs.step_ms + costs.slot_ms * len(served)) / 1e3
        for request in served:
            request.made, request.last = request.made + 1, self.now
        self.running = [request for request in self.running if request.made < request.output]
        return served


def simulate(costs, arrivals_s, lengths):
    """Return a finished request for each arrival, which has the next pair of `lengths`."""
    engine = Engine(costs)
    requests = [Request(at, *pair) for at, pair in zip(arrivals_s, lengths, strict=False)]
    engine.waiting.extend(requests)
    while engine.waiting or engine.running:
        engine.step()
    return requests


def simulate_users(costs, users, lengths, count=400):
    """Return the later requests of users who each send the next as soon as one has ended."""
    engine, ended = Engine(costs), []
    engine.waiting.extend(Request(0, *lengths) for _ in range(users))
    while len(ended) < count:
        for request in engine.step():
            if request.made == request.output:
                ended.append(request)
                engine.waiting.append(Request(engine.now + 1e-4, *lengths))
    return ended[count // 2 :]


def true_limit(costs, lengths, ttft_s, tpot_s, attainment=0.99, count=30_000):
    """Return the highest Poisson rate that meets a target. `lengths` is a pair, or a list."""
    source, pairs = random.Random(1), lengths if isinstance(lengths, list) else [lengths]
    moments = list(itertools.accumulate(source.expovariate(1) for _ in range(count)))
    drawn = source.choices(pairs, k=count)
    flat_out = simulate(costs, [0] * (count // 10), drawn)
    low, high = 0, len(flat_out) / max(request.last for request in flat_out)
    for _ in range(8):
        rate = (low + high) / 2
        requests = simulate(costs, [moment / rate for moment in moments], drawn)
        good = sum(r.ttft <= (ttft_s or 1e9) and r.tpot <= (tpot_s or 1e9) for r in requests)
        low, high = (rate, high) if good >= attainment * count else (low, rate)
    return (low + high) / 2 if low else 0


class Server:
    def __init__(self, args):
        self.args, self.numbers, self.cache = args, itertools.count(1), set()
        self.engine = Engine(Costs(args.slots, args.prefill_ms, args.step_ms, args.slot_ms))
        self.arrived, self.ready_at = asyncio.Event(), time.monotonic() + args.loading_s
        self.permitted_at = 0.0

    async def work(self):
        """Take steps. Each is timed from when the last should have ended, not when it did."""
        engine = self.engine
        while True:
            await self.arrived.wait()
            served = engine.step()
            await asyncio.sleep(engine.now - time.monotonic())
            for request in served:
                request.tokens.put_nowait(request.made)
            if not (engine.waiting or engine.running):
                self.arrived.clear()

    async def connection(self, reader, writer):
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if whole := await self.answer(first.split()[1], body, writer):
                    status, content = whole[0], json.dumps(whole[1]).encode()
                    head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(content)}\r\n\r\n"
                    writer.write(head.encode() + content)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def answer(self, path, content, writer):
        """Return a status and a body, or else stream the answer."""
        args = self.args
        if time.monotonic() < self.ready_at:
            return 503, {"error": "loading"}
        if path in ("/health", "/v1/models"):
            return 200, {"data": [{"id": name} for name in args.models.split(",")]}
        if path not in ("/v1/chat/completions", "/v1/completions", "/v1/embeddings"):
            return 404, {"error": "no such route"}
        body = json.loads(content)
        if body.get("model") not in args.models.split(","):
            return 404, {"error": {"message": "no such model"}}
        if args.strict and "ignore_eos" in body:
            return 422, {"detail": "Unexpected fields in the request: {'ignore_eos'}"}
        tokens = (body.get("prompt") or body.get("input") or "").split()
        if "messages" in body:
            said = " ".join(message["content"] for message in body["messages"])
            tokens = ["<template>"] * args.template + said.split()
        if args.overflow == "cut":
            tokens = tokens[: args.context // 2]
        if len(tokens) >= args.context:
            said = f"request ({len(tokens)} tokens) exceeds the context ({args.context} tokens)"
            return int(args.overflow), {"error": {"message": said, "input": tokens[:30]}}
        wanted = 1 if "input" in body else body.get("max_tokens", 16)
        output = min(wanted, args.context - len(tokens), args.stop_after or wanted)
        cached = self.cached(tokens)
        request = Request(time.monotonic(), len(tokens) - cached, output, tokens=asyncio.Queue())
        self.note(body=body, prompt=len(tokens), cached=cached, at=request.arrived)
        # It admits so many a second, and saves up for half a second.
        if args.quota and os.path.exists(args.quota_once):
            self.permitted_at = max(self.permitted_at, request.arrived - 0.5) + 1 / args.quota
            await asyncio.sleep(self.permitted_at - request.arrived)
            request.arrived = time.monotonic()
        self.engine.waiting.append(request)
        self.arrived.set()
        usage = {"prompt_tokens": len(tokens)}
        if "input" in body:
            await request.tokens.get()
            return 200, {
                "data": [{"embedding": [0.5]}],
                **({} if args.no_usage else {"usage": usage}),
            }
        usage |= {"completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}
        has_usage = body.get("stream_options", {}).get("include_usage") and not args.no_usage
        await self.stream(request, "messages" in body, usage if has_usage else None, writer)

    def cached(self, tokens):
        """Return how many of a prompt's first tokens have been seen before."""
        if self.args.always_cached:
            return len(tokens) - 1
        hits = key = 0
        for start in range(0, 0 if self.args.no_cache else len(tokens) - _BLOCK, _BLOCK):
            key = hash((key, *tokens[start : start + _BLOCK]))
            hits += _BLOCK * (key in self.cache)
            self.cache.add(key)
        return hits

    async def stream(self, request, is_chat, usage, writer):
        def send(event):
            data = f"data: {json.dumps(event) if event else '[DONE]'}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))

        def choice(text, **more):
            return {
                "choices": [
                    {**({"delta": {"content": text}} if is_chat else {"text": text}), **more}
                ]
            }

        args, sent = self.args, 0
        is_faulty = args.every and next(self.numbers) % args.every == 0
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
        writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
        if is_chat:
            send({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        for made in range(1, request.output + 1):
            await request.tokens.get()
            if writer.is_closing():
                raise ConnectionError
            if made == request.output or not (args.buffered or (made - 1) % args.merge):
                send(choice(" word" * (made - sent)))
                sent = made
        if not is_faulty:
            send(choice("", finish_reason="length"))
            if usage:
                send({"choices": [], "usage": usage})
            send(None)
        elif args.fault == "error":
            send({"error": {"code": 500, "message": "Context size has been exceeded."}})
        elif args.fault == "stall":
            await asyncio.sleep(3600)
        writer.write(b"0\r\n\r\n")
        if args.closes:  # It does so unannounced, as llama-server does.
            await asyncio.sleep(0.005)
            raise ConnectionError

    def note(self, **facts):
        if self.args.notes:
            with open(self.args.notes, "a") as file:
                file.write(json.dumps(facts) + "\n")


async def _serve(args):
    server = Server(args)
    await asyncio.start_server(server.connection, "127.0.0.1", args.port, backlog=4096)
    print("listening", flush=True)
    await server.work()


def _arguments():
    parser = argparse.ArgumentParser()
    numbers = {"port": 0, "slots": Costs.slots, "merge": 1, "context": 4096, "template": 8}
    for name, default in {**numbers, "most-slots": 0, "every": 0, "stop-after": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    times = {"prefill-ms": Costs.prefill_ms, "step-ms": Costs.step_ms, "slot-ms": Costs.slot_ms}
    for name, default in {**times, "loading-s": 0, "quota": 0}.items():
        parser.add_argument(f"--{name}", type=float, default=default)
    for name in ("no-cache", "always-cached", "no-usage", "strict", "buffered", "closes"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--fault", choices=["error", "cut", "stall"], default="error")
    parser.add_argument("--overflow", choices=["400", "500", "cut"], default="400")
    parser.add_argument("--quota-once", default=".", help="Until this exists, it has credit.")
    parser.add_argument("--models", default="planted")
    parser.add_argument("--notes", help="It adds a line of JSON for each request.")
    return parser.parse_known_args()[0]


if __name__ == "__main__":
    arguments = _arguments()
    if 0 < arguments.most_slots < arguments.slots:
        sys.exit(f"out of memory: cannot hold the cache of {arguments.slots} slots")
    asyncio.run(_serve(arguments))
