# PostgreSQL, for `publish`. The tests start and stop a server of their own, so Debian must not start one.
if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
  as_root=$([[ $EUID == 0 ]] || echo sudo)
  $as_root mkdir -p /etc/postgresql-common/createcluster.d
  echo 'create_main_cluster = false' | $as_root tee /etc/postgresql-common/createcluster.d/bonsai.conf >/dev/null
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql >/dev/null
fi
