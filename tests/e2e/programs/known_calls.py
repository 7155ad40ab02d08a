"""Makes a known number of calls to each of its functions, in every way that Python has of entering and leaving one."""

import _thread
import asyncio
import atexit
import multiprocessing
import os
import threading


def leaf():
    pass


def in_thread():
    for _ in range(5000):
        leaf()


def in_raw_thread(finished):
    leaf()
    finished.release()


def three_values():
    yield from range(3)


def delegates():
    yield from three_values()


def catches_throw():
    try:
        yield
    except KeyError:
        yield


async def pauses_twice():
    await asyncio.sleep(0)
    await asyncio.sleep(0)


def raises(depth):
    if not depth:
        raise ValueError
    raises(depth - 1)


def in_fork_child():
    for _ in range(70):
        leaf()


def in_spawned_child():
    for _ in range(300):
        leaf()


def at_exit():
    leaf()


def main():
    atexit.register(at_exit)
    threads = [threading.Thread(target=in_thread) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    finished = threading.Semaphore(0)
    _thread.start_new_thread(in_raw_thread, (finished,))
    finished.acquire()

    assert list(delegates()) == [0, 1, 2]
    generator = catches_throw()
    next(generator)
    generator.throw(KeyError)
    assert list(generator) == []
    asyncio.run(pauses_twice())
    for _ in range(10):
        try:
            raises(4)
        except ValueError:
            pass

    child = os.fork()
    if not child:
        in_fork_child()
        os._exit(0)
    os.waitpid(child, 0)
    spawned = multiprocessing.get_context("spawn").Process(target=in_spawned_child)
    spawned.start()
    spawned.join()


if __name__ == "__main__":
    main()
