/** Splits JSON text into strings, punctuation and other values. An unfinished string runs to the end. */
export function* jsonTokens(text: string): Generator<string> {
  const other = /\s+|[{}[\],:]|[^\s{}[\],:"]+/y;
  for (let start = 0, end = 0; start < text.length; start = end) {
    if (text[start] === '"') {
      // By hand, because a regular expression overflows the stack on a string of megabytes.
      end = start + 1;
      while (end < text.length && text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
      end++;
    } else {
      other.lastIndex = start;
      other.test(text);
      end = other.lastIndex;
    }
    yield text.slice(start, end);
  }
}

/** Deeper levels are not indented further, which keeps the result's size linear. */
const deepestIndent = 32;

/**
 * Indents JSON as text, so that big integers, key order and repeated keys stay as they are stored.
 * Returns undefined for text that is not JSON.
 */
export function indentJson(text: string): string | undefined {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  let result = "";
  let depth = 0;
  let justOpened = false;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, deepestIndent))}`;
  for (const token of jsonTokens(text)) {
    if (token.trim() === "") continue;
    const closes = token === "}" || token === "]";
    if (closes) depth--;
    if (closes !== justOpened) result += newLine();
    result += token === "," ? `,${newLine()}` : token === ":" ? ": " : token;
    justOpened = token === "{" || token === "[";
    if (justOpened) depth++;
  }
  return result;
}
