import { ErrorReason, Format, hasReason, type Turnstore } from "../../client/index.js";
import { type CreateSettings, chainPages, type Target, under } from "../history.js";
import { commonPrefix, type JsonObject, sameJson } from "../json.js";
import { itemsOf, swapCase, withoutRetriedPrompt } from "./items.js";

export interface TurnstoreStateAccessorOptions {
  client: Turnstore;
  conversationId: string;
  /** The conversation's settings, if this accessor creates it. */
  create?: CreateSettings;
}

/** What the `ConversationState` of `@openrouter/agent` and that of `@openrouter/sdk` have in common. */
interface AnyState {
  id: string;
  messages: unknown;
}

/** The conversation as this accessor last read or wrote it. */
interface Known {
  uid: string;
  headId: string;
  items: JsonObject[];
  /** The caller's version of `items`, which has a retried prompt twice, and lacks later edits and redactions. */
  asSaved: JsonObject[];
  /** JSON text by variable name. */
  variables: Map<string, string>;
}

/** Each field of the state, but its id and messages, is the variable of this prefix and its name. */
const FIELD = "openrouter.";
/** How many items there were when a turn last ended or paused. */
const SETTLED = "openrouter:settled";

function variablesOf(fields: JsonObject, settled: number): Map<string, string> {
  const variables = new Map([[SETTLED, String(settled)]]);
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) variables.set(FIELD + name, JSON.stringify(value));
  }
  return variables;
}

function changesBetween(before: Map<string, string>, after: Map<string, string>) {
  const deleted = [...before.keys()].filter((name) => !after.has(name));
  const set = [...after].filter(([name, json]) => before.get(name) !== json);
  return [
    ...deleted.map((name) => ({ change: { case: "deleteVariable" as const, value: { name } } })),
    ...set.map(([name, valueJson]) => ({
      change: { case: "setVariable" as const, value: { name, valueJson } },
    })),
  ];
}

const provider = (items: JsonObject[]) => ({
  format: Format.OPENAI_RESPONSES,
  json: JSON.stringify({ input: items.map(swapCase) }),
});

const extend = (prefix: JsonObject[], items: JsonObject[]): JsonObject[] | undefined =>
  commonPrefix(prefix, items) === prefix.length ? items.slice(prefix.length) : undefined;

/** An OpenRouter SDK `StateAccessor` for one conversation. */
export class TurnstoreStateAccessor {
  readonly #client: Turnstore;
  readonly #target: Target;
  #known: Known | undefined;
  #previous: Promise<unknown> = Promise.resolve();

  constructor({ client, conversationId, create }: TurnstoreStateAccessorOptions) {
    this.#client = client;
    this.#target = { conversationId, create };
  }

  /** The state, under this conversation's id, or null if the conversation does not exist. */
  load<State extends AnyState>(): Promise<State | null> {
    return this.#inTurn(async () => {
      const { uid, items, variables } = await this.#read();
      if (!uid) return null;
      const fields = [...variables]
        .filter(([name]) => name.startsWith(FIELD))
        .map(([name, json]) => [name.slice(FIELD.length), JSON.parse(json)]);
      const now = Date.now();
      // The defaults apply to a conversation that this accessor did not create.
      const state = { status: "complete", createdAt: now, updatedAt: now, ...Object.fromEntries(fields) };
      return { ...state, id: this.#target.conversationId, messages: structuredClone(items) };
    });
  }

  /** Writes the new items and the changed fields in one commit. */
  async save<State extends AnyState>(state: State): Promise<void> {
    const { id: _madeUp, messages, ...fields } = JSON.parse(JSON.stringify(state));
    const items = itemsOf(messages);
    await this.#inTurn(async () => {
      try {
        await this.#write(this.#known ?? (await this.#read()), items, fields);
      } catch (error) {
        // The conversation expired, or was deleted or erased, since it was last read.
        if (!hasReason(error, ErrorReason.CONFLICT, ErrorReason.MESSAGE_NOT_FOUND)) throw error;
        await this.#write(await this.#read(), items, fields);
      }
    });
  }

  /** Runs loads and saves one at a time, because each depends on the state that the last one cached. */
  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#previous.then(work, work);
    this.#previous = result;
    return result;
  }

  async #read(): Promise<Known> {
    const { conversationId } = this.#target;
    const { uid, headId, state } = await this.#client.getState({ conversationId });
    const ours = state?.variables.filter(({ name }) => name.startsWith(FIELD) || name === SETTLED) ?? [];
    const variables = new Map(ours.map(({ name, valueJson }) => [name, valueJson]));
    // Read even if the head has not moved, because a message may have been updated or redacted.
    const items = headId ? await this.#readItems(headId) : [];
    const known = this.#known;
    // The SDK loads in the middle of a turn, and goes on with its own copy. That copy still stands for this chain
    // after a redaction, and must not be written over it.
    const sameChain =
      known && ((known.uid === uid && known.headId === headId) || sameJson(known.items, items));
    const asSaved = sameChain ? known.asSaved : items;
    this.#known = { uid, headId, items, asSaved, variables };
    return this.#known;
  }

  async #readItems(leafId: string): Promise<JsonObject[]> {
    let items: unknown[] = [];
    const request = { conversationId: this.#target.conversationId, leafId, format: Format.OPENAI_RESPONSES };
    for await (const page of chainPages(this.#client, request)) {
      const { instructions, input = [] } = JSON.parse(page.json);
      items = [instructions ? [{ role: "system", content: instructions }] : [], input, items].flat();
    }
    return itemsOf(items.map(swapCase));
  }

  async #write(known: Known, asSaved: JsonObject[], fields: JsonObject): Promise<void> {
    const settled = Number(known.variables.get(SETTLED) ?? known.items.length);
    const extension = extend(known.asSaved, asSaved) ?? extend(known.items, asSaved);
    const added = extension && withoutRetriedPrompt(known.items, settled, extension);
    const items = added ? known.items.concat(added) : asSaved;
    const variables = variablesOf(fields, fields.status === "in_progress" ? settled : items.length);
    const stateChanges = changesBetween(known.variables, variables);
    const write = { ...this.#target, expectedUid: known.uid, stateChanges };
    let { uid, headId } = known;
    if (!added) {
      ({ uid, headId } = await this.#client.replaceMessages({ ...write, provider: provider(items) }));
    } else if (added.length > 0) {
      // Append under the head that was read, so that the chain matches this state even after a concurrent
      // write.
      const placed = { ...provider(added), ...under(headId) };
      ({ uid, headId } = await this.#client.append({ ...write, provider: placed }));
    } else if (stateChanges.length > 0) {
      ({ uid } = await this.#client.append(write));
    }
    this.#known = { uid, headId, items, asSaved, variables };
  }
}
