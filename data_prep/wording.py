"""Small helpers for the lines that describe data."""


def one_line(text: str) -> str:
    """Names come from users' files, and must not move the cursor or start a new line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
