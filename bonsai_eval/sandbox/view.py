"""Which of the host's paths a sandbox sees. For any path, the deepest rule above it decides."""

import os
import pwd
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bonsai_eval.sandbox.layout import Mount

_KEYS_IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config", ".netrc", ".git-credentials"),
    *(".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".local/share/keyrings", ".cache/huggingface/token"),
)
# Variables that name a cloud's credentials, wherever they are.
_KEY_PLACES = (
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"),
)
_MAX_LINKS = 40


def real(path: str | Path) -> Path:
    return Path(real_name(path))


def real_name(path: str | Path) -> str:
    """`os.path.realpath`, done by Linux where possible: choosing a sandbox resolves hundreds of paths."""
    if sys.platform == "linux":
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            try:
                return os.readlink(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
    return os.path.realpath(path)


def homes() -> set[Path]:
    found = {real(os.path.expanduser("~"))}
    with suppress(KeyError):
        found.add(real(pwd.getpwuid(os.getuid()).pw_dir))
    return found - {Path("/")}


def private_paths() -> list[Path]:
    named = [real(os.path.expanduser(path)) for name in _KEY_PLACES if (path := os.environ.get(name))]
    in_home = [home / name for home in homes() for name in (".", *_KEYS_IN_HOME)]
    return [*in_home, *(path for path in named if os.path.isfile(path) or os.path.isdir(path))]


def links_to(path: Path) -> dict[Path, str]:
    """Every symlink that is followed on the way to `path`, with its text."""
    links: dict[Path, str] = {}
    here, parts = Path("/"), list(reversed(path.absolute().parts))
    for _ in range(_MAX_LINKS):
        while parts and not os.path.islink(here / parts[-1]):
            here = Path(os.path.normpath(here / parts.pop()))
        if not parts:
            break
        link = here / parts.pop()
        links[link] = os.readlink(link)
        parts += reversed(Path(links[link]).parts)
    return links


@dataclass(frozen=True)
class View:
    rules: dict[Path, bool]  # Real paths: True is shown read-only, False is hidden.
    links: dict[Path, str]  # The symlinks that lead to what is shown.

    @classmethod
    def of(cls, shown: Iterable[Path], hidden: Iterable[Path]) -> "View":
        present = [path for path in dict.fromkeys(shown) if os.path.exists(path)]
        indirect = (path for path in present if real_name(path) != str(path))
        links = {link: text for path in indirect for link, text in links_to(path).items()}
        return cls({real(path): True for path in present}, links).hiding(hidden)

    def __or__(self, other: "View") -> "View":
        return View(self.rules | other.rules, self.links | other.links)

    def hidden_in(self, mount: Mount) -> list[tuple[Path, str]]:
        """What must be masked in a mount: each path on the host, and inside."""
        host = real(mount.host)
        below = {path: False for path, shown in self.rules.items() if not shown and host in path.parents}
        inside = Path(mount.inside or mount.host.absolute())
        masks = View({host: True} | below, {}).steps()[1:] if below else []
        return [(path, str(inside / path.relative_to(host))) for path, _ in masks]

    def hiding(self, paths: Iterable[Path]) -> "View":
        return View(self.rules | {real(path): False for path in paths}, self.links)

    def shows(self, path: Path) -> bool:
        name, rules = str(path), self._rules_by_name
        while name not in rules and name != "/":
            name = name.rpartition("/")[0] or "/"
        return rules.get(name, False)

    @cached_property
    def _rules_by_name(self) -> dict[str, bool]:
        """Each start of a sandbox asks about many paths, and a `Path` is slow to take apart."""
        return {str(path): shown for path, shown in self.rules.items()}

    def reaches(self, path: Path) -> bool:
        """Whether what the path names is shown, and so is every symlink on the way to it."""
        return self.shows(real(path)) and all(
            link in self.links or self.shows(link) for link in links_to(path)
        )

    def steps(self) -> list[tuple[Path, bool]]:
        """The rules that differ from the rule above them, outermost first."""
        steps = []
        above: list[tuple[str, bool]] = []
        for path, shown in sorted(self.rules.items(), key=lambda rule: rule[0].parts):
            folder = os.path.join(path, "")
            while above and not folder.startswith(above[-1][0]):
                above.pop()
            if shown != (above[-1][1] if above else False) and os.path.exists(path):
                steps.append((path, shown))
            above.append((folder, shown))
        return steps
