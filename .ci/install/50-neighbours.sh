# Inspect AI, promptfoo and Inspect Scout, each in an environment of its own.
mkdir -p .tools/bin .tools/promptfoo
.venv/bin/uv --quiet venv --allow-existing --python .venv/bin/python .tools/inspect
.venv/bin/uv --quiet pip install --python .tools/inspect inspect-ai==0.3.298 --editable .
ln -sf ../inspect/bin/inspect .tools/bin/inspect

if [[ ! -x .tools/promptfoo/node_modules/.bin/promptfoo ]]; then
  npm install --prefix .tools/promptfoo --silent --no-audit --no-fund --no-package-lock promptfoo@0.126.0
fi
ln -sf ../promptfoo/node_modules/.bin/promptfoo .tools/bin/promptfoo

# Inspect Scout reads ATIF with Harbor's models, which need Python 3.12.
if [[ ! -x .tools/scout/bin/scout ]]; then
  .venv/bin/uv --quiet venv --allow-existing --python "$(.ci/find-python 3.12)" .tools/scout
  .venv/bin/uv --quiet pip install --python .tools/scout inspect-scout==0.7.1 harbor==0.25.0
fi
ln -sf ../scout/bin/scout .tools/bin/scout
