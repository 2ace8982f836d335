"""The text of the files that `init` writes. `.in` keeps tools from taking them for this package's own."""

from pathlib import Path


def template(name: str) -> str:
    return (Path(__file__).with_name("templates") / f"{name}.in").read_text(encoding="utf-8")
