# Harbor, which needs Python 3.12, with this package beside it as a user would have it.
version=0.25.0
stamp=".tools/harbor/.ready-$version-$(cksum <pyproject.toml | cut -d' ' -f1)"
if [[ ! -e $stamp ]]; then
  if [[ ! -x .tools/harbor/bin/python ]]; then
    python=$(.ci/find-python 3.12)
    .venv/bin/uv venv --quiet --python "$python" .tools/harbor
  fi
  .venv/bin/uv pip install --quiet --python .tools/harbor/bin/python "harbor==$version" --editable .
  touch "$stamp"
fi
mkdir -p .tools/bin
ln -sf ../harbor/bin/harbor .tools/bin/harbor
