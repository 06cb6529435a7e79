"""Faults that the user can mend, and how a command reports them."""

import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# The flow retries a stage that ends in any other way.
BAD_INPUT_EXIT = 2


class UserError(Exception):
    """Says what is wrong, where, and the fix."""


class PassingError(UserError):
    """May be gone at the next try, like a network fault."""


def is_lasting(error: object) -> bool:
    """Whether another try would fail in the same way."""
    return isinstance(error, UserError) and not isinstance(error, PassingError)


def bullets(lines: Sequence[str]) -> str:
    return "".join(f"\n  - {line}" for line in lines)


@contextmanager
def clean_exit() -> Iterator[None]:
    """End the process with one message and no traceback when the fault is not a bug of ours."""
    try:
        yield
    except (UserError, OSError, sqlite3.OperationalError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT_EXIT if is_lasting(error) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
