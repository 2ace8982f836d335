import pytest

from tests.graders.bench import open_bench


@pytest.fixture
def bench(project):
    with open_bench(project) as opened:
        yield opened
