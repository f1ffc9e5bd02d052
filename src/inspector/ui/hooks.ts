import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useMemo, useReducer, useRef, useState } from "preact/hooks";
import { Changes } from "../model/changes.js";
import { isTemporary, retrying } from "../model/errors.js";
import { remembered } from "../model/history.js";
import { type Observable, throttled } from "../model/observable.js";

export function useRedraw(): () => void {
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  return redraw;
}

export function useObserved<Source extends Observable>(source: Source): Source {
  const redraw = useRedraw();
  useLayoutEffect(() => source.observe(redraw), [source]);
  return source;
}

/** Listens to an event of the window or the document, with the listener of the latest render. */
export function useListener<Received extends Event>(name: string, listener: (event: Received) => void): void {
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => {
    const forward = (event: Event) => latest.current(event as Received);
    addEventListener(name, forward);
    return () => removeEventListener(name, forward);
  }, []);
}

/** Runs a task while the tab is in view. A browser has six connections to a server for all its tabs. */
export function useWhileVisible(task: (signal: AbortSignal) => void, inputs: unknown[]): void {
  useListener("visibilitychange", useRedraw());
  const { hidden } = document;
  useLayoutEffect(() => {
    if (hidden) return;
    const controller = new AbortController();
    task(controller.signal);
    return () => controller.abort();
  }, [hidden, ...inputs]);
}

/** Watches all conversations, and counts the changes to those that matter. */
export function useChanges(matters: (conversationId: string) => boolean): Changes {
  const [changes] = useState(() => new Changes());
  const latest = useRef(matters);
  latest.current = matters;
  useWhileVisible((signal) => changes.follow(signal, (id) => latest.current(id)), []);
  return useObserved(changes);
}

/**
 * Reads a value, and retries after a temporary error. New `inputs` ask for something else, so they drop the
 * value at once. A change in `refreshOn` keeps it, and reads again once the read under way has ended.
 */
export function useRead<Value>(
  read: (signal: AbortSignal) => Promise<Value>,
  inputs: unknown[],
  refreshOn: unknown[] = [],
): { value?: Value; error?: unknown } {
  const redraw = useRedraw();
  const latestRead = useRef(read);
  latestRead.current = read;
  const reader = useMemo(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const outcome: { value?: Value; error?: unknown } = {};
    const settle = (value?: Value, error?: unknown) => {
      Object.assign(outcome, { value, error });
      redraw();
    };
    const attempt = () => latestRead.current(signal).then(settle);
    const fail = (error: unknown) => settle(isTemporary(error) ? outcome.value : undefined, error);
    return { controller, outcome, refresh: throttled(() => retrying(signal, attempt, fail), 200) };
  }, inputs);
  useEffect(() => () => reader.controller.abort(), [reader]);
  useEffect(() => void reader.refresh(), [reader, ...refreshOn]);
  return reader.outcome;
}

/** Like `useState`, but the value is still there when the user comes back to the view. */
export function useRemembered<Value>(key: string, initial: Value): [Value, (value: Value) => void] {
  const redraw = useRedraw();
  const slot = useMemo(() => remembered(key, () => ({ value: initial })), [key]);
  const set = (value: Value) => {
    slot.value = value;
    redraw();
  };
  return [slot.value, set];
}

/** The value, once `inputs` have stopped changing: a costly read should not follow every keystroke. */
export function useDebounced<Value>(value: Value, inputs: unknown[]): Value {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, inputs);
  return settled;
}

/** A setting that this browser keeps. */
export function usePreference(name: string): [string, (value: string) => void] {
  const key = `turnstore.${name}`;
  const [value, setValue] = useState(localStorage.getItem(key) ?? "");
  useLayoutEffect(() => localStorage.setItem(key, value), [value]);
  return [value, setValue];
}

/** Runs a write. Its error is shown until the next attempt, or until `clearOn` changes. */
export function useAction(action: () => Promise<unknown>, clearOn: unknown[]): [() => void, unknown] {
  const [error, setError] = useState<unknown>();
  useLayoutEffect(() => setError(undefined), clearOn);
  const run = () => {
    setError(undefined);
    action().catch(setError);
  };
  return [run, error];
}

/** A ref for an element, and whether that element has been in view yet. */
export function useSeen<Target extends Element>(): [RefObject<Target | null>, boolean] {
  const ref = useRef<Target>(null);
  const [seen, setSeen] = useState(false);
  useEffect(() => {
    if (seen || !ref.current) return;
    const observer = new IntersectionObserver(
      (entries) => entries.some((entry) => entry.isIntersecting) && setSeen(true),
    );
    observer.observe(ref.current);
    return () => observer.disconnect();
  }, [seen]);
  return [ref, seen];
}

/** Copies text, and says for a moment that it did. Browsers offer this only on https and localhost. */
export function useCopy(text: string): { copy?: () => void; copied: boolean } {
  const [copiedText, setCopiedText] = useState<string>();
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopiedText(text);
    setTimeout(() => setCopiedText(undefined), 1500);
  };
  return { copy: navigator.clipboard && copy, copied: copiedText === text };
}

/** The time, fresh enough for "5 min ago". */
export function useNow(): number {
  const redraw = useRedraw();
  useEffect(() => {
    const timer = setInterval(redraw, 20_000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Turnstore`;
  }, [title]);
}
