# The agent programs that the presets and the ACP client are tested against.
mkdir -p .tools/bin

from_npm() { # name, command, package@version
  local home=$PWD/.tools/$1
  [[ $(cat "$home/pinned" 2>/dev/null) == "$3" ]] && return
  npm install --silent --no-audit --no-fund --no-package-lock --prefix "$home" "$3"
  ln -sf "$home/node_modules/.bin/$2" .tools/bin/
  echo "$3" >"$home/pinned"
}

from_pypi() { # name, requirements...
  local home=$PWD/.tools/$1
  shift
  [[ $(cat "$home/pinned" 2>/dev/null) == "$*" ]] && return
  .venv/bin/uv venv --quiet --clear --python "$(.ci/find-python 3.12)" "$home"
  # A sandbox sees the environment read-only, so bytecode that is not written now never is.
  .venv/bin/uv pip install --quiet --compile-bytecode --python "$home/bin/python" "$@"
  echo "$*" >"$home/pinned"
}

from_npm claude-code claude @anthropic-ai/claude-code@2.1.358
from_npm codex codex @openai/codex@0.177.3
from_npm opencode opencode opencode-ai@1.19.5
from_npm gemini-cli gemini @google/gemini-cli@0.72.0
from_npm claude-acp claude-agent-acp @agentclientprotocol/claude-agent-acp@0.117.1
from_pypi aider aider-chat==0.86.2
ln -sf "$PWD/.tools/aider/bin/aider" .tools/bin/
from_pypi mini-swe-agent mini-swe-agent==2.4.6
ln -sf "$PWD/.tools/mini-swe-agent/bin/mini" .tools/bin/
from_pypi openhands openhands-sdk==1.58.2 openhands-tools==1.58.2

# OpenCode loads a skill with ripgrep.
if [[ ! -x .tools/ripgrep/bin/rg ]]; then
  micromamba create --yes --quiet --prefix "$PWD/.tools/ripgrep" --override-channels -c conda-forge ripgrep
fi
