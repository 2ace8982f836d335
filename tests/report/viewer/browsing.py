"""Opening the viewer, served or as one file."""

from contextlib import contextmanager

from bonsai_eval.report.viewer.page import page as page_of
from bonsai_eval.report.viewer.views import Views
from bonsai_eval.store.locate import list_runs


@contextmanager
def serving(project, *arguments):
    env = {"XDG_STATE_HOME": str(project.root / "state")}
    process = project.start("eval", "view", "--no-browser", *arguments, env=env)
    try:
        yield process.stdout.readline().split()[1]
    finally:
        process.terminate()
        project.finish(process)


@contextmanager
def viewing(project, how):
    """The address of the latest run, as a "file" or "served"."""
    if how == "served":
        with serving(project) as address:
            yield address
    else:
        assert project.bonsai("eval", "view", "--html", "run.html").code == 0
        yield (project.root / "run.html").as_uri()


@contextmanager
def opened(browser, url):
    """The page must raise no error, and ask for nothing from anywhere else."""
    trouble, home = [], url.partition("#")[0]
    (page,) = browser.contexts[0].pages
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url.startswith(home) or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto(url)
        yield page
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        page.goto("about:blank")
    assert trouble == []


def latest(browser, project):
    """The file that `view --html` writes, made without starting the command."""
    views = Views(list_runs(project.root / "target/eval")[-1], whole=True)
    return opened(browser, project.write("run.html", page_of(views, served=False)).as_uri())
