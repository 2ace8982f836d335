// The reader's place in a view, which outlasts drawing it again: scroll, focus and what was unfolded.

const LANDMARKS = "a, button, input, select, summary, h2, [tabindex]";

// Each landmark under a name that it will have in the next drawing too, although counts in it may change.
function landmarks() {
  const [named, seen] = [new Map(), new Map()];
  for (const element of main.querySelectorAll(LANDMARKS)) {
    const text = element.ariaLabel ?? element.textContent;
    const row = element.closest("[data-key]")?.dataset.key;
    const kind = `${row} ${element.matches("button, summary, h2") ? text.replace(/[\d,.]/g, "") : text}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    named.set(`${kind} ${seen.get(kind)}`, element);
  }
  return named;
}

const topOf = (element) => element.getBoundingClientRect().top;
const inSight = (element) => element.checkVisibility() && topOf(element) >= 0 && topOf(element) < innerHeight;

function placeOfReader(focused = document.activeElement) {
  const all = [...landmarks()];
  const focus = all.find(([, element]) => element === focused);
  const anchor = scrollY > 0 && (focus && inSight(focused) ? focus : all.find(([, each]) => inSight(each)));
  return {
    layout,
    scroll: scrollY,
    anchor: anchor && [anchor[0], topOf(anchor[1])],
    focus: focus?.[0],
    caret: focused.matches("input") && [focused.selectionStart, focused.selectionEnd],
    folds: all.filter(([, each]) => each.matches("summary")).map(([name, each]) => [name, each.parentNode.open]),
  };
}

function returnTo({ scroll, anchor, focus, caret, folds }) {
  const named = landmarks();
  for (const [name, open] of folds) named.get(name)?.parentNode.toggleAttribute("open", open);
  named.get(focus)?.focus({ preventScroll: true });
  if (caret) named.get(focus)?.setSelectionRange(...caret);
  const held = anchor && named.get(anchor[0]);
  scrollTo(0, held ? scrollY + topOf(held) - anchor[1] : scroll);
}
