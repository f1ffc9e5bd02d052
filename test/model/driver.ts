// Sends random requests to a server and to the model, and requires the same outcome of both.

import { create } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { expect } from "vitest";
import { ErrorReason, MessageSchema, Role } from "../../src/common/api.js";
import { REVIEW_AFTER_MS } from "../../src/engine/attachments/references.js";
import type { TestServer } from "../../src/testing/index.js";
import type { Random } from "../support/random.js";
import { applyWrites, someWrites } from "./documents.js";
import { bytesOf, filePart, isUpload } from "./files.js";
import { type Content, ModelConversation, type ModelDocuments, Refusal } from "./model.js";

const IDS = ["a", "b", "c", "d", "e", "f/é"];
const CALLS = ["c1", "c2", "c3"];
const OUTPUT = { case: "text", value: "out" } as const;

/** An id that begins with `?` stands for one that the server will make. */
function wire(content: Content, parentId?: string) {
  const { id, role, text, file, calls, results, sidechain, agentId, tokens } = content;
  return create(MessageSchema, {
    ...{ id: id.startsWith("?") ? "" : id, role, sidechain, agentId, parentId, newRoot: parentId === "" },
    usage: tokens ? { outputTokens: BigInt(tokens) } : undefined,
    parts: [
      ...(text ? [{ kind: { case: "text" as const, value: text } }] : []),
      ...(file ? [filePart(file)] : []),
      ...calls.map((id) => ({ kind: { case: "toolCall" as const, value: { id, name: "f" } } })),
      ...results.map((callId) => ({
        kind: { case: "toolResult" as const, value: { callId, parts: [{ kind: OUTPUT }] } },
      })),
    ],
  });
}

export class Driver {
  readonly conversations = new Map<string, ModelConversation>();
  /** Each user's documents and, under "", the tenant's. */
  readonly shared = new Map<string, ModelDocuments>(
    ["", "ann", "ann/é"].map((userId) => [userId, new Map()]),
  );
  /** How often each request was accepted, and each refusal given. */
  readonly outcomes = new Map<string, number>();
  /** Uploads that no accepted write has used. */
  readonly unusedUploads = new Set<string>();
  #toUpload: string[] = [];
  #made = 0;

  constructor(
    readonly server: TestServer,
    readonly random: Random,
  ) {}

  /** Takes one random step, and returns the id of the conversation that it was about. */
  async step(): Promise<string> {
    const { random } = this;
    const id = random.pick(IDS);
    if (random.chance(0.2)) await (random.chance(0.5) ? this.#writeDocuments(id) : this.#writeShared());
    const roll = random.below(116);
    if (roll < 44) await this.#append(id);
    else if (roll < 52) await this.#setHead(id);
    else if (roll < 60) await this.#replace(id);
    else if (roll < 67) await this.#changeState(id);
    else if (roll < 82) await this.#branch(id);
    else if (roll < 92) await this.#delete(id);
    else if (roll < 95) await this.#setTtl(id);
    else if (roll < 100) this.#passTime(random.pick([1, 999, 1000, 2000]));
    else await this.#revise(id, roll >= 108);
    return id;
  }

  #content(open: string[], sidechain = false): Content {
    const { random } = this;
    const name = ++this.#made;
    const answers = random.chance(open.length > 0 ? 0.6 : 0.01);
    const role = answers
      ? random.pick([Role.TOOL, Role.USER])
      : random.pick([Role.USER, Role.ASSISTANT, Role.ASSISTANT]);
    const calling = role === Role.ASSISTANT && random.chance(0.4);
    const calls = calling ? Array.from({ length: 1 + random.below(3) }, () => random.pick(CALLS)) : [];
    const results = answers ? [open.splice(random.below(open.length), 1)[0] ?? "none"] : [];
    open.push(...calls);
    const id = random.chance(0.3) ? `own-${random.chance(0.03) ? random.below(name) : name}` : `?${name}`;
    const agentId = sidechain ? random.pick(["x", "y"]) : "";
    // Inline files repeat, so that unrelated conversations share them. A user's file after a result would
    // continue that turn, which the model does not know.
    const file =
      (role !== Role.USER || answers) && random.chance(0.12)
        ? random.pick([`upload ${name}`, `inline ${random.below(6)}`])
        : undefined;
    if (file && isUpload(file)) this.#toUpload.push(file);
    return {
      id,
      role,
      file,
      text: `text ${name}`,
      calls,
      results,
      sidechain,
      agentId,
      tokens: random.below(3),
      record: {},
    };
  }

  #someMessage(id: string): string {
    const messages = this.conversations.get(id)?.messages ?? [];
    if (this.random.chance(0.03)) return "unknown";
    return this.random.pick(this.random.chance(0.5) ? messages.slice(-4) : messages)?.id ?? "";
  }

  async #both<Response>(name: string, inModel: () => void, onServer: () => Promise<Response>) {
    let refusal = "";
    try {
      inModel();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      refusal = error.message;
    }
    const outcome = await onServer().then(
      (response) => ({ response, refusal: "" }),
      (error) => ({ response: undefined, refusal: ErrorReason[error.reason] ?? String(error) }),
    );
    expect(outcome.refusal, name).toBe(refusal);
    this.outcomes.set(refusal || name, (this.outcomes.get(refusal || name) ?? 0) + 1);
    // A taken id may come to light only at the commit. The write's files are stored by then, until their review.
    if (refusal === "MESSAGE_EXISTS") this.#passTime(REVIEW_AFTER_MS);
    return outcome.response;
  }

  /** A write to one conversation. `idsOf` gives the ids of the messages that it added, in order. */
  async #write<Response>(
    name: string,
    id: string,
    creates: boolean,
    change: (model: ModelConversation) => void,
    send: () => Promise<Response>,
    idsOf: (response: Response) => string[] = () => [],
  ) {
    const model = this.conversations.get(id)?.copy() ?? (creates ? new ModelConversation() : undefined);
    const inModel = () => {
      if (!model) throw new Refusal("CONVERSATION_NOT_FOUND");
      change(model);
    };
    const uploads = this.#toUpload.splice(0);
    for (const file of uploads) await this.server.client.upload(bytesOf(file));
    const response = await this.#both(name, inModel, send);
    if (!response) for (const file of uploads) this.unusedUploads.add(file);
    if (!response || !model) return;
    const ids = idsOf(response);
    const real = new Map(
      model.messages.slice(model.messages.length - ids.length).map(({ id }, at) => [id, ids[at]]),
    );
    const named = (each: string) => real.get(each) ?? each;
    model.messages = model.messages.map((each) => ({
      ...each,
      id: named(each.id),
      parentId: named(each.parentId),
    }));
    model.headId = named(model.headId);
    model.pending = model.pending.map(named);
    model.version++;
    model.writtenAt = this.server.clock.now();
    this.conversations.set(id, model);
  }

  #append(conversationId: string) {
    const { random } = this;
    const parentId = random.chance(0.25) ? this.#someMessage(conversationId) : undefined;
    const sidechain = random.chance(0.2);
    const open = (this.conversations.get(conversationId)?.openCalls(parentId) ?? []).map(([, call]) => call);
    const length = random.chance(0.1) ? 20 + random.below(30) : 1 + random.below(3);
    const contents = Array.from({ length }, () => this.#content(open, sidechain));
    const placed = contents.map((content, at) => [content, at === 0 ? parentId : undefined] as const);
    return this.#write(
      "append",
      conversationId,
      true,
      (model) => {
        for (const each of placed) model.add(...each);
      },
      () => this.server.client.append({ conversationId, messages: placed.map((each) => wire(...each)) }),
      ({ messageIds }) => messageIds,
    );
  }

  #setHead(conversationId: string) {
    const request = {
      conversationId,
      messageId: this.#someMessage(conversationId),
      latestDescendant: this.random.chance(0.5),
    };
    const change = (model: ModelConversation) => model.setHead(request.messageId, request.latestDescendant);
    return this.#write("setHead", conversationId, false, change, () => this.server.client.setHead(request));
  }

  #replace(conversationId: string) {
    const { random } = this;
    const before = this.conversations.get(conversationId) ?? new ModelConversation();
    const chain = before.chain();
    const kept = chain.slice(0, random.chance(0.4) ? chain.length : random.below(chain.length + 1));
    const leafId = kept.at(-1)?.id ?? "";
    const open = before.openCalls(leafId).map(([, call]) => call);
    const added = Array.from({ length: random.below(4) }, () => ({
      ...this.#content(open),
      id: `?${++this.#made}`,
    }));
    const erase = random.chance(0.4);
    const messages = [
      ...kept.map((each) => wire({ ...each, id: random.chance(0.5) ? each.id : "?" })),
      ...added.map((each) => wire(each)),
    ];
    return this.#write(
      erase ? "erase" : "replace",
      conversationId,
      true,
      (model) => {
        model.headId = leafId;
        if (erase) {
          model.keepOnly(leafId);
          model.copyRecords();
        }
        for (const content of added) model.add(content);
      },
      () => this.server.client.replaceMessages({ conversationId, messages, erase }),
      (response) => {
        expect(response.kept).toBe(kept.length);
        return response.messageIds.slice(kept.length);
      },
    );
  }

  /** Mostly of an early message, which branches are likely to share. */
  async #revise(conversationId: string, redacts: boolean) {
    const { random, conversations, server } = this;
    const messages = conversations.get(conversationId)?.messages ?? [];
    const before = random.pick(random.chance(0.7) ? messages.slice(0, 3) : messages);
    const id = before?.id ?? "unknown";
    const deletes =
      redacts && before?.calls.length === 0 && before.results.length === 0 && random.chance(0.4);
    const text = deletes ? "" : `revised ${++this.#made}`;
    const file = redacts && (deletes || random.chance(0.5)) ? undefined : before?.file;
    const { parts } = before ? wire({ ...before, text, file }) : {};
    const change = redacts
      ? { text, file, redacted: true, ...(deletes && { label: undefined }) }
      : { text, label: text };
    await this.#write(
      redacts ? "redactMessage" : "updateMessage",
      conversationId,
      false,
      (model) => {
        if (!model.revise(before?.origin, change)) throw new Refusal("MESSAGE_NOT_FOUND");
      },
      () =>
        redacts
          ? server.client.redactMessage({ conversationId, messageId: id, parts })
          : server.client.updateMessage({ conversationId, message: { id, parts, labels: { label: text } } }),
    );
    for (const [other, model] of redacts ? conversations : []) {
      if (other === conversationId || !model.revise(before?.origin, change)) continue;
      model.version++;
      this.outcomes.set("redactShared", (this.outcomes.get("redactShared") ?? 0) + 1);
    }
  }

  #writeDocuments(conversationId: string) {
    const { client } = this.server;
    const writes = someWrites(
      this.random,
      this.conversations.get(conversationId)?.documents ?? new Map(),
      false,
    );
    const change = (model: ModelConversation) => {
      model.documents = applyWrites(model.documents, writes, 0);
    };
    const send = this.random.chance(0.5)
      ? () => client.append({ conversationId, documents: writes })
      : () => client.writeDocuments({ scope: { conversationId }, writes });
    return this.#write<object>("writeDocuments", conversationId, true, change, send);
  }

  async #writeShared() {
    const { client, clock } = this.server;
    const [userId, documents] = this.random.pick([...this.shared]);
    if (userId && this.random.chance(0.1)) {
      await this.#both(
        "purge",
        () => this.shared.set(userId, new Map()),
        () => client.purge({ userId }),
      );
      return;
    }
    const writes = someWrites(this.random, documents, true);
    await this.#both(
      "writeShared",
      () => this.shared.set(userId, applyWrites(documents, writes, clock.now())),
      () => client.writeDocuments({ scope: { userId, tenant: !userId }, writes }),
    );
  }

  #changeState(conversationId: string) {
    const { random } = this;
    const [name, removed, valueJson] = [
      random.pick(["v", "w", "__proto__"]),
      random.pick(["v", "w"]),
      `${++this.#made}`,
    ];
    const callId = this.conversations.get(conversationId)?.openCalls().at(-1)?.[1] ?? "none";
    const enqueue = random.chance(callId === "none" ? 0.1 : 0.8);
    const count = random.below(2);
    const changes = [
      { case: "incrementSequence", value: {} },
      { case: "setVariable", value: { name, valueJson } },
      { case: "deleteVariable", value: { name: removed } },
      { case: "clearToolOutputs", value: { count } },
      ...(enqueue ? [{ case: "enqueueToolOutput", value: { callId, output: OUTPUT } }] : []),
    ].map((change) => ({ change }));
    return this.#write(
      "updateState",
      conversationId,
      true,
      (model) => {
        model.sequence++;
        model.variables = [...new Map([...model.variables, [name, valueJson]])].filter(
          ([key]) => key !== removed,
        );
        model.pending.splice(0, count);
        const result = {
          id: "?",
          role: Role.TOOL,
          text: "",
          calls: [],
          results: [callId],
          tokens: 0,
          record: {},
        };
        if (enqueue) model.pending.push(model.add({ ...result, sidechain: false, agentId: "" }).id);
      },
      () => this.server.client.updateState({ conversationId, changes }),
      ({ results }) => results.slice(4).map(({ messageId }) => messageId),
    );
  }

  async #branch(conversationId: string) {
    const { random, conversations } = this;
    const free = IDS.filter((id) => !conversations.has(id));
    const newConversationId = random.pick(free.length > 0 && random.chance(0.9) ? free : IDS);
    const fromMessageId = random.chance(0.6) ? this.#someMessage(conversationId) : "";
    const copyState = random.chance(0.5);
    const copyDocuments = random.chance(0.5);
    const inModel = () => {
      if (conversations.has(newConversationId)) throw new Refusal("CONVERSATION_EXISTS");
      const branch = conversations.get(conversationId)?.copy();
      if (!branch) throw new Refusal("CONVERSATION_NOT_FOUND");
      branch.mainMessage(fromMessageId);
      branch.keepOnly(fromMessageId || branch.headId);
      if (!copyDocuments) branch.documents = new Map();
      Object.assign(branch, { identity: {}, version: 1, tokens: 0, writtenAt: this.server.clock.now() });
      conversations.set(
        newConversationId,
        copyState ? branch : Object.assign(branch, { sequence: 0, variables: [], pending: [] }),
      );
    };
    await this.#both("branch", inModel, () =>
      this.server.client.branch({
        conversationId,
        newConversationId,
        fromMessageId,
        copyState,
        copyDocuments,
      }),
    );
  }

  async #delete(conversationId: string) {
    const inModel = () => {
      if (!this.conversations.delete(conversationId)) throw new Refusal("CONVERSATION_NOT_FOUND");
    };
    await this.#both("delete", inModel, () => this.server.client.deleteConversation({ conversationId }));
  }

  #setTtl(conversationId: string) {
    const ttlMs = this.random.pick([0, 1000, 2000, 5000]);
    const request = {
      conversationId,
      conversation: { ttl: durationFromMs(ttlMs) },
      updateMask: { paths: ["ttl"] },
    };
    const change = (model: ModelConversation) => void Object.assign(model, { ttlMs });
    return this.#write("update", conversationId, false, change, () =>
      this.server.client.updateConversation(request),
    );
  }

  #passTime(ms: number) {
    const { clock } = this.server;
    clock.advance(ms);
    for (const [id, { ttlMs, writtenAt }] of this.conversations) {
      if (!ttlMs || writtenAt + ttlMs > clock.now()) continue;
      this.conversations.delete(id);
      this.outcomes.set("expire", (this.outcomes.get("expire") ?? 0) + 1);
    }
  }
}
