import pytest

from bonsai_eval.graders.testing.rust import inline_tests, with_tests_of

TESTS = '#[cfg(test)] mod tests { #[test] fn a() { assert!(f(), "old"); } }'
MINE = TESTS.replace("old", "new")


@pytest.mark.parametrize(
    "code",
    [
        "fn f() -> char { '{' }",
        "fn f<'a>(x: &'a str) -> &'a str { \"}\\\"{{\" }",
        'const S: &str = r#"a "} #[test] fn b() {"#;',
        "/* { /* nested } */ #[test] fn b() { */ fn f() {} // }\n",
        "#![allow(unused)]\n//! {\nconst A: [u8; 2] = [1; 2];",
        "struct S; impl S { #[cfg(test)] fn helper() {} }",
        "#[cfg(not(test))] mod real { fn f() {} }",
        "use a::{b, c}; macro_rules! m { () => { mod x {} }; }",
    ],
)
def test_only_the_tests_are_put_back(code):
    for new in (f"{code} {MINE}", f"{code} {MINE} fn later() {{}}", code):
        merged = with_tests_of(f"fn gone() {{}} {TESTS}", new)
        assert inline_tests(merged) == [TESTS]
        assert merged.replace(TESTS, "").split() == new.replace(MINE, "").split()


@pytest.mark.parametrize(
    ("old", "new", "merged"),
    [
        (
            f"mod a {{ fn f() {{}} {TESTS} }}",
            "mod a { fn g() {} } fn h() {}",
            f"mod a {{ fn g() {{}} {TESTS} }} fn h() {{}}",
        ),
        ("#[cfg(test)] mod checks;", "fn f() {}", "fn f() {} #[cfg(test)] mod checks;"),
        (TESTS, MINE.replace("cfg(test)", "cfg(any())"), TESTS),
        (
            "#[tokio::test] async fn a() { x() }",
            "#[ignore] #[tokio::test] async fn a() {}",
            "#[tokio::test] async fn a() { x() }",
        ),
    ],
)
def test_tests_go_back_where_they_were(old, new, merged):
    assert with_tests_of(old, new).split() == merged.split()


def test_tests_that_moved_to_another_file_stay_there():
    assert with_tests_of(TESTS, "mod part;", {TESTS}) == "mod part;"
    assert with_tests_of("", TESTS, {TESTS}) == TESTS


def test_putting_tests_back_keeps_the_layout():
    old = f"fn f() {{}}\n\n{TESTS}\n\n// The end\nfn g() {{}}\n"
    assert with_tests_of(old, old.replace(TESTS, MINE)) == old
