# Inspect AI and promptfoo, each in an environment of its own.
mkdir -p .tools/bin .tools/promptfoo
.venv/bin/uv --quiet venv --allow-existing --python .venv/bin/python .tools/inspect
.venv/bin/uv --quiet pip install --python .tools/inspect inspect-ai==0.3.298 --editable .
ln -sf ../inspect/bin/inspect .tools/bin/inspect

if [[ ! -x .tools/promptfoo/node_modules/.bin/promptfoo ]]; then
  npm install --prefix .tools/promptfoo --silent --no-audit --no-fund --no-package-lock promptfoo@0.126.0
fi
ln -sf ../promptfoo/node_modules/.bin/promptfoo .tools/bin/promptfoo
