"""Opening the viewer, served or as one file."""

from contextlib import closing, contextmanager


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
def opened(browser, url):
    """The page must raise no error, and ask for nothing from anywhere else."""
    trouble, home = [], url.partition("#")[0]
    with closing(browser.new_page()) as page:
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(home) or trouble.append(request.url))
        page.goto(url)
        yield page
    assert trouble == []


def latest(browser, project):
    project.bonsai("eval", "view", "--html", "run.html")
    return opened(browser, (project.root / "run.html").as_uri())
