import { useMemo } from "preact/hooks";
import { isTemporary } from "../model/errors.js";
import { useRead, useRedraw, useRemembered } from "./hooks.js";

interface Pages<Page, Item> {
  /** Undefined until the first are read. */
  items?: Item[];
  lastPage?: Page;
  error?: unknown;
  /** Undefined at the end. */
  readMore?: () => void;
}

/**
 * Reads a listing's pages as they are wanted. `key` names the listing, and Back finds it as it was left. A
 * change in `refreshOn` reads it again from the start, as does coming back.
 */
export function usePages<Page extends { nextPageToken: string }, Item>(
  key: string,
  readPage: (pageToken: string, signal: AbortSignal) => Promise<Page>,
  itemsOf: (page: Page) => Item[],
  refreshOn: unknown[],
): Pages<Page, Item> {
  const redraw = useRedraw();
  const [kept] = useRemembered(key, { pages: [] as Page[], wanted: 1, revision: {} });
  const revision = useMemo(() => ({}), [key, ...refreshOn]);
  const { error } = useRead(
    async (signal) => {
      const pages = kept.revision === revision ? [...kept.pages] : [];
      // A page may be empty and yet not be the last.
      while (pages.at(-1)?.nextPageToken !== "" && pages.flatMap(itemsOf).length < kept.wanted) {
        pages.push(await readPage(pages.at(-1)?.nextPageToken ?? "", signal));
      }
      Object.assign(kept, { pages, revision });
    },
    [key],
    [revision, kept.wanted],
  );
  const items = useMemo(() => kept.pages.flatMap(itemsOf), [kept.pages]);
  const lastPage = kept.pages.at(-1);
  if (!lastPage || (error && !isTemporary(error))) return { error };
  const readMore = () => {
    kept.wanted = items.length + 1;
    redraw();
  };
  return { items, lastPage, error, readMore: lastPage.nextPageToken ? readMore : undefined };
}
