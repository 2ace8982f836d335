# Sandboxes, and the programs that tests check us against.
packages=(bubblewrap busybox-static chromium git make openssl podman procps python3-venv runc sqlite3 uidmap)
missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
done
if ((${#missing[@]})); then
  as_root=$([[ $EUID == 0 ]] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
fi

# Root's tests of what an ordinary user sees run as this user.
if [[ $EUID == 0 ]] && ! id bonsai-test >/dev/null 2>&1; then
  useradd --create-home bonsai-test
fi
