export const views = ["transcript", "tree", "usage", "state", "context"] as const;
type View = (typeof views)[number];

/** A place in a conversation. */
export interface Place {
  id: string;
  view: View;
  /** The message to show. */
  message: string;
}

export type Route = { page: "list"; filters: URLSearchParams } | { page: "conversation"; place: Place };

export function parseRoute(hash: string): Route {
  const [, path = "", search = ""] = /^#?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  const query = new URLSearchParams(search);
  const id = /^\/c\/(.+)$/s.exec(path)?.[1];
  if (!id) return { page: "list", filters: query };
  const view = views.find((name) => name === query.get("view")) ?? "transcript";
  return { page: "conversation", place: { id: decode(id), view, message: query.get("m") ?? "" } };
}

export function conversationLink({ id, view, message = "" }: Pick<Place, "id"> & Partial<Place>): string {
  return link(`/c/${encodeURIComponent(id)}`, { view: view === "transcript" ? "" : view, m: message });
}

export function listLink(filters: Record<string, string> = {}): string {
  return link("/", filters);
}

function link(path: string, fields: Record<string, string | undefined>): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) if (value) query.set(name, value);
  return query.size > 0 ? `#${path}?${query}` : `#${path}`;
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    // Typed by hand, with a bare percent sign.
    return text;
  }
}
