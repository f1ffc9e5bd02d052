/**
 * Highlights a text wherever it stands inside an element, without changing the element, and returns the first
 * place. It replaces the highlight before it.
 */
export function markText(element: Element | null | undefined, text: string): Range | undefined {
  const ranges: Range[] = [];
  const walker = element && text ? document.createTreeWalker(element, NodeFilter.SHOW_TEXT) : undefined;
  for (let node = walker?.nextNode(); node; node = walker?.nextNode()) {
    const content = node.textContent ?? "";
    for (let at = content.indexOf(text); at >= 0; at = content.indexOf(text, at + text.length)) {
      const range = new Range();
      range.setStart(node, at);
      range.setEnd(node, at + text.length);
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges.slice(0, 1000)));
  return ranges[0];
}
