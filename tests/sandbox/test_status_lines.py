from hypothesis import given
from hypothesis import strategies as st

from bonsai_eval.sandbox.container import StatusLineFilter

TOKEN = b"\x01abcdef"


@given(st.lists(st.sampled_from([b"x", b"\n", b"\x01", b"\x01abc"])).map(b"".join), st.integers(1, 30))
def test_output_is_whole_by_the_last_word_however_it_is_split(printed, size):
    output, words = [], []
    stream = TOKEN + b"-\n" + printed + TOKEN + b"137\n"
    feed = StatusLineFilter(TOKEN, output.append, words.append)
    for start in range(0, len(stream), size):
        feed(stream[start : start + size])
    assert (b"".join(output), words) == (printed, [b"-", b"137"])
