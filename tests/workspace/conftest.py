import pytest

from bonsai_eval.tree import remove_tree
from tests.workspace.nursery import Nursery


@pytest.fixture
def nursery(tmp_path):
    made = Nursery(tmp_path / "nursery")
    yield made
    made.close()
    remove_tree(made.folder)
