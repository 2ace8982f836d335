# Jest and Vitest, whose reports `test-pass` reads.
home=$PWD/.tools/test-runners
pinned="jest@30.5.2 vitest@5.1.2"
if [[ $(cat "$home/pinned" 2>/dev/null) != "$pinned" ]]; then
  mkdir -p .tools/bin
  # shellcheck disable=SC2086
  npm install --silent --no-audit --no-fund --no-package-lock --prefix "$home" $pinned
  ln -sf "$home/node_modules/.bin/jest" "$home/node_modules/.bin/vitest" .tools/bin/
  echo "$pinned" >"$home/pinned"
fi
