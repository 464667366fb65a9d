"""Work that goes on beside a test."""

import itertools
import threading
from contextlib import contextmanager


@contextmanager
def meanwhile(change):
    """Makes a change over and over on another thread, and gives the list that counts them."""
    done, stop = [], threading.Event()

    def repeat():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            done.append(change(number))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield done
    finally:
        stop.set()
        thread.join()
