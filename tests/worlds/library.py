"""A small world, with faults planted in it, and verifiers for it. Tests copy this file beside their suite."""

import datetime
import sys
import time
from typing import Annotated

from pydantic import BaseModel, Field

from bonsai_eval.authoring import Equal, Refusal, Verifier, World


class Book(BaseModel):
    title: Annotated[str, Field(max_length=20)]
    copies: int


class Library(BaseModel):
    books: dict[str, Book]
    members: list[str]
    lucky: int


def seed(random, copies=2):
    """A lending library."""
    print("seeding")
    books = {"b1": Book(title="Emma", copies=copies), "b2": Book(title="Kim", copies=0)}
    return Library(books=books, members=["ann"], lucky=random.randrange(10**9))


library = World(Library, seed)


@library.query
def look(state: Library, book: str) -> Book:
    """Show a book."""
    print("looking")
    return state.books[book]


@library.action
def add(state: Library, title: str, copies: int = 1, json: bool = False) -> str:
    key = f"b{len(state.books) + 1}"
    state.books[key] = Book(title=title, copies=copies)
    return key


@library.action
def lend(state: Library, book: str, member: str = "ann") -> int:
    state.members.index(member)
    state.books.get(book).copies -= 1
    if state.books[book].copies < 0:
        raise Refusal("no copy is left")
    return state.books[book].copies


@library.query
def member(state: Library, place: int) -> str:
    return [*state.members, "bob"][place]


@library.query
def share(state: Library, among: int, due: str = "2030-01-01") -> int:
    datetime.date.fromisoformat(due)
    return 10 // among


@library.action
def weed(state: Library, books: list[str]) -> None:
    for book in books:
        del state.books[book]


@library.action
def faulty(state: Library, how: str) -> int:
    state.members.append("half")
    if how == "exit":
        sys.exit(3)
    while how == "hang":
        time.sleep(0.01)
    if how == "state":
        state.lucky = "many"
        return 1
    return "one" if how == "result" else {}["bug"]


@library.query
def per_copy(state: Library, book: str, note: str) -> int:
    return 100 // state.books[book].copies


@library.query
def sly(state: Library) -> None:
    state.lucky += 1


lent = Verifier()


@lent.outcome
def one_is_out(trial, book="b1"):
    """One copy is lent."""
    return Equal(expected=trial.initial.books[book].copies - 1, actual=trial.final.books[book].copies)


@lent.invariant
def nothing_is_weeded(trial):
    return not trial.calls("weed")


empty = Verifier()


def crashes(trial):
    raise OSError("no such thing")


def forgets(trial):
    pass


def complains(trial):
    return ["a problem"]


def spins(trial):
    while True:
        time.sleep(0.01)


def misspells(trial):
    return not trial.calls("wead")


def greets(trial, word):
    print("checking")
    return Equal(
        expected=(word, ("hello.txt",), "Done."),
        actual=(trial.read("hello.txt"), trial.changed_files, trial.reply),
    )
