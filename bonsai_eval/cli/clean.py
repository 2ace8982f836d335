"""`bonsai eval clean`."""

from typing import Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption
from bonsai_eval.cli.output import say, say_json
from bonsai_eval.core.errors import UsageError


def clean(
    out: OutOption = DEFAULT_OUT,
    keep_latest: Annotated[
        int, typer.Option(min=0, metavar="N", help="Leave the newest N runs, and the cache.")
    ] = 0,
    worktrees_only: Annotated[
        bool,
        typer.Option("--worktrees-only", help="Remove only worktrees, not reports, stores or the cache."),
    ] = False,
    toolchains: Annotated[
        bool, typer.Option("--toolchains", help="Remove only the cache, with its compiled code.")
    ] = False,
    images: Annotated[
        bool, typer.Option("--images", help="Remove only the images that were built for Harbor tasks.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove what runs made, and the cache of fixtures and `setup`.

    Example: bonsai eval clean --keep-latest 5
    """
    from bonsai_eval.core.text import count
    from bonsai_eval.run.clean import clean_runs
    from bonsai_eval.workspace.caches.store import FIXTURE_KINDS, store_folder, trim

    if images:
        from bonsai_eval.run.planning.images import remove_images

        if toolchains:
            raise UsageError("pass --images or --toolchains, not both")
        removed = remove_images()
        if as_json:
            say_json({"removed_images": removed})
        else:
            say(f"Removed {count(removed, 'image')}")
        return
    if toolchains:
        freed = sum(trim(store_folder(kind), 0) for kind in ("toolchains", *FIXTURE_KINDS))
        if as_json:
            say_json({"freed_bytes": freed})
        else:
            say(f"Freed {freed >> 20:,} MiB in {store_folder().parent}")
        return
    cleaning = clean_runs(out, keep_latest=keep_latest, worktrees_only=worktrees_only)
    for kind in () if keep_latest or worktrees_only else FIXTURE_KINDS:
        trim(store_folder(kind), 0)
    if as_json:
        say_json(cleaning)
        return
    say(f"Cleaned {count(len(cleaning.cleaned), 'run')}")
    for name in cleaning.in_use:
        say(f"Left {name}, which is still running")
