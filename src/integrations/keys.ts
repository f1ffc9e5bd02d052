/** A document's key from its segments, which may hold any text. End with "" for a prefix of whole segments. */
export const keyOf = (...segments: (string | number)[]): string =>
  segments.map((segment) => String(segment).replaceAll("%", "%25").replaceAll("/", "%2F")).join("/");

export const segmentsOf = (key: string): string[] =>
  key.split("/").map((segment) => segment.replaceAll("%2F", "/").replaceAll("%25", "%"));
