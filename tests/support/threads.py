"""Work that goes on beside a test."""

import itertools
import threading
from contextlib import contextmanager


@contextmanager
def meanwhile(change):
    """Makes a change over and over on another thread, and gives the list that counts them."""
    done, errors, stop = [], [], threading.Event()

    def repeat():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            try:
                done.append(change(number))
            except Exception as error:
                errors.append(error)
                done.append(None)  # or the test would wait for ever

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield done
    finally:
        stop.set()
        thread.join()
        if errors:
            raise errors[0]
