# pnpm, which the Node scaffold installs its agent with.
home=$PWD/.tools/pnpm
pinned=pnpm@10.34.10
if [[ $(cat "$home/pinned" 2>/dev/null) != "$pinned" ]]; then
  mkdir -p .tools/bin
  npm install --silent --no-audit --no-fund --no-package-lock --prefix "$home" "$pinned"
  ln -sf "$home/node_modules/.bin/pnpm" .tools/bin/
  echo "$pinned" >"$home/pinned"
fi
