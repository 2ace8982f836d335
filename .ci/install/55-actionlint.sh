# Checks the workflow that `bonsai eval init` writes.
if [[ ! -x .tools/actionlint/bin/actionlint ]]; then
  micromamba create --yes --quiet --prefix "$PWD/.tools/actionlint" --override-channels -c conda-forge actionlint=1.7.12
fi
mkdir -p .tools/bin
ln -sf ../actionlint/bin/actionlint .tools/bin/actionlint
