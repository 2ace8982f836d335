"""Whatever is wrong with a suite, the answer is a located message."""

import datetime
import shutil
from random import Random

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.core.errors import InputError
from bonsai_eval.suite.find import shipped_folder
from bonsai_eval.suite.load import load_suite
from tests.shipped.altering import shipped_suite

STRANGE = [-1, 2**63, 1.5, True, "", "\0", "x" * 300, "../x", [], [[]], [1], [{}], {}, {"type": {}}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    shutil.copytree(shipped_folder() / "fixtures", folder / "fixtures")
    return folder / "suite.toml"


def slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@settings(max_examples=40)
@given(st.sampled_from(["release_gating", "pass_k", "language_acceptance"]), st.integers())
def test_damage_never_crashes_the_loader(path, name, seed):
    random = Random(seed)
    suite = shipped_suite(name)
    suite["tasks"] = [random.choice(suite["tasks"])]
    for holder, key in random.sample(list(slots(suite)), 3):
        holder[key] = random.choice(STRANGE)
    suite["seed"] = datetime.date(2020, 1, 1)
    path.write_text(tomlkit.dumps(suite))
    with pytest.raises(InputError) as caught:
        load_suite(path)
    assert "seed" in [problem.key for problem in caught.value.problems]
    assert all(problem.line and problem.cause for problem in caught.value.problems)
