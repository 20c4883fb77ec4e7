"""Lets any number of threads use an object whose handles each serve one thread at a time."""

from collections.abc import Callable

from kiln._options import Handle


class Pool:
    """It makes a handle only when all the others are in use. A list's pop and append are atomic."""

    def __init__(self, make: Callable[[], Handle], *handles: Handle) -> None:
        self._make = make
        self._idle = list(handles)
        self.give_back = self._idle.append

    def take(self) -> Handle:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()
