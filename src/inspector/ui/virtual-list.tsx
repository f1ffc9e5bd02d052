import { useVirtualizer, type VirtualItem } from "@tanstack/react-virtual";
import type { ComponentChildren, VNode } from "preact";
import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { remembered } from "../model/history.js";
import { useKeys } from "./keys.js";
import { markText } from "./mark.js";

interface Props<Item> {
  label: string;
  /** A list that is opened again with the same key returns to its scroll position. */
  scrollKey: string;
  items: Item[];
  /** Must not change between renders. */
  keyOf: (item: Item) => string;
  /** A first guess in pixels. Rows are measured once they are drawn. */
  rowHeight: number;
  /** Open at the end, and stay there while rows grow or arrive. */
  followEnd?: boolean;
  /** A row to bring into view and focus, once for each `name`. `mark` is text to highlight in it. */
  target?: { name: string; index: number; mark?: string };
  /** Goes to the first row, if that is not among the items yet. */
  goToStart?: () => void;
  onNearStart?: () => void;
  onNearEnd?: () => void;
  /** A row, with one element marked `data-row` that takes the focus. */
  children: (item: Item) => ComponentChildren;
}

/** A scroll position that stays right when rows are added or removed above it. */
interface ScrollPosition {
  rowKey: VirtualItem["key"];
  offsetInRow: number;
  measuredRows: VirtualItem[];
}

const savedScroll = (key: string) => remembered<{ position?: ScrollPosition }>(`scroll ${key}`, () => ({}));

const nearRows = 20;
/** How many pixels from the end still count as being there. */
const followThreshold = 40;

/** A scrolling list that draws only the rows in view, and moves the focus among them by key. */
export function VirtualList<Item>(props: Props<Item>): VNode {
  const { items, keyOf, followEnd, target } = props;
  const scroller = useRef<HTMLElement>(null);
  const found = target && target.index >= 0 ? target : undefined;
  const [restored] = useState(() => {
    const { position } = savedScroll(props.scrollKey);
    const index = position ? items.findIndex((item) => keyOf(item) === position.rowKey) : -1;
    return position && index >= 0 ? { ...position, index } : undefined;
  });
  // Stop following the end briefly after a click, so that an expanding row does not scroll out of view.
  const [clicks, setClicks] = useState(0);
  const pauseFollowing = () => {
    setClicks((count) => count + 1);
    setTimeout(() => setClicks((count) => count - 1), 500);
  };
  // While a target above the end is shown, a growing list does not follow its end until the user scrolls.
  const [leftTarget, setLeftTarget] = useState<string>();
  const holdsTarget = found !== undefined && found.index < items.length - 1 && found.name !== leftTarget;
  const leaveTarget = () => setLeftTarget(found?.name);
  // Declared first, so that it runs while the virtualizer is still attached.
  const onUnmount = useRef(() => {});
  useLayoutEffect(() => () => onUnmount.current(), []);
  const list = useVirtualizer<HTMLElement, HTMLElement>({
    count: items.length,
    getScrollElement: () => scroller.current,
    getItemKey: useCallback((index: number) => keyOf(items[index] as Item), [items]),
    estimateSize: () => props.rowHeight,
    initialOffset: ((restored ?? found)?.index ?? (followEnd ? items.length : 0)) * props.rowHeight,
    initialMeasurementsCache: restored?.measuredRows,
    overscan: 6,
    paddingEnd: 24,
    scrollPaddingStart: 8,
    scrollPaddingEnd: 8,
    anchorTo: followEnd ? "end" : "start",
    followOnAppend: followEnd,
    scrollEndThreshold: clicks > 0 || holdsTarget ? -1 : followThreshold,
    // Preact draws before the next paint anyway.
    useFlushSync: false,
  });

  const rowAt = (index: number) => scroller.current?.querySelector(`[data-index="${index}"]`);
  /** The row being scrolled to. The next j or k steps from it. */
  const pendingIndex = useRef<number | undefined>(undefined);
  const goTo = (index: number, align: "auto" | "start", onArrival?: () => void) => {
    const focus = () => {
      const row = rowAt(index);
      if (row?.contains(document.activeElement)) return;
      row?.querySelector<HTMLElement>("[data-row]")?.focus({ preventScroll: true });
    };
    focus();
    pendingIndex.current = index;
    const onSettled = (reached: boolean) => {
      if (pendingIndex.current === index) pendingIndex.current = undefined;
      if (!reached) return;
      focus();
      onArrival?.();
    };
    list.scrollToIndex(index, { align, onSettled });
  };
  const step = (by: number) => {
    const focused = document.activeElement?.closest<HTMLElement>("[data-index]")?.dataset.index;
    const from = pendingIndex.current ?? (focused ? Number(focused) : undefined);
    const inView = (by > 0 ? list.range?.startIndex : list.range?.endIndex) ?? 0;
    const index = Math.max(0, Math.min(items.length - 1, from === undefined ? inView : from + by));
    const tall = (rowAt(index)?.clientHeight ?? 0) > (scroller.current?.clientHeight ?? 0);
    goTo(index, tall ? "start" : "auto");
  };
  useKeys({
    j: () => step(1),
    k: () => step(-1),
    g: props.goToStart ?? (() => goTo(0, "start")),
    G: () => goTo(items.length - 1, "auto"),
  });

  const startOf = (index: number) => list.getOffsetForIndex(index, "start")?.[0] ?? 0;
  onUnmount.current = () => {
    const offset = list.scrollOffset ?? 0;
    const row = list.getVirtualItemForOffset(offset);
    // A list left where it opens by itself opens there again, and so shows the rows that are new.
    const isDefault = !found && (followEnd ? list.isAtEnd(followThreshold) : offset === 0);
    savedScroll(props.scrollKey).position =
      row && !isDefault
        ? { rowKey: row.key, offsetInRow: offset - startOf(row.index), measuredRows: list.takeSnapshot() }
        : undefined;
  };
  useLayoutEffect(() => {
    if (restored) list.scrollToOffset(startOf(restored.index) + restored.offsetInRow);
    else if (followEnd && !found) list.scrollToEnd();
  }, []);
  const highlight = () => markText(scroller.current?.querySelector("[aria-current]"), found?.mark ?? "");
  // Rows are drawn anew whenever they scroll back into view.
  useEffect(() => void highlight());
  /** A restored position takes precedence over the target that the list is opened with. */
  const skipsTarget = useRef(restored !== undefined);
  useLayoutEffect(() => {
    const skips = skipsTarget.current;
    skipsTarget.current = false;
    if (!found || skips) return;
    const row = () => rowAt(found.index);
    // The target may be nested deep inside a tall row.
    const reveal = () => {
      const place = (highlight() ?? row()?.querySelector("[aria-current]"))?.getBoundingClientRect();
      const view = scroller.current?.getBoundingClientRect();
      if (!place || !view || place.top < view.bottom - view.height / 4) return;
      list.scrollBy(place.top - view.top - view.height / 3);
    };
    const top = row()?.getBoundingClientRect().top ?? -1;
    const frame = scroller.current?.getBoundingClientRect();
    const inView = frame && top >= frame.top && top < frame.bottom;
    if (inView && row()?.contains(document.activeElement)) list.scrollToOffset(list.scrollOffset ?? 0);
    else goTo(found.index, "start", reveal);
  }, [found?.name]);

  const rows = list.getVirtualItems();
  useEffect(() => {
    if (!list.range) return;
    if (list.range.startIndex < nearRows) props.onNearStart?.();
    if (list.range.endIndex >= items.length - nearRows) props.onNearEnd?.();
  }, [list.range?.startIndex, list.range?.endIndex, items]);

  return (
    <section
      class="virtual-list"
      ref={scroller}
      aria-label={props.label}
      tabIndex={-1}
      data-scroller
      onClickCapture={pauseFollowing}
      onWheel={leaveTarget}
      onPointerDown={leaveTarget}
      onKeyDown={leaveTarget}
    >
      <ol class="plain-list" style={{ height: `${list.getTotalSize()}px` }}>
        {rows.map(({ key, index, start }) => (
          <li
            key={key}
            data-index={index}
            aria-posinset={index + 1}
            aria-setsize={items.length}
            ref={list.measureElement}
            style={{ top: `${start}px` }}
          >
            {props.children(items[index] as Item)}
          </li>
        ))}
      </ol>
    </section>
  );
}
