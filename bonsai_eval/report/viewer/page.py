"""The page itself: one file that loads nothing, and runs no script but its own."""

import base64
import hashlib
import json
from importlib.resources import files

from bonsai_eval.report.viewer.built_in import built_in
from bonsai_eval.report.viewer.views import Views

# They are joined into one module, so each may use what any other declares.
_SCRIPTS = ("dom", "data", "charts", "transcript", "grid", "run", "trial", "compare", "history", "app")


def page(views: Views, *, served: bool) -> str:
    """Outside text reaches the page only as JSON, and the script only ever makes text of it."""
    data = {
        "run": views.run.name,
        "against": views.against and views.against.name,
        "packs": None if served else built_in(views),
    }
    style = _asset("base.css") + _asset("views.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    allowed = f"connect-src 'self'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    return _asset("page.html").format(
        policy=f"default-src 'none'; {allowed}",
        style=style,
        data=json.dumps(data).replace("<", "\\u003c"),
        script=script,
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
