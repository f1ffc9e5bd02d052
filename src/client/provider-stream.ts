import { Code } from "@connectrpc/connect";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { Format } from "../common/api.js";
import { untilAborted } from "./backoff.js";
import { toBedrockJson } from "./bedrock.js";
import { invalid, TurnstoreError } from "./errors.js";

/** One event of a raw response: its `data`, and its `event` name if it has one. */
export type ServerSentEvent = EventSourceMessage;

/** Server-sent events that are still bytes: a `fetch` response, its body, or a Node stream. */
export type RawStream = Response | AsyncIterable<Uint8Array>;

/** What an official SDK returns for a streamed call. Bedrock's has the events under `stream`. */
export type SdkStream<Event> = AsyncIterable<Event> | Iterable<Event> | { stream?: AsyncIterable<Event> };

export type ProviderStream = RawStream | SdkStream<unknown>;

/** What `onEvent` is given for a kind of stream. */
export type EventOf<Stream> = Stream extends RawStream
  ? ServerSentEvent
  : Stream extends SdkStream<infer Event>
    ? Event
    : never;

export interface PipeOptions<Event = unknown> {
  /** The provider's format. */
  format: Format;
  /** Is given each event once it has been written, as the stream gave it. The stream waits for a promise. */
  onEvent?(event: Event): unknown;
}

const errorBodyCharacters = 500;

const isResponse = (stream: object): stream is Response => "status" in stream && "body" in stream;

async function bodyOf(response: Response): Promise<ReadableStream<Uint8Array>> {
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  if (response.ok && response.body && !isJson) return response.body;
  const body = JSON.stringify((await response.text()).slice(0, errorBodyCharacters));
  const problem = `The provider answered ${response.status}, with no event stream: ${body}`;
  throw new TurnstoreError(response.ok ? Code.InvalidArgument : Code.Unknown, problem);
}

interface Source {
  next(): Promise<IteratorResult<unknown>> | IteratorResult<unknown>;
  close(): unknown;
}

interface Helper {
  once?(name: "streamEvent", listener: (event: object) => unknown): unknown;
  on?(
    name: "chunk",
    listener: (chunk: { choices?: { delta?: { function_call?: unknown } }[] }) => unknown,
  ): unknown;
}

function sourceOf(stream: unknown): Source {
  // Unlike an iterator, a reader can be cancelled while it waits.
  if (stream instanceof ReadableStream) {
    const reader = stream.getReader();
    return { next: () => reader.read(), close: () => reader.cancel() };
  }
  const iterable = Object(stream);
  const iterator: AsyncIterator<unknown> | undefined =
    typeof stream === "string"
      ? undefined
      : (iterable[Symbol.asyncIterator] ?? iterable[Symbol.iterator])?.call(iterable);
  if (!iterator) {
    throw invalid("stream", "expected an SDK's stream or a fetch response. Ask the provider for a stream");
  }
  return {
    next: () => iterator.next(),
    close() {
      // `return` takes effect only at the next event. OpenAI's, Anthropic's and Node's streams can be ended at once.
      if (iterable.controller instanceof AbortController) iterable.controller.abort();
      iterable.destroy?.();
      return iterator.return?.();
    },
  };
}

function jsonOf(event: unknown, format: Format): string {
  if (typeof event === "string") return event.toWellFormed();
  if (format === Format.BEDROCK) return toBedrockJson(event);
  // Google's SDK adds the response's headers to every chunk.
  return JSON.stringify(
    format === Format.GEMINI ? { ...(event as object), sdkHttpResponse: undefined } : event,
  );
}

function isComplete(data: string): boolean {
  try {
    return data === "[DONE]" || typeof JSON.parse(data) === "object";
  } catch {
    return false;
  }
}

/** Reads any kind of provider stream as events, and ends the provider's call if the reading stops early. */
export class EventReader {
  readonly #source: Source;
  readonly #asSent = new WeakMap<object, unknown>();
  #first: IteratorResult<unknown> | undefined;
  #ended = false;

  private constructor(source: Source) {
    this.#source = source;
  }

  /**
   * Resolves when the first event has come, so a call that the provider refuses fails here. Call it as soon
   * as the stream exists: the SDKs' helper streams drop the events that come before they are read.
   */
  static open(pending: unknown, signal: AbortSignal): Promise<EventReader> {
    const open = async () => {
      const given = await pending;
      if (given instanceof EventReader) return given;
      const holder = Object(given);
      const reader = new EventReader(
        sourceOf(isResponse(holder) ? await bodyOf(holder) : (holder.stream ?? given)),
      );
      reader.#copyChangingEvents(holder);
      reader.#first = await reader.#closingOnAbort(signal, async () => reader.#source.next());
      return reader;
    };
    return untilAborted(signal, open());
  }

  /**
   * The SDKs' helpers read ahead, and build their response inside some events, which then repeat the later ones:
   * Anthropic's inside the first, and OpenAI's inside the chunk that begins a legacy call.
   */
  #copyChangingEvents(helper: Helper): void {
    const copy = (event: object) => this.#asSent.set(event, structuredClone(event));
    helper.once?.("streamEvent", copy);
    helper.on?.("chunk", (chunk) => chunk.choices?.some(({ delta }) => delta?.function_call) && copy(chunk));
  }

  /** Gives `write` the JSON text of each event. */
  read(write: (json: string) => void, { format, onEvent }: PipeOptions, signal: AbortSignal): Promise<void> {
    const parsed: ServerSentEvent[] = [];
    const parser = createParser({ onEvent: (event) => parsed.push(event) });
    const decoder = new TextDecoder();
    const take = (event: unknown, json: string) => {
      signal.throwIfAborted();
      write(json);
      return onEvent?.(event);
    };
    return this.#closingOnAbort(signal, async () => {
      for (let item = this.#first; item && !item.done; item = await this.#source.next()) {
        if (item.value instanceof Uint8Array) {
          parser.feed(decoder.decode(item.value, { stream: true }));
          for (const event of parsed.splice(0)) await take(event, event.data);
        } else {
          const event = this.#asSent.get(item.value as object) ?? item.value;
          await take(event, jsonOf(event, format));
        }
      }
      // Some servers leave out the blank line after their last event. One that was cut off is dropped.
      parser.feed("\n\n");
      for (const event of parsed) if (isComplete(event.data)) await take(event, event.data);
      this.#ended = true;
    });
  }

  close(): void {
    if (!this.#ended) Promise.resolve(this.#source.close()).catch(() => {});
    this.#ended = true;
  }

  async #closingOnAbort<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    try {
      return await untilAborted(signal, work());
    } catch (error) {
      this.close();
      throw error;
    }
  }
}
