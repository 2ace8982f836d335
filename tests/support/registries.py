"""Stand-ins for package registries, from which the real tools fill a cache like a user's."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def sh(command, folder, env=None):
    done = subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def tarball(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@contextmanager
def served(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def publish_module(proxy, name, version, files):
    files = {"go.mod": f"module {name}\n\ngo 1.21\n", **files}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(f"{name}@{version}/{path}", text)
    stem = "".join(f"!{c.lower()}" if c.isupper() else c for c in f"{name}/@v/{version}")
    info = json.dumps({"Version": version})
    write_all(proxy, {f"{stem}.zip": packed.getvalue(), f"{stem}.mod": files["go.mod"], f"{stem}.info": info})


def publish_crate(registry, name, version, source, needs=()):
    """`name` has four letters or more. Any version of each of `needs` will do."""
    manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n[dependencies]\n'
    manifest += "".join(f'{each} = "*"\n' for each in needs)
    crate = tarball(f"{name}-{version}", {"Cargo.toml": manifest, "src/lib.rs": source})
    usual = {"req": "*", "features": [], "optional": False, "default_features": True, "kind": "normal"}
    entry = {"name": name, "vers": version, "deps": [{"name": each, **usual} for each in needs]}
    entry |= {"cksum": hashlib.sha256(crate).hexdigest(), "features": {}, "yanked": False}
    index = registry / name[:2] / name[2:4] / name
    earlier = index.read_text() if index.exists() else ""
    write_all(registry, {f"dl/{name}/{version}/download": crate, index: f"{earlier}{json.dumps(entry)}\n"})
