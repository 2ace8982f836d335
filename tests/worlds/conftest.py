from pathlib import Path

import pytest

from tests.support.project import Project


@pytest.fixture(scope="module")
def new_library(tmp_path_factory):
    def make():
        project = Project(tmp_path_factory.mktemp("café worlds"))
        project.write("library.py", Path(__file__).with_name("library.py").read_text())
        return project

    return make
