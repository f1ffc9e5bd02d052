import { setTimeout as sleep } from "node:timers/promises";
import { ConnectError } from "@connectrpc/connect";
import { Format, IfBusy, MessageStatus, Role, UsageGroup } from "../../../src/common/api.js";
import { durationOfMs } from "../../../src/domain/time.js";
import { chatChunk, lines } from "../../formats/streams/samples.js";
import type { Random } from "../../support/random.js";
import { type Api, collect, detailOf, streamOf } from "./api.js";
import {
  allIds,
  briefIds,
  deltasOf,
  fileOf,
  holdsSecret,
  journalChanges,
  keptIds,
  markOf,
  secretOf,
  sessionIds,
  userIds,
} from "./content.js";
import { groupWrites, placeOfScope, sharedScopes, sharedWrites } from "./documents.js";
import { isUnknown } from "./history.js";

export interface Setting {
  readonly random: Random;
  readonly tenants: readonly string[];
  /** A client of any replica, as a load balancer would give. */
  connect(tenant: string): Api;
  /** About how long a client pauses. Leases and lifetimes are multiples of it. */
  readonly pauseMs: number;
  /** Adds searches to the mix. An index answers in real time, so a simulation has none. */
  readonly searches?: boolean;
}

/** Three of these make an import too large for one commit. */
const LARGE_TEXT = "x".repeat(600_000);
const MOST_ATTEMPTS = 20;

const text = (value: string) => ({ kind: { case: "text" as const, value } });

/** What one client does. Outcomes go into the history, so an error only ends the operation that it is in. */
export class Client {
  #requests = 0;
  /** The last context id of each conversation. */
  readonly #contextIds = new Map<string, string>();

  constructor(
    readonly setting: Setting,
    readonly tenant: string,
    readonly name: string,
  ) {}

  get #random() {
    return this.setting.random;
  }

  get #api() {
    return this.setting.connect(this.tenant);
  }

  pause() {
    return sleep(this.#random.below(2 * this.setting.pauseMs));
  }

  #pauses(least: number, most: number) {
    return durationOfMs(Math.max(100, this.setting.pauseMs * (least + this.#random.below(most - least))));
  }

  /** Retries while the outcome is unknown. Now and then it races a second copy, or sends one afterwards. */
  async #send<Response>(attempt: (api: Api) => Promise<Response>): Promise<Response> {
    const copy = () => attempt(this.#api).catch(() => {});
    const racing = this.#random.chance(0.1) && copy();
    try {
      for (let attempts = 1; ; attempts++) {
        try {
          const response = await attempt(this.#api);
          if (this.#random.chance(0.1)) await copy();
          return response;
        } catch (error) {
          if (!isUnknown(detailOf(error)) || attempts === MOST_ATTEMPTS) throw error;
          await this.pause();
        }
      }
    } finally {
      await racing;
    }
  }

  #request(conversationId: string) {
    return { conversationId, requestId: `${this.name}-${++this.#requests}` };
  }

  #settings(id: string) {
    const random = this.#random;
    if (keptIds.includes(id)) return {};
    // Each session has one user's conversations: a purge would leave another's without their session.
    const user = random.below(userIds.length);
    const joins = id !== briefIds[0] && random.chance(0.6);
    return {
      userId: userIds[user],
      ttl: random.chance(0.5) ? this.#pauses(10, 100) : undefined,
      ...(joins && { sessionId: sessionIds[user], assistant: random.pick(["a", "b"]) }),
    };
  }

  #message(mark: string, role: Role, ...parts: object[]) {
    const id = this.#random.chance(0.5) ? mark : "";
    return { id, groupId: mark, role, parts, metadataJson: '{"b": 1.0, "a": 9007199254740993}' };
  }

  #messages(requestId: string, secret = this.#random.chance(0.3)) {
    const call = { case: "toolCall", value: { id: "call_0", name: "f", arguments: `{"of": "${requestId}` } };
    const result = { case: "toolResult", value: { callId: "call_0", parts: [text(`a\0b ${requestId}`)] } };
    return [
      this.#message(
        `${requestId}.0`,
        Role.USER,
        text(`é é 🙂 ${secret ? secretOf(`${requestId}.0`) : requestId}`),
      ),
      this.#message(`${requestId}.1`, Role.ASSISTANT, { kind: call }),
      this.#message(`${requestId}.2`, Role.TOOL, { kind: result }),
    ].slice(0, 1 + this.#random.below(3));
  }

  #write(id: string) {
    const request = this.#request(id);
    return {
      ...request,
      create: this.#settings(id),
      ifBusy: this.#random.chance(0.3) ? IfBusy.CANCEL : IfBusy.REFUSE,
      messages: this.#messages(request.requestId),
      stateChanges: [
        ...journalChanges(request.requestId),
        { change: { case: "recordUsage" as const, value: { model: id, usage: { outputTokens: 1n } } } },
      ],
    };
  }

  async append(id: string, fields = {}) {
    const request = { ...this.#write(id), ...fields };
    return this.#send((api) => api.append(request));
  }

  async appendSecret(id: string) {
    const request = this.#write(id);
    const messages = this.#messages(request.requestId, true);
    await this.#send((api) => api.append({ ...request, messages }));
  }

  /** An upload is named by the mark of the message that will use it. Inline files repeat. */
  async appendFiles(id: string) {
    const request = this.#write(id);
    const mark = `${request.requestId}.0`;
    const frames = [{ data: fileOf(this.tenant, mark, 100), filename: mark, userId: request.create.userId }];
    const { attachment } = await this.#send((api) => api.uploadAttachment(streamOf(frames)));
    const { id: value, sizeBytes, mediaType, filename } = attachment;
    const inline = { source: { case: "data", value: fileOf(this.tenant, `${this.#random.below(3)}`) } };
    const files = [{ source: { case: "attachmentId", value }, sizeBytes, mediaType, filename }, inline];
    const parts = files
      .slice(0, this.#random.chance(0.3) ? 2 : 1)
      .map((value) => ({ kind: { case: "media", value } }));
    const messages = [this.#message(mark, Role.USER, text(secretOf(mark)), ...parts)];
    await this.#send((api) => api.append({ ...request, messages }));
  }

  /** Fetches a conversation's files, here and as any tenant. */
  async download(conversationId: string) {
    const { messages } = await this.#api.getChain({ conversationId });
    const file = this.#random.pick(
      messages.flatMap(({ parts }) => parts.filter(({ kind }) => kind.case === "media")),
    );
    const { source } = file?.kind.value ?? {};
    if (source?.case !== "attachmentId") return;
    for (const api of [this.#api, this.setting.connect(this.#random.pick(this.setting.tenants))])
      await collect(api.downloadAttachment({ attachmentId: source.value }));
  }

  /** The new text has the secret too, so the update must not follow a redaction. */
  async updateMessage(conversationId: string) {
    const { uid: expectedUid, version, messages } = await this.#api.getChain({ conversationId });
    const read = this.#random.pick(messages.filter(holdsSecret));
    if (!read) return;
    const request = { ...this.#request(conversationId), expectedUid, expectedVersion: version };
    const labels = { by: request.requestId };
    const message = { id: read.id, parts: [text(`${secretOf(markOf(read))} ${labels.by}`)], labels };
    await this.#send((api) => api.updateMessage({ ...request, message }));
  }

  async redactMessage(conversationId: string) {
    const { uid: expectedUid, messages } = await this.#api.getChain({ conversationId });
    const read = this.#random.pick(messages.filter(holdsSecret).slice(0, 2));
    if (!read) return;
    const parts = this.#random.chance(0.5) ? [text(`redacted ${markOf(read)}`)] : [];
    const request = { ...this.#request(conversationId), expectedUid, messageId: read.id, parts };
    await this.#send((api) => api.redactMessage(request));
  }

  async appendDocuments(id: string) {
    const request = this.#write(id);
    const documents = groupWrites(this.#random, `${this.tenant}:${id}`, request.requestId);
    await this.#send((api) => api.append({ ...request, documents }));
  }

  async writeSharedDocuments(id: string, scope = this.#random.pick(sharedScopes)) {
    const { requestId } = this.#request(id);
    const [read] = (await this.#api.getDocuments({ scope, keys: ["contended"] })).documents;
    const writes = sharedWrites(
      this.#random,
      placeOfScope(this.tenant, scope),
      requestId,
      read?.version ?? 0n,
    );
    await this.#send((api) => api.writeDocuments({ scope, requestId, writes }));
    await this.#api.listDocuments({ scope });
  }

  async appendIfUnchanged(id: string) {
    const { uid, version, headId } = await this.#api.getState({ conversationId: id });
    const condition = this.#random.chance(0.5) ? { expectedVersion: version } : { expectedHeadId: headId };
    await this.append(id, { expectedUid: uid || undefined, ...condition });
  }

  async appendSidechain(id: string) {
    const request = this.#write(id);
    const messages = request.messages.map((message) => ({ ...message, sidechain: true, agentId: "helper" }));
    await this.#send((api) => api.append({ ...request, messages }));
  }

  /** Never retried, so that some outcomes stay unknown. */
  async pipeline(id: string) {
    const requests = [id, this.#random.pick(allIds), id].map((each) => ({
      request: { case: "append" as const, value: this.#write(each) },
      follows: true,
    }));
    await collect(this.#api.streamAppend(streamOf([{ requests }])));
  }

  async reply(id: string) {
    const request = { ...this.#write(id), lease: this.#pauses(4, 40) };
    const mark = `${request.requestId}.0`;
    const sidechain = this.#random.chance(0.2);
    const messages = [
      { id: mark, groupId: mark, role: Role.ASSISTANT, status: MessageStatus.STREAMING, sidechain },
    ];
    const { uid } = await this.#send((api) => api.append({ ...request, messages }));
    const texts = deltasOf(mark);
    const asEvents = this.#random.chance(0.4);
    for (const [index, value] of texts.entries()) {
      // A writer that dies leaves its lease to lapse.
      if (this.#random.chance(0.08)) return;
      await this.pause();
      const finish = index === texts.length - 1 ? {} : undefined;
      const events = lines([chatChunk({ content: value }, finish && "stop")]);
      const content = asEvents
        ? { providerEvents: { format: Format.OPENAI_CHAT, events } }
        : { deltas: [{ change: { case: "text" as const, value } }] };
      const delta = { conversationId: id, messageId: mark, expectedUid: uid, index, ...content, finish };
      await this.#send((api) => api.appendDelta(delta));
    }
  }

  async run(id: string) {
    const { create, ifBusy } = this.#write(id);
    const start = { ...this.#request(id), create, ifBusy, lease: this.#pauses(2, 12) };
    const runId = (await this.#send((api) => api.startRun(start))).run?.id;
    await this.append(id, { runId });
    const [renewal, end] = [this.#request(id), this.#request(id)];
    await this.#send((api) => api.renewRun({ ...renewal, runId }));
    await this.pause();
    await this.append(id, { runId });
    if (this.#random.chance(0.7)) await this.#send((api) => api.endRun({ ...end, runId }));
  }

  async cancel(id: string) {
    const request = this.#request(id);
    await this.#send((api) => api.cancelRun(request));
  }

  async updateState(id: string) {
    const { conversationId, requestId, create, stateChanges: changes } = this.#write(id);
    await this.#send((api) => api.updateState({ conversationId, requestId, create, changes }));
  }

  async create(id: string, settings = this.#settings(id)) {
    const { requestId } = this.#request(id);
    await this.#send((api) => api.createConversation({ requestId, conversation: { id, ...settings } }));
  }

  async update(id: string) {
    const request = this.#request(id);
    const userId = id === briefIds[0] ? this.#random.pick(userIds) : "";
    const conversation = { title: request.requestId, userId };
    await this.#send((api) => api.updateConversation({ ...request, conversation }));
  }

  /** The start of the active chain, up to some finished message. */
  async #somePrefix(conversationId: string) {
    const { uid, version, messages, nextPageToken } = await this.#api.getChain({ conversationId });
    const whole = nextPageToken ? [] : messages.filter(({ status }) => status !== MessageStatus.STREAMING);
    return {
      expectedUid: uid,
      version,
      prefix: whole.slice(0, 1 + this.#random.below(Math.min(whole.length, 12))),
    };
  }

  async rewind(id: string) {
    const { expectedUid, prefix } = await this.#somePrefix(id);
    const request = { ...this.#request(id), expectedUid, messageId: prefix.at(-1)?.id };
    await this.#send((api) => api.setHead(request));
  }

  async replace(id: string, erase = false) {
    const { expectedUid, version, prefix } = await this.#somePrefix(id);
    const secretAt = prefix.findIndex((message) => holdsSecret(message) || message.redacted);
    // A branch that erases keeps copies of what it inherited, which no redaction elsewhere reaches.
    const source =
      erase && (await this.#api.getConversation({ conversationId: id })).conversation?.branchedFrom;
    const kept = source && secretAt >= 0 ? prefix.slice(0, secretAt) : prefix;
    // A message that has changed since it was read would be written again.
    const request = { ...this.#write(id), expectedVersion: secretAt >= 0 ? version : undefined };
    const messages = [...kept, ...request.messages];
    await this.#send((api) => api.replaceMessages({ ...request, expectedUid, erase, messages }));
  }

  erase(id: string) {
    return this.replace(id, true);
  }

  /** A branch takes its source's lifetime and user, so none of the kept ids grows from a brief one. */
  async branch(id: string, target = this.#random.pick(keptIds.includes(id) ? allIds : briefIds)) {
    const from = this.#random.chance(0.5) ? (await this.#somePrefix(id)).prefix.at(-1) : undefined;
    const request = { ...this.#request(id), newConversationId: target, fromMessageId: from?.id };
    await this.#send((api) => api.branch({ ...request, copyDocuments: true }));
  }

  /** Frees an id and fills it at once: left to chance, an append would nearly always come first. */
  async rebranch(id: string) {
    if (id === keptIds[0]) return;
    await tolerating(this.delete(id));
    await this.branch(
      this.#random.pick((keptIds.includes(id) ? keptIds : allIds).filter((x) => x !== id)),
      id,
    );
  }

  async import(id: string, large = this.#random.chance(0.1)) {
    await tolerating(this.delete(id));
    const { requestId } = this.#request(id);
    const messages = large
      ? [0, 1, 2].map((index) => this.#message(`${requestId}.${index}`, Role.USER, text(LARGE_TEXT)))
      : this.#messages(requestId);
    const state = { sequenceNumber: 1n, variables: [{ name: requestId, valueJson: "1" }] };
    const frames = [
      { requestId, state, conversation: { id, ...this.#settings(id) } },
      ...messages.map((message) => ({ messages: [message] })),
    ];
    await this.#send((api) => api.importConversation(streamOf(frames)));
  }

  async delete(conversationId: string) {
    const { uid } = await this.#api.getState({ conversationId });
    if (!uid || conversationId === keptIds[0]) return;
    await this.#send((api) => api.deleteConversation({ conversationId, expectedUid: uid }));
  }

  async putSession(_id: string, id = this.#random.pick(sessionIds)) {
    const session = { id, fieldsJson: `{"${this.name}":1}`, ttl: this.#pauses(10, 100) };
    await this.#send((api) => api.putSession({ session }));
    await this.#api.getSession({ sessionId: id });
  }

  async deleteSession(_id: string, sessionId = this.#random.pick(sessionIds)) {
    await this.#send((api) => api.deleteSession({ sessionId }));
  }

  async purge() {
    const userId = this.#random.pick(userIds);
    await this.#send((api) => api.purge({ userId }));
  }

  async sweep() {
    await this.#send((api) => api.sweep({}));
  }

  async export(conversationId: string) {
    await collect(this.#api.exportConversation({ conversationId }));
  }

  /** Reads that follow links and indexes, which a write or a sweep may overtake. */
  async browse(conversationId: string) {
    const { messages } = await this.#api.getChain({
      conversationId,
      includeSidechains: true,
      includeSiblings: true,
    });
    await this.#api.listExchanges({ conversationId });
    await this.#api.listMessages({ conversationId, parentId: this.#random.pick(messages)?.id });
  }

  /** Asks for what is new in a context, before and after a write, and then for the whole to compare it with. */
  async followContext(conversationId: string) {
    const api = this.#api;
    const request = { conversationId, format: Format.OPENAI_CHAT };
    const askForChanges = async () => {
      const previousContextId = this.#contextIds.get(conversationId) ?? "";
      const { contextId } = await api.getContext({ ...request, previousContextId });
      this.#contextIds.set(conversationId, contextId);
    };
    await askForChanges();
    await tolerating(this.append(conversationId));
    await askForChanges();
    await this.#api.getContext(request);
  }

  async search() {
    await this.#api.searchMessages({ query: "secret", pageSize: 100 });
  }

  async list() {
    await this.#api.listConversations({ order: this.#random.below(3) });
  }

  async report() {
    await this.#api.getUsage({ groupBy: [UsageGroup.DAY, UsageGroup.MODEL, UsageGroup.USER] });
  }

  async check() {
    await collect(this.#api.check({}));
  }

  /** One operation, chosen by chance. */
  step(): Promise<void> {
    const mix = this.setting.searches ? MIX_WITH_SEARCH : MIX;
    return tolerating(this[this.#random.pick(mix)](this.#random.pick(allIds)));
  }
}

export async function tolerating(operation: Promise<unknown>): Promise<void> {
  try {
    await operation;
  } catch (error) {
    if (!(error instanceof ConnectError)) throw error;
  }
}

const WEIGHTS = {
  ...{ append: 12, appendIfUnchanged: 8, appendSidechain: 3, pipeline: 4, reply: 8, run: 5, cancel: 1 },
  ...{ updateState: 3, create: 3, update: 3, rewind: 2, replace: 2, erase: 4, branch: 3, rebranch: 6 },
  ...{ import: 3, delete: 3, putSession: 2, deleteSession: 1, purge: 1, sweep: 3 },
  ...{ updateMessage: 6, redactMessage: 4, appendFiles: 6, download: 4 },
  ...{ appendDocuments: 5, writeSharedDocuments: 10 },
  ...{ export: 14, browse: 3, followContext: 2, list: 2, report: 3, check: 1 },
};

const MIX = Object.entries(WEIGHTS).flatMap(([name, weight]) =>
  Array.from({ length: weight }, () => name as keyof typeof WEIGHTS),
);
const MIX_WITH_SEARCH = [...MIX, ...Array<"search">(3).fill("search")];
