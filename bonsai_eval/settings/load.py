"""Finding the saved settings: the project's, then the user's."""

import os
from pathlib import Path

from platformdirs import user_config_path

from bonsai_eval.agents.outside.spec import AgentSpec
from bonsai_eval.core.immutable import immutable
from bonsai_eval.documents.load import load_toml
from bonsai_eval.settings.model import ModelFacts, SettingsFile, Tier


@immutable
class Settings:
    files: tuple[SettingsFile, ...] = ()  # The one that wins comes first.
    folders: tuple[Path, ...] = ()  # Where each lies.

    @property
    def agents(self) -> dict[str, tuple[AgentSpec, Path]]:
        """Each table, with the folder that its paths start from."""
        files = reversed(list(zip(self.files, self.folders, strict=True)))
        return {name: (spec, folder) for file, folder in files for name, spec in file.agents.items()}

    @property
    def tiers(self) -> dict[str, Tier]:
        return {name: tier for file in reversed(self.files) for name, tier in file.tiers.items()}

    def facts_about(self, model: str) -> list[ModelFacts]:
        return [file.models[model] for file in self.files if model in file.models]


def project_file(cwd: Path) -> Path | None:
    candidates = (folder / "bonsai.toml" for folder in (cwd.absolute(), *cwd.absolute().parents))
    return next(filter(os.path.lexists, candidates), None)


def personal_file() -> Path:
    home = os.environ.get("BONSAI_HOME")
    return (Path(home).expanduser() if home else user_config_path("bonsai")) / "config.toml"


def load_settings(cwd: Path | None) -> Settings:
    """With no folder, the user's alone."""
    paths = [path for path in (cwd and project_file(cwd), personal_file()) if path and os.path.lexists(path)]
    return Settings(
        tuple(load_toml(path, SettingsFile) for path in paths), tuple(path.parent for path in paths)
    )
