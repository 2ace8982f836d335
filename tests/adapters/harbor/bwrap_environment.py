"""A Harbor environment on our bubblewrap sandbox. Harbor's own interpreter imports this."""

import asyncio
import io
import shlex
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Limits
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.sandbox.layout import Layout

FOLDERS = ("/tests", "/solution", "/logs/agent", "/logs/verifier", "/logs/artifacts")


class BwrapEnvironment(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    @property
    def capabilities(self):
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.temp, self.threads = tempfile.TemporaryDirectory(), ThreadPoolExecutor(8)
        worktree = Path(self.temp.name, "app")
        worktree.mkdir()
        isolation = replace(Bubblewrap.find((), (), Limits()), layout=Layout("/app", folders=FOLDERS))
        self.box = isolation.open(worktree, Path(self.temp.name), "deny")

    async def stop(self, delete):
        self.box.close()
        self.temp.cleanup()

    async def run(self, line, timeout=None, **options):
        command = Command(["bash", "-c", line], timeout, max_output=2**26, split_stderr=True, **options)
        return await asyncio.wrap_future(self.threads.submit(self.box.run, command, CancelToken()))

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        done = await self.run(command, timeout_sec, cwd=cwd or ".", env=self._merge_env(env) or {})
        return ExecResult(stdout=done.output, stderr=done.stderr, return_code=done.exit_code)

    async def upload_file(self, source_path, target_path):
        await self.run(f"cat > {shlex.quote(target_path)}", stdin=Path(source_path).read_bytes())

    async def upload_dir(self, source_dir, target_dir):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(source_dir, ".")
        await self.run(f"tar -xf - -C {shlex.quote(target_dir)}", stdin=archive.getvalue())

    async def download_file(self, source_path, target_path):
        await self.run(f"cat {shlex.quote(source_path)}", stdout_to=Path(target_path))

    async def download_dir(self, source_dir, target_dir):
        with tempfile.NamedTemporaryFile() as archive:
            await self.run(f"tar -cf - -C {shlex.quote(source_dir)} .", stdout_to=Path(archive.name))
            with tarfile.open(archive.name) as tar:
                tar.extractall(target_dir, filter="data")
