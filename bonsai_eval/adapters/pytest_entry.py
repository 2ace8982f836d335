"""What pytest loads, installed as a module apart from the package.

A sandbox shows an environment but not the checkout that an editable install points to, and a grader's
pytest must still start there.
"""

from importlib.util import find_spec

_package = find_spec("bonsai_eval")
pytest_plugins = ["bonsai_eval.adapters.pytest_plugin"] if _package and _package.origin else []
