# The SWE-bench harness, in an environment of its own: its loader must read our predictions.
version=5.0.2
home=.tools/swebench
if [[ ! -e $home/.ready-$version ]]; then
  .venv/bin/uv venv --quiet --clear --python .venv/bin/python "$home"
  .venv/bin/uv pip install --quiet --python "$home/bin/python" "swebench==$version"
  touch "$home/.ready-$version"
fi
mkdir -p .tools/bin
printf '#!/bin/sh\nexec "%s" "$@"\n' "$PWD/$home/bin/python" >.tools/bin/swebench-python
chmod +x .tools/bin/swebench-python
