import { create, isFieldSet } from "@bufbuild/protobuf";
import {
  type Conversation,
  ConversationSchema,
  ConversationStatus,
  ConversationStatusSchema,
  type Run,
  RunSchema,
  type UpdateConversationRequest,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import {
  checkBytes,
  checkCount,
  checkEnum,
  checkId,
  checkMetadata,
  checkOptionalId,
  checkProviderFields,
  checkSize,
  namedInMask,
} from "./checks.js";
import { invalid, quote } from "./errors.js";
import { expiresAt } from "./expiry.js";
import type { Head, Lease } from "./records.js";
import { checkDuration, durationOfMs, msOf, timestampOfMicros, timestampOfMs } from "./time.js";
import { totalsOf } from "./usage.js";

/** What a caller may set. These are small, and stand in the head. */
const IN_HEAD = ["userId", "model", "status", "ttl"] as const;
/** These lie in a record beside it. */
const BESIDE_HEAD = [
  "title",
  "tags",
  "metadataJson",
  "summary",
  "summaryThroughId",
  "providerFields",
] as const;
const SETTINGS = [...IN_HEAD, ...BESIDE_HEAD];

export type Setting = (typeof SETTINGS)[number];

export const isBesideHead = (name: Setting): boolean => !IN_HEAD.some((other) => other === name);

export const pathOf = (name: Setting): string => ConversationSchema.field[name].name;

export function settingsGiven(conversation: Conversation): Setting[] {
  return SETTINGS.filter((name) => isFieldSet(conversation, ConversationSchema.field[name]));
}

export function settingsNamed(paths: readonly string[]): Setting[] {
  return namedInMask(ConversationSchema.field, SETTINGS, paths);
}

/** The settings that the mask names or, without one, those that are given. */
export function settingsToUpdate({ conversation, updateMask }: UpdateConversationRequest): Setting[] {
  if (updateMask?.paths.length) return settingsNamed(updateMask.paths);
  return conversation ? settingsGiven(conversation) : [];
}

/** A copy of a conversation with the named settings of another. */
export function withSettings(
  base: Conversation,
  from: Conversation,
  names: readonly Setting[],
): Conversation {
  return { ...base, ...Object.fromEntries(names.map((name) => [name, from[name]])) };
}

export function checkTags(field: string, tags: readonly string[]): void {
  checkCount(field, tags.length, limits.tags);
  for (const [index, tag] of tags.entries()) checkId(`${field}[${index}]`, tag);
}

type TagChanges = Pick<UpdateConversationRequest, "addTags" | "removeTags">;

/** True if there are any. */
export function checkTagChanges({ addTags, removeTags }: TagChanges): boolean {
  checkTags("add_tags", addTags);
  checkTags("remove_tags", removeTags);
  const both = removeTags.find((tag) => addTags.includes(tag));
  if (both) throw invalid("remove_tags", `${quote(both)} is in add_tags too; give it in one of them`);
  return addTags.length + removeTags.length > 0;
}

export function withTagChanges(tags: readonly string[], { addTags, removeTags }: TagChanges): string[] {
  const changed = [...new Set([...tags, ...addTags])].filter((tag) => !removeTags.includes(tag));
  checkCount("add_tags (with the present tags)", changed.length, limits.tags);
  return changed;
}

export function checkSettings(field: string, conversation: Conversation): void {
  const { tags, providerFields, sessionId, assistant } = conversation;
  checkOptionalId(`${field}.user_id`, conversation.userId);
  checkSize(`${field}.title`, conversation.title, limits.titleBytes);
  checkTags(`${field}.tags`, tags);
  checkSize(`${field}.model`, conversation.model, limits.idBytes);
  checkMetadata(`${field}.metadata_json`, conversation.metadataJson);
  checkEnum(`${field}.status`, ConversationStatusSchema, conversation.status);
  checkSize(`${field}.summary`, conversation.summary, limits.summaryBytes);
  checkOptionalId(`${field}.summary_through_id`, conversation.summaryThroughId);
  checkDuration(`${field}.ttl`, conversation.ttl);
  checkProviderFieldsList(`${field}.provider_fields`, providerFields);
  if (sessionId || assistant) {
    checkId(`${field}.session_id`, sessionId);
    checkId(`${field}.assistant`, assistant);
  }
}

export function checkProviderFieldsList(field: string, list: Conversation["providerFields"]): void {
  const size = list.reduce((sum, { json }) => sum + Buffer.byteLength(json), 0);
  checkBytes(field, size, limits.providerFieldsBytes);
  for (const [index, fields] of list.entries()) {
    checkProviderFields(`${field}[${index}]`, fields);
    if (list.findIndex(({ format }) => format === fields.format) < index) {
      throw invalid(`${field}[${index}].format`, "is there twice; give one entry for each format");
    }
  }
}

/** Writes the named settings to a head and to the record beside it. */
export function applySettings(
  head: Head,
  beside: Conversation,
  from: Conversation,
  names: readonly Setting[],
): void {
  for (const name of names) {
    if (name === "ttl") head.ttlMs = from.ttl ? msOf(from.ttl) : 0;
    else if (name === "status") head.status = from.status || ConversationStatus.ACTIVE;
    else if (name === "userId" || name === "model") head[name] = from[name];
    else Object.assign(beside, { [name]: from[name] });
  }
}

export function runOf(lease: Lease): Run {
  return create(RunSchema, {
    id: lease.id,
    lease: durationOfMs(lease.leaseMs),
    startTime: timestampOfMs(lease.startMs),
    expireTime: timestampOfMs(lease.expireMs),
  });
}

/** A conversation as callers see it. */
export function conversationOf(id: string, head: Head, beside: Conversation): Conversation {
  const run = head.runs.find((lease) => !lease.sidechain);
  return {
    ...beside,
    id,
    uid: head.uid,
    userId: head.userId,
    model: head.model,
    status: head.status,
    createTime: timestampOfMicros(head.createUs),
    updateTime: timestampOfMicros(head.updateUs),
    lastMessageTime: timestampOfMicros(head.messageUs),
    ttl: head.ttlMs ? durationOfMs(head.ttlMs) : undefined,
    expireTime: head.expireMs ? timestampOfMs(expiresAt(head)) : undefined,
    version: BigInt(head.version),
    headId: head.leaf?.id ?? "",
    chainLength: head.leaf?.depth ?? 0,
    totalExchanges: head.leaf?.exchanges ?? 0,
    usage: totalsOf(head.usage),
    sessionId: head.sessionId,
    assistant: head.assistant,
    run: run && runOf(run),
  };
}
