"""Reads the first and last row of some tables. It is run as a script, so that only its own process can crash.

casacore aborts on some kinds of damage to a table's headers, which would end a whole sweep without a word.
"""

import contextlib
import sys


def read_ends(path: str) -> None:
    """Read a little of each column. Errors that don't crash are left for the real reader to report."""
    from casacore.tables import table

    with contextlib.suppress(Exception), table(path, lockoptions="usernoread", ack=False) as opened:
        for column in opened.colnames():
            with contextlib.suppress(Exception):
                opened.getdminfo(column)
                opened.getcell(column, 0)
                opened.getcell(column, opened.nrows() - 1)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path, flush=True)
        read_ends(path)
