"""kazoo's lock, driven by the protocol that src/peer/mod.rs describes. The argument is the connect string."""

import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kazoo.client import KazooClient
from kazoo.exceptions import LockTimeout
from kazoo.recipe.lock import Lock

OUTPUT = threading.Lock()


def try_acquire(lock: Lock, seconds: float) -> bool:
    try:
        return bool(lock.acquire(timeout=seconds) if seconds else lock.acquire(blocking=False))
    except LockTimeout:
        return False


def increment(lock: Lock, file: Path, times: int) -> None:
    for _ in range(times):
        with lock:
            value = int(file.read_text())
            # Gives a second holder the time to lose an update.
            time.sleep(0.001)
            file.write_text(str(value + 1))


def perform(verb: str, lock: Lock, arguments: list[str]) -> list[str]:
    if verb == "try":
        return [str(try_acquire(lock, int(arguments[0]) / 1000)).lower()]
    if verb == "participants":
        return list(lock.contenders())
    if verb == "acquire":
        if not lock.acquire():
            raise RuntimeError("kazoo gave up on the lock")
    elif verb == "release":
        lock.release()
    elif verb == "increment":
        increment(lock, Path(arguments[0]), int(arguments[1]))
    else:
        raise ValueError(f"kazoo has no command {verb!r}")
    return []


def answer(command_id: str, verb: str, lock: Lock, arguments: list[str]) -> None:
    try:
        status, values = "ok", perform(verb, lock, arguments)
    except Exception as error:
        traceback.print_exc()
        status, values = "error", [repr(error)]
    with OUTPUT:
        print(command_id, status, time.time_ns() // 1000, *values, sep="\t", flush=True)


def main() -> None:
    client = KazooClient(hosts=sys.argv[1], timeout=20)
    client.start(timeout=60)
    print("ready", flush=True)
    locks: dict[str, Lock] = {}
    owners: dict[str, ThreadPoolExecutor] = {}
    for line in sys.stdin:
        command_id, verb, name, *arguments = line.rstrip("\n").split("\t")
        if verb == "define":
            locks[name] = client.Lock(arguments[0], "kazoo", extra_lock_patterns=["-lock-"])
            owners[name] = ThreadPoolExecutor(max_workers=1)
        elif verb == "participants":
            answer(command_id, verb, locks[name], arguments)
        else:
            owners[name].submit(answer, command_id, verb, locks[name], arguments)
    client.stop()


if __name__ == "__main__":
    main()
