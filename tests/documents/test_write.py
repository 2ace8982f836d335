import tomllib

from hypothesis import given
from hypothesis import strategies as st

from bonsai_eval.documents.write import to_toml
from bonsai_eval.report.plain import inert

AWKWARD = st.sampled_from(
    ['"', "'", '"""', "'''", "\\", "\n", "\r\n", " ", "\t", "::", "##[", "\x1b", "\u2028", "é"]
)


@given(st.lists(AWKWARD | st.text(max_size=2)).map("".join))
def test_text_survives_a_checkout_an_editor_and_a_terminal(text):
    written = to_toml({"table": [{"text": text, "unset": None}]})
    saved = "\r\n".join(line.rstrip(" \t") for line in written.split("\n"))
    assert tomllib.loads(saved) == {"table": [{"text": text}]}
    assert inert(written) == written
