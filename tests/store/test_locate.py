import pytest

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.store.locate import find_run, new_run_folder, store_path


def test_runs_started_together_get_folders_of_their_own(tmp_path):
    assert len({new_run_folder(tmp_path / "out", "mock", 5) for _ in range(50)}) == 50


def test_an_output_folder_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(BonsaiError, match="another --out"):
        new_run_folder(tmp_path / "out", "mock", 5)


def test_a_run_is_found_by_folder_id_or_latest(tmp_path):
    with pytest.raises(BonsaiError, match="no runs in"):
        find_run("latest", tmp_path)
    for name in ("999-mock-5", "1000-live-5"):
        store_path(tmp_path / name).parent.mkdir(parents=True)
        store_path(tmp_path / name).touch()
    (tmp_path / "2000-mock-5").mkdir()
    assert find_run("latest", tmp_path) == tmp_path / "1000-live-5"
    assert find_run("999-mock-5", tmp_path) == tmp_path / "999-mock-5"
    assert find_run(str(tmp_path / "999-mock-5"), tmp_path / "elsewhere") == tmp_path / "999-mock-5"
    with pytest.raises(BonsaiError, match="did you mean `latest`"):
        find_run("lastest", tmp_path)
    with pytest.raises(BonsaiError, match="not a run's folder"):
        find_run(str(tmp_path), tmp_path)
