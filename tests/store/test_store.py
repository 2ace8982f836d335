import os
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from tempfile import TemporaryDirectory
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Event, MessageAdded, ToolAttempted
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.trial import Grade, PeerWork
from bonsai_eval.store.locate import store_path
from bonsai_eval.store.query import run_query
from bonsai_eval.store.rows import UsageTurn
from bonsai_eval.store.store import Store
from tests.store.samples import SYSTEM, file, packed, reading, run_info, stored, summary_of, trial
from tests.support.project import REPOSITORY

ODD = "nul \0 surrogate \udcff emoji 🌳"


def query(folder, sql):
    with closing(sqlite3.connect(store_path(folder), isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], cwd=REPOSITORY, capture_output=True, text=True
    )


def test_a_trial_comes_back_exactly_from_a_moved_store(tmp_path):
    kept = file(b"\xff\x00new")
    original = trial(
        outcome="failed",
        events=(
            MessageAdded(Message("assistant", ODD)),
            ToolAttempted(9, ODD, ODD, ODD, "unknown"),
            *reading(1),
        ),
        changes=(
            Change(os.fsdecode(b"caf\xe9"), None, kept),
            Change("empty", file(b"old"), file(b"", 0o755), ignored=True),
            Change("folder", Entry("folder", 0o755), None),
            Change("not kept", Entry("file", 0o644, kept.size, kept.digest), None),
        ),
        peer=PeerWork(reading(1, "b.txt"), ("a",), ("b",)),
        grades=(Grade("judge", "inconclusive", ODD, "advisory", 3),),
        violations=(Violation("max_cost_micros", 5, None),),
        reasons=(ODD,),
        tampered=("conftest.py",),
    )
    info = run_info(path="/caf\udce9/s.toml", options={"jobs": 2})
    with Store.create(tmp_path / "run", info) as store:
        store.add([pickle.loads(pickle.dumps(packed(original)))], 40)
    moved = (tmp_path / "run").rename(tmp_path / "why? 100% #1 é")
    with Store.open(moved) as store:
        assert (store.info, store.duration_ms) == (info, 40)
        assert store.trial("t") == original
        assert list(store.summaries()) == [summary_of(original)]
        assert store.entry("t")["reasons"] == ["nul \0 surrogate \\udcff emoji 🌳"]
    assert os.listdir(moved / "storage") == ["bonsai.db"]


def fits_sqlite(event):
    return all(abs(number) < 2**63 for number in integers_in(event))


def integers_in(value):
    if isinstance(value, int):
        yield value
    for name in getattr(value, "__dataclass_fields__", ()):
        yield from integers_in(getattr(value, name))


def test_every_kind_of_event_comes_back(tmp_path):
    with Store.create(tmp_path, run_info()) as store:

        @settings(max_examples=10)
        @given(st.tuples(*(st.from_type(kind).filter(fits_sqlite) for kind in get_args(Event))))
        def check(events):
            original = trial(events=events)
            store.add([packed(original)], 0)
            assert store.trial("t") == original

        check()


def test_messages_and_contents_are_stored_once(tmp_path):
    change = Change("a.txt", None, file(b"same"))
    with stored(tmp_path, [trial(n, f"t{n}", changes=[change]) for n in reversed(range(250))]) as store:
        assert [summary.position for summary in store.summaries()] == list(range(250))
    assert query(tmp_path, "SELECT text FROM messages WHERE role = 'system'") == [(SYSTEM,)]
    assert query(tmp_path, "SELECT content FROM contents") == [(b"same",)]
    assert store_path(tmp_path).read_bytes().count(SYSTEM[:1000].encode()) < 10
    assert query(tmp_path, "PRAGMA journal_mode") == [("wal",)]


def test_size_is_linear_in_turns(tmp_path):
    sizes = []
    for turns in (500, 2000):
        long = trial(events=[event for n in range(1, turns + 1) for event in reading(n, f"{n}.txt")])
        with stored(tmp_path / str(turns), [long]) as store:
            assert store.trial("t") == long
        sizes.append(store.path.stat().st_size)
    assert sizes[1] <= 4.2 * sizes[0]


def test_tables_answer_by_trial_id(tmp_path):
    peer = PeerWork(reading(1, "b.txt"), (), ())
    stored(tmp_path, [trial(events=reading(1, cached=80), peer=peer), trial(1, "other")]).close()
    with run_query(tmp_path, "SELECT * FROM usage_turns") as (columns, _):
        assert columns == ["trial_id", *UsageTurn._fields]
    expected = {
        "seq, prompt_tokens, cache_read_input_tokens, turn_cost_micros FROM usage_turns": [(1, 100, 80, 7)],
        "agent, turn, name, dispatched, status FROM tool_calls": [
            (agent, 1, "read", 1, "succeeded") for agent in ("peer", "primary")
        ],
        "path, outcome, returned_chars FROM read_evidence": [
            ("b.txt", "executed", 7),
            ("a.txt", "executed", 7),
        ],
        "type, outcome FROM grader_results": [("assertion", "passed")],
        "count(*) FROM events": [(14,)],
        "count(*), max(text) FROM transcript": [(4, "content")],
    }
    assert {sql: query(tmp_path, f"SELECT {sql} WHERE trial_id = 't'") for sql in expected} == expected


def test_a_trial_run_again_replaces_the_first_but_not_its_spend(tmp_path):
    priced = partial(trial, totals=Totals(10, 1, 7))
    first = priced(
        outcome="inconclusive", events=reading(1) + reading(2), changes=[Change("a", None, file(b"a"))]
    )
    with stored(tmp_path, [first], run_info(mode="live")) as store:
        assert store.spent_micros == 0
        store.add_spend(14)
    with Store.open(tmp_path, writable=True) as store:
        store.add([packed(first), packed(priced())], 9)
        store.add_spend(7)
        assert store.trial("t") == priced()
        assert store.spent_micros == 21
        store.add_spend(None)
        assert (store.spent_micros, store.known_spent_micros) == (None, 21)
    assert query(tmp_path, "SELECT count(*) FROM usage_turns") == [(1,)]


def test_threads_may_share_a_store_while_another_connection_reads(tmp_path):
    with Store.create(tmp_path, run_info(repetitions=24)) as store, Store.open(tmp_path) as reader:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: store.add([packed(trial(n, f"t{n}"))], n), range(24)))
        assert len(list(reader.entries())) == 24
        with pytest.raises(BonsaiError, match="readonly"):
            reader.add_spend(1)


def test_an_unknown_trial_names_the_nearest(tmp_path):
    with stored(tmp_path, [trial(id="rounding")]) as store:
        with pytest.raises(BonsaiError, match="did you mean `rounding`"):
            store.trial("roundng")
        assert store.trial("rounding").id == "rounding"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 4", "schema version 4.*upgrade"),
        ("PRAGMA application_id = 0", "not a bonsai-eval store"),
        ("DELETE FROM messages", "damaged record"),
        ("UPDATE trial_records SET evidence = '{'", "damaged record"),
        (b"", "is empty"),
        (b"not a database at all" * 50, "not a database"),
        (5000, "malformed"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_store_is_a_clear_error(tmp_path, damage, message):
    stored(tmp_path, [trial()]).close()
    if isinstance(damage, str):
        query(tmp_path, damage)
    elif isinstance(damage, bytes):
        store_path(tmp_path).write_bytes(damage)
    else:
        os.truncate(store_path(tmp_path), damage)
    with pytest.raises(BonsaiError, match=message), Store.open(tmp_path, writable=True) as store:
        store.trial("t")


def test_creating_never_overwrites(tmp_path):
    stored(tmp_path, [trial()]).close()
    with pytest.raises(BonsaiError, match="cannot create"):
        Store.create(tmp_path, run_info())


FILL_THE_DISK = """
import resource, sys
from pathlib import Path
from tests.store.samples import *
from bonsai_eval.core.errors import BonsaiError
store = stored(Path(sys.argv[1]), [trial(0, "kept")])
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
big = trial(1, "big", events=reading(1, text="x" * 10**6))
try:
    store.add([packed(trial(0, "kept", "failed")), packed(big)], 0)
except BonsaiError as error:
    print(error, [summary.id for summary in store.summaries()])
store.close()
"""


def test_a_failed_write_loses_nothing_committed(tmp_path):
    process = python(FILL_THE_DISK, tmp_path)
    assert "free space" in process.stdout and "['kept']" in process.stdout, process.stderr
    assert query(tmp_path, "PRAGMA integrity_check") == [("ok",)]
    with Store.open(tmp_path) as store:
        assert store.trial("kept") == trial(0, "kept")


READ_WITHOUT_WRITE_ACCESS = """
import os, sys
from pathlib import Path
from tests.store.samples import *
from bonsai_eval.store.query import run_query
folder, state = Path(sys.argv[1]), sys.argv[2]
with stored(folder / "warm", [trial()]) as store:
    store.trial("t")  # Loads every module while their folders can still be read.
if os.fork() == 0:
    store = stored(folder / "run", [trial()])
    if state == "closed":
        store.close()
    os._exit(0)
os.wait()
storage = folder / "run/storage"
if state == "killed, copied without its index":
    (storage / "bonsai.db-shm").unlink()
for path in storage.iterdir():
    path.chmod(0o444)
storage.chmod(0o555)
if os.getuid() == 0:
    os.setuid(65534)
assert not os.access(storage, os.W_OK)
with Store.open(folder / "run") as store, run_query(folder / "run", "SELECT trial_id FROM trials") as found:
    print(store.trial("t") == trial(), list(found[1]))
"""


@pytest.mark.parametrize("state", ["closed", "killed", "killed, copied without its index"])
def test_a_store_opens_in_a_read_only_folder(state):
    # pytest's own folders are closed to the unprivileged user that root must become.
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        process = python(READ_WITHOUT_WRITE_ACCESS, folder, state)
    assert process.stdout == "True [('t',)]\n", process.stderr
