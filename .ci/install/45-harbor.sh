# Harbor, which needs Python 3.12, with this package beside it as a user would have it.
version=0.25.0
stamp=".tools/harbor/.ready-$version-$(cksum <pyproject.toml | cut -d' ' -f1)"
if [[ ! -e $stamp ]]; then
  if [[ ! -x .tools/harbor/bin/python ]]; then
    pyenv_python=$(compgen -G "${PYENV_ROOT:-$HOME/.pyenv}/versions/3.12*/bin/python" | head -n 1 || true)
    python=${pyenv_python:-$(.venv/bin/uv python find --no-python-downloads --system '>=3.12' 2>/dev/null || true)}
    if [[ -z $python ]]; then
      micromamba create --yes --quiet --prefix "$PWD/.tools/harbor-python" --override-channels -c conda-forge python=3.12
      python=$PWD/.tools/harbor-python/bin/python
    fi
    .venv/bin/uv venv --quiet --python "$python" .tools/harbor
  fi
  .venv/bin/uv pip install --quiet --python .tools/harbor/bin/python "harbor==$version" --editable .
  touch "$stamp"
fi
mkdir -p .tools/bin
ln -sf ../harbor/bin/harbor .tools/bin/harbor
