# Go, Rust and a Node that runs TypeScript, from conda-forge, where the machine has none.
missing=()
command -v go >/dev/null || missing+=(go-nocgo=1.26.3)
{ cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 || missing+=(rust)
[[ $(node -p 'Boolean(process.features.typescript)' 2>/dev/null) == true ]] || missing+=(nodejs=24.16.0)
if ((${#missing[@]})); then
  verb=$([[ -d .tools/env ]] && echo install || echo create)
  micromamba "$verb" --yes --quiet --prefix "$PWD/.tools/env" --override-channels -c conda-forge "${missing[@]}"
fi
