"""An HTTP server whose rate is known, with faults on request. It needs only the standard library.

`slots` batches are served at once. Each takes `ms`, plus `item-ms` for each request in it, and
holds up to `batch` requests. It sleeps through that time, so its rate does not depend on the CPU.
"""

import argparse
import asyncio
import itertools
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time


def command(*flags, port="{port}"):
    """Return a MODEL that starts this server."""
    words = shlex.join([sys.executable, "-S", __file__, *map(str, flags)])
    return f"server:{words} --port {port}"


class Server:
    def __init__(self, args):
        self.args, self.queue = args, asyncio.Queue()
        self.numbers = itertools.count(1)
        self.seen = []
        self.ready_at = time.monotonic() + args.loading_s

    async def work(self):
        """Serve batches. Each is timed from when the last should have ended, not when it did."""
        args, loop, free_at = self.args, asyncio.get_running_loop(), 0.0
        while True:
            batch = [await self.queue.get()]
            while len(batch) < args.batch and not self.queue.empty():
                batch.append(self.queue.get_nowait())
            free_at = max(free_at, batch[-1][0]) + (args.ms + args.item_ms * len(batch)) / 1e3
            await asyncio.sleep(free_at - loop.time())
            for _, done in batch:
                if not done.done():
                    done.set_result(None)

    async def connection(self, reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                first, *lines = head.strip().split("\r\n")
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                status, reply, more = await self.answer(*first.split()[:2], headers, body)
                if status is None:
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
                    break
                start = f"HTTP/1.1 {status} X\r\nContent-Length: {len(reply)}\r\n{more}\r\n"
                writer.write(start.encode() + reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async def answer(self, method, path, headers, body):
        args = self.args
        if time.monotonic() < self.ready_at:
            return 503, b"loading", ""
        if path == "/health":
            return args.health, b"", ""
        if path == "/moved":
            return 307, b"", f"Location: {args.moved_to}\r\n"
        if path.partition("?")[0] != "/predict":
            return 404, b'{"detail": "no such route"}', ""
        number = next(self.numbers)
        self.note(method=method, path=path, headers=headers, body=body.decode("latin-1"))
        if args.status:
            return args.status, json.dumps({"detail": "always", **headers}).encode(), ""
        if number == args.exit_after:
            print("giving up with", os.environ.get("API_KEY"), flush=True)
            os._exit(3)
        if args.cache:
            key = path, json.dumps(json.loads(body)) if body.startswith(b"{") else body
            self.seen.append(key)
            if key in self.seen[-1 - args.cache : -1]:
                return 200, b'{"ok": true}', ""
        if args.most_queued and self.queue.qsize() >= args.most_queued:
            return 429, b"busy", ""
        until = time.thread_time() + args.spin_ms / 1e3
        while time.thread_time() < until:
            pass
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        self.queue.put_nowait((loop.time(), done))
        await done
        if args.every and number % args.every == 0:
            if args.fault == "hang":
                await asyncio.sleep(3600)
            return None if args.fault == "cut" else 500, b"failed", ""
        return 200, b'{"ok": true}', ""

    def note(self, **facts):
        if self.args.notes:
            with open(self.args.notes, "a") as file:
                file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")


async def _serve(args, listener):
    server = Server(args)
    pids = [os.getpid()]
    if args.daemon:
        script = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
        script = script.replace("time.sleep(600)", "\nwhile 1: pass") if args.spin else script
        pids.append(subprocess.Popen([sys.executable, "-Sc", script], start_new_session=True).pid)
    if args.ignore_term:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if args.widen:
        thread = threading.Thread(target=time.sleep, args=[600], daemon=True)
        thread.start()
        os.sched_setaffinity(thread.native_id, range(os.cpu_count()))
    variables = {name: os.environ.get(name) for name in args.variable}
    server.note(pids=pids, cpus=sorted(os.sched_getaffinity(0)), argv=sys.argv, variables=variables)
    if args.metrics_first_s:
        await asyncio.start_server(server.connection, "127.0.0.1", 0)
        until = time.monotonic() + args.metrics_first_s
        while time.monotonic() < until:
            await asyncio.sleep(0)
    workers = [asyncio.create_task(server.work()) for _ in range(args.slots)]
    await asyncio.start_server(server.connection, sock=listener, backlog=4096)
    print("listening", flush=True)
    await asyncio.gather(*workers)


def _arguments():
    parser = argparse.ArgumentParser()
    numbers = {"port": 0, "slots": 1, "batch": 1, "every": 0, "status": 0, "exit-after": 0}
    for name, default in {**numbers, "most-queued": 0, "health": 200, "processes": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name, default in {"ms": 10, "item-ms": 0, "loading-s": 0, "metrics-first-s": 0}.items():
        parser.add_argument(f"--{name}", type=float, default=default)
    for name in ("daemon", "spin", "ignore-term", "widen"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--spin-ms", type=float, default=0, help="A request also takes CPU time.")
    parser.add_argument("--cache", type=int, default=0, help="It recalls so many requests.")
    parser.add_argument("--fault", choices=["error", "cut", "hang"], default="error")
    parser.add_argument("--notes", help="It adds a line of JSON at its start and for each request.")
    parser.add_argument("--variable", action="append", default=[])
    parser.add_argument("--moved-to")
    return parser.parse_known_args()[0]


if __name__ == "__main__":
    arguments, listener = _arguments(), socket.socket(proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", arguments.port))
    for _ in range(arguments.processes - 1):
        if not os.fork():
            break
    asyncio.run(_serve(arguments, listener))
