"""What the skills in `skills/shop.py` really did, and the files by which a test steers them."""

from collections import Counter
from contextlib import contextmanager


class Ledger:
    def __init__(self, folder):
        self.folder = folder
        self._file = folder / "ledger"
        self._file.touch()

    def _lines(self):
        *whole, _unfinished = self._file.read_text().split("\n")
        return [line.split() for line in whole]

    def runs(self):
        """How often each write has run, by an entry such as `charge:ORDER`."""
        return Counter(entry for entry, _worker in self._lines())

    def worker_that_ran(self, entry):
        return dict(self._lines()).get(entry)

    def workers(self):
        return {worker for _entry, worker in self._lines()}

    def slow_charges_held(self):
        return self._marker("bank-busy")

    def shipping_refused(self, order):
        return self._marker(f"no-courier-{order}")

    @contextmanager
    def _marker(self, name):
        file = self.folder / name
        file.touch()
        try:
            yield
        finally:
            file.unlink()
