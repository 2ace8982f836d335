#!/usr/bin/env bash
# Runs a command, such as the container tests, beside a Docker daemon of its own. Needs root, on Debian.
# Docker is unpacked into .tools, not installed. Both run in their own mount, network and process
# namespaces, so they reach no other daemon and no network, and nothing outlives the command.
set -euo pipefail
tools=$(realpath -m "$(dirname "$0")/../.tools/docker")

if [[ $$ != 1 ]]; then
  [[ $EUID == 0 ]] || { echo "The private Docker daemon needs root." >&2; exit 1; }
  if [[ ! -d $tools/usr ]]; then
    mkdir -p "$tools/packages"
    (cd "$tools/packages" && apt-get download -qq -o APT::Sandbox::User=root docker.io containerd runc)
    for package in "$tools"/packages/*.deb; do dpkg-deb --extract "$package" "$tools/packages"; done
    mv "$tools/packages/usr" "$tools"
    rm -r "$tools/packages"
  fi
  DOCKER_STATE=$(mktemp -d "$tools/state-XXXXXX")
  export DOCKER_STATE
  clean_up() {
    rm -rf "$DOCKER_STATE"
    find /sys/fs/cgroup -depth -type d -path "*/bonsai-${DOCKER_STATE##*/}*" -delete
  }
  trap clean_up EXIT
  unshare --mount --net --pid --fork --kill-child --mount-proc bash "$0" "$@"
  exit
fi

mount -t tmpfs tmpfs /run
ip link set lo up
# bonsai prefers Podman, so hide it.
for podman in $(type -ap podman); do mount --bind /dev/null "$podman"; done
unset "${!DOCKER_TLS@}" DOCKER_CONTEXT
export PATH=$tools/usr/bin:$tools/usr/sbin:$PATH DOCKER_CONFIG=$DOCKER_STATE/client
export DOCKER_HOST=unix:///run/bonsai-docker.sock
export BONSAI_TEST_DOCKER_HOST=$DOCKER_HOST

# These keep the two daemons from writing to /opt and /etc.
echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >/run/containerd.toml
echo '{"deprecated-key-path": "/run/key.json"}' >/run/daemon.json
containerd --config /run/containerd.toml --root "$DOCKER_STATE/containerd" >/run/daemons.log 2>&1 &
dockerd --config-file /run/daemon.json --host "$DOCKER_HOST" --containerd /run/containerd/containerd.sock \
  --data-root "$DOCKER_STATE/data" --exec-root /run/docker --cgroup-parent "/bonsai-${DOCKER_STATE##*/}" \
  --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none >>/run/daemons.log 2>&1 &
until docker info >/dev/null 2>&1; do
  kill -0 $! 2>/dev/null && ((SECONDS < 120)) || { cat /run/daemons.log >&2; exit 1; }
  sleep 0.2
done
"$@"
exit # Keeps this shell as process 1, which reaps orphans.
