"""`bonsai eval view`."""

import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from bonsai_eval.cli.history import FromOption
from bonsai_eval.cli.options import DEFAULT_OUT, OutOption, RunArgument, run_option
from bonsai_eval.cli.output import say, say_on_stderr
from bonsai_eval.cli.stale import named_run


def view(
    run: RunArgument = "latest",
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one file instead of serving; - is stdout.")
    ] = None,
    against: Annotated[
        str | None, run_option("Compare with this.  [default: the last comparable whole run]")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port; 0 takes any free one.  [default: a fixed one for each --out]",
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    url: FromOption = None,
    out: OutOption = DEFAULT_OUT,
) -> None:
    """Open a run or experiment in the browser, or write it as HTML.

    \b
    Examples:
      bonsai eval view
      bonsai eval view latest --html report.html
    """
    import webbrowser

    from bonsai_eval.documents.write import write_atomically
    from bonsai_eval.report.history import opened
    from bonsai_eval.report.viewer.page import page
    from bonsai_eval.report.viewer.server import ViewServer
    from bonsai_eval.report.viewer.views import NO_RUN, Views
    from bonsai_eval.store.locate import list_runs

    if url is not None:
        with opened(out, url):  # So that a wrong URL is an error here, and not in the page.
            pass
    trend_only = url and run == "latest" and not list_runs(out)
    folder = (
        out.resolve() / NO_RUN if trend_only else named_run(run, out, any_variant=against is None).resolve()
    )
    views = Views(
        folder, named_run(against, out).resolve() if against else None, whole=run == "latest", url=url
    )
    if views.damage:
        if html or run != "latest":
            raise views.damage
        say_on_stderr(f"warning: the latest run cannot be read, so the page opens on History: {views.damage}")
    if str(html) == "-":
        sys.stdout.buffer.write(page(views, served=False).encode())
        return
    if html:
        write_atomically(html, [page(views, served=False)])
        say(f"Wrote {html}")
        return
    with ViewServer(views, port) as server, suppress(KeyboardInterrupt):
        say(f"Serving {server.url} until Ctrl-C")
        if browser:
            # In a thread, because opening a terminal browser blocks, and the server has yet to start.
            Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
