"""Defines the error that users are meant to read, and how entry points show it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class DpdtError(Exception):
    """Reports bad input or an impossible request. The message names the cause and the remedy."""


def nearest_choice(word: object, choices: Iterable[str]) -> str:
    """Returns a hint for a message about an unknown name: the closest choice, or else a list of the choices."""
    known = list(choices)
    close = get_close_matches(str(word).lower(), known, n=1, cutoff=0.5)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}"


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turns an error that a user can mend (bad input, a full disk) into a message and a non-zero exit."""
    try:
        yield
    except (DpdtError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
