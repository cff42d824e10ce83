"""Printing text that came from users' files."""

import sys


def printable(text: str) -> str:
    """The text on one line, with control characters and what the terminal lacks escaped."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return visible.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(printable(text))


def note(*texts: str) -> None:
    for text in texts:
        print(f"note: {printable(text)}", file=sys.stderr)
