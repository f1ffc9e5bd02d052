// A label as one text, for a flag or a filter: `key=value`. A key that holds `=` or `"` is a JSON string.

export const labelText = (key: string, value: string): string =>
  `${/[="]/.test(key) ? JSON.stringify(key) : key}=${value}`;

/** The value is undefined if the text has no `=` after its key. */
export function parseLabel(text: string): [key: string, value: string | undefined] {
  const [, quoted, plain = "", value] = /^(?:("(?:[^"\\]|\\["\\])*")|([^=]*))(?:=(.*))?$/s.exec(text) ?? [];
  return [quoted ? quoted.slice(1, -1).replace(/\\(.)/g, "$1") : plain, value];
}
