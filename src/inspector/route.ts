export const views = ["transcript", "tree", "usage", "state", "context", "documents"] as const;
type View = (typeof views)[number];

/** A place in a conversation. */
export interface Place {
  id: string;
  view: View;
  /** The message to show. */
  message: string;
  /** Text to highlight in it. */
  mark: string;
}

/** The pages that span conversations, with their paths. */
const listings = { list: "/", search: "/search", spend: "/spend" };
export type Listing = keyof typeof listings;
export type Filters = Record<string, string | undefined>;

export type Route = { page: Listing; filters: Filters } | { page: "conversation"; place: Place };

export function parseRoute(hash: string): Route {
  const [, path = "", search = ""] = /^#?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  const query: Filters = Object.fromEntries(new URLSearchParams(search));
  const id = /^\/c\/(.+)$/s.exec(path)?.[1];
  if (!id) {
    const page = (Object.keys(listings) as Listing[]).find((name) => listings[name] === path);
    return { page: page ?? "list", filters: query };
  }
  const view = views.find((name) => name === query.view) ?? "transcript";
  return {
    page: "conversation",
    place: { id: decode(id), view, message: query.m ?? "", mark: query.mark ?? "" },
  };
}

export function conversationLink({ id, view, message, mark }: Pick<Place, "id"> & Partial<Place>): string {
  return link(`/c/${encodeURIComponent(id)}`, { view: view === "transcript" ? "" : view, m: message, mark });
}

export const listingLink = (page: Listing, filters: Filters = {}): string => link(listings[page], filters);
export const listLink = (filters?: Filters): string => listingLink("list", filters);
export const searchLink = (filters?: Filters): string => listingLink("search", filters);
export const spendLink = (filters?: Filters): string => listingLink("spend", filters);

function link(path: string, fields: Filters): string {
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
