"""Keeps measures numbers when a CSV file is rewritten."""

from contextlib import suppress

from dpdt.evaluation.rows import MEASURES, Row


def with_numbers(row: Row) -> Row:
    """Left as text, a negative return would be escaped like a spreadsheet formula."""
    parsed = dict(row)
    for measure in MEASURES:
        with suppress(KeyError, ValueError):
            parsed[measure] = float(row[measure])
    return parsed
