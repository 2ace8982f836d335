import re

HOSTILE = (
    '::error::first\n<script>alert(1)</script> @admin [link](https://example.com) | ]]> "&\n'
    "````\n# forged\n  ::stop-commands::x\r::add-mask::y ##[error]z ##vso[task.complete]\n"
    "\x1b[2J\x1b]0;title\x07 \x9b \0 \uffff \u202e \udcff"
)


def assert_inert(text):
    assert not re.search("[\0\x07\r\x1b\x9b\uffff\u202e\udcff]", text)
    assert not re.search(r"^\s*::|##(vso)?\[", text, re.MULTILINE)
