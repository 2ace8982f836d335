from bonsai_eval.core.events import Inspected
from bonsai_eval.core.metrics import measure

LONG = "".join(f"line {number}\n" for number in range(1, 2501))


def test_pages_are_numbered_capped_and_say_how_to_go_on(open_desk):
    desk = open_desk({"long": LONG})
    page = desk("read", path="long", limit=5000).text.split("\n")
    assert (page[0], page[-1]) == ("1\tline 1", "[lines 1-1000 of 2500; continue with offset=1001]")
    assert desk("read", path="long", offset=2500).text == "2500\tline 2500\n[lines 2500-2500 of 2500]"
    assert desk("read", path="long", start_line=7, end_line=8).text.startswith("7\tline 7\n8\tline 8\n[")
    assert "2,500 lines" in desk("read", path="long", offset=2501).text


def test_files_as_people_save_them(open_desk):
    files = {"dos": "\ufeffé\r\nb\x0cc\r\n", "empty": "", "image": b"\x89PNG\0\0", "latin": b"caf\xe9"}
    desk = open_desk(files)
    assert [desk("read", path=name).text for name in files] == [
        "1\té\n2\tb\x0cc",
        "[empty file]",
        "[binary file, 6 bytes]",
        "1\tcaf\\udce9",
    ]


def test_a_page_is_bounded_however_long_its_lines(open_desk):
    text = open_desk({"wide": ("x" * 50_000 + "\n") * 40})("read", path="wide").text
    assert len(text) < 101_000 and "30000 more characters" in text and "offset=5" in text


def test_a_missing_file_suggests_its_neighbour(open_desk):
    desk = open_desk({"src/parser.py": ""})
    assert "Did you mean src/parser.py?" in desk("read", path="src/parsr.py").text
    assert desk.status == "failed" and desk.of(Inspected)[0].outcome == "failed"


def test_a_folder_is_listed_to_a_depth(open_desk):
    desk = open_desk({"a": "", "d/e/f": "", ".gitignore": "out\n", "out/big": ""})
    assert desk("read", path=".").text.split() == [".gitignore", "a", "d/"]
    assert desk("read", path="d", depth=2).text.split() == ["d/e/", "d/e/f"]


def test_repeats_get_a_pointer_then_the_text_then_end_the_run(open_desk):
    desk = open_desk({"a": "text\n"}, links={"alias": "a"})
    outputs = desk.turn(*(("read", {"path": path}) for path in ["a", "alias", "./a", "a", "a", "a"]))
    assert [event.outcome for event in desk.of(Inspected)] == [
        "executed",
        "reused",
        "executed",
        *["rejected"] * 3,
    ]
    assert outputs[1].text.startswith("[reused previous read]") and outputs[2].text == "1\ttext"
    assert [bool(output.stop) for output in outputs] == [False] * 5 + [True]
    assert desk.status == "refused" and measure(desk.events, 0).max_reads_per_unchanged_path == 2


def test_no_pointer_to_text_that_changed_or_left_the_conversation(open_desk):
    desk = open_desk({"a": "one\n"})
    desk("read", path="a")
    desk.reads.forget_shown()
    assert desk("read", path="a").text == "1\tone"
    (desk.root / "a").write_text("two\n")
    assert desk("read", path="a").text == "1\ttwo"
    desk.reads.forget_shown()
    assert desk("write", path="a", content="three\n").ok


def test_pages_are_not_repeats_and_add_up_to_a_complete_read(open_desk):
    desk = open_desk({"long": LONG})
    for offset in (1502, 1, 501):
        desk("read", path="long", offset=offset)
        assert "only part of long" in desk("write", path="long", content="short\n").text
    assert "from line 1501" in desk("write", path="long", content="short\n").text
    desk("read", path="long", offset=1501, limit=1)
    assert measure(desk.events, 0).max_reads_per_unchanged_path == 1
    desk("read", path="long", offset=20, limit=5)
    assert measure(desk.events, 0).max_reads_per_unchanged_path == 2
    assert desk("write", path="long", content="short\n").ok


def test_one_more_line_does_not_make_a_repeat_a_page(open_desk):
    def most_reads(*limits):
        desk = open_desk({"a": "line\n" * 700})
        for limit in limits:
            desk("read", path="a", limit=limit)
        return measure(desk.events, 0).max_reads_per_unchanged_path

    assert most_reads(600, 601, 602, 603) == 4
    assert (most_reads(100, 199), most_reads(100, 200)) == (2, 1)
    assert most_reads(600, 700) == 1
