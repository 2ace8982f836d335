# Checks the workflow that `bonsai eval init` writes.
if [[ ! -x .tools/actionlint/bin/actionlint ]]; then
  micromamba create --yes --quiet --prefix "$PWD/.tools/actionlint" --override-channels -c conda-forge actionlint=1.7.12
fi
mkdir -p .tools/bin
ln -sf ../actionlint/bin/actionlint .tools/bin/actionlint

# GitHub's client, with which that workflow comments. The tests point it at a server on loopback.
if [[ ! -x .tools/gh/bin/gh ]]; then
  micromamba create --yes --quiet --prefix "$PWD/.tools/gh" --override-channels -c conda-forge gh=2.102.0
fi
ln -sf ../gh/bin/gh .tools/bin/gh
