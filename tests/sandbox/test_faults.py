"""What the machine lacks is not held against the agent."""

import os
import sys


def test_a_link_to_a_shown_program_is_missing_unless_it_is_shown_too(choose, open_box, tmp_path):
    link = tmp_path / "venv/bin/python"
    link.parent.mkdir(parents=True)
    link.symlink_to(os.path.realpath(sys.executable))
    for mounts, code in (([], 127), ([link.parent], 0)):
        isolation = choose("bwrap", mounts=mounts)
        assert open_box(isolation).run(str(link), "-c", "").exit_code == code
        assert isolation.has_program(str(link)) == (code == 0)
