// What an update or a redaction makes of a message.
import { create, equals, isFieldSet } from "@bufbuild/protobuf";
import { ErrorReason, type Message, MessageSchema, type Part, PartSchema } from "../common/api.js";
import { limits } from "../common/limits.js";
import { FORM } from "../common/marks.js";
import { opaqueCallId } from "../common/tool-pairs.js";
import { sameParts } from "../common/turns.js";
import { namedInMask } from "./checks.js";
import { fieldError, invalid, quote } from "./errors.js";
import { checkParts } from "./messages.js";
import type { Node } from "./records.js";
import { timestampOfMicros } from "./time.js";

const UPDATABLE = ["parts", "metadataJson", "labels", "providerFields"] as const;

export type Updatable = (typeof UPDATABLE)[number];

/** The fields that a mask names or, with an empty one, those that are set. */
export function fieldsToUpdate(given: Message, paths: readonly string[]): Updatable[] {
  // Provider fields must be named, because a caller that edits what it read sends the old ones back.
  const isSet = (name: Updatable) =>
    name !== "providerFields" && isFieldSet(given, MessageSchema.field[name]);
  const names =
    paths.length > 0 ? namedInMask(MessageSchema.field, UPDATABLE, paths) : UPDATABLE.filter(isSet);
  if (names.length > 0) return names;
  throw invalid("update_mask", "is empty, and the message gives nothing to change; name what to change");
}

/** How a part takes part in a tool pair, in words. Undefined if it does not. */
function pairingOf(part: Part): string | undefined {
  const { kind } = part;
  const opaqueId = opaqueCallId(part);
  if (opaqueId) return `opaque call ${opaqueId}`;
  if (kind.case === "toolCall") return `call ${kind.value.id}`;
  if (kind.case !== "toolResult") return undefined;
  return `${kind.value.running ? "running result" : "result"} ${kind.value.callId}`;
}

const pairingsOf = (parts: readonly Part[]): string[] => parts.flatMap((part) => pairingOf(part) ?? []);

/** Later messages on any fork may rely on a message's calls and results, so those cannot come, go or move. */
function checkPairs(field: string, stored: readonly Part[], parts: readonly Part[]): void {
  const [before, after] = [pairingsOf(stored), pairingsOf(parts)];
  for (let at = 0; at < Math.max(before.length, after.length); at++) {
    if (before[at] === after[at]) continue;
    const [had, has] = [before[at], after[at]].map((pairing) => (pairing ? quote(pairing) : "nothing"));
    const problem = `has ${has} where the message has ${had}; keep its tool calls and results, in their order`;
    throw fieldError(ErrorReason.ORPHAN_TOOL_RESULT, field, problem);
  }
}

const contentOf = ({ kind, embeddedAttachments }: Part): Part => ({
  ...create(PartSchema),
  kind,
  embeddedAttachments,
});

/** Drops each stored signature that now stands over other content. */
function withValidSignatures(stored: readonly Part[], parts: readonly Part[]): Part[] {
  const signed = new Map(stored.filter(({ signature }) => signature).map((part) => [part.signature, part]));
  return parts.map((part) => {
    const original = signed.get(part.signature);
    const stale = original && !equals(PartSchema, contentOf(original), contentOf(part));
    return stale ? { ...contentOf(part), providerFields: part.providerFields } : part;
  });
}

/** If the parts are unchanged, the result has the stored list itself. */
export function updated(stored: Message, given: Message, names: readonly Updatable[]): Message {
  const message = { ...stored };
  if (names.includes("parts") && !sameParts(stored.parts, given.parts)) {
    checkParts("message.parts", given.parts, stored.role, limits.partsPerMessage);
    checkPairs("message.parts", stored.parts, given.parts);
    message.parts = withValidSignatures(stored.parts, given.parts);
    // They describe the old content, and may repeat it.
    message.providerFields = undefined;
  }
  for (const name of names) if (name !== "parts") Object.assign(message, { [name]: given[name] });
  // The new fields may hold placeholders of their own. Those that they do not hold are unlisted when it is stored.
  if (names.includes("providerFields"))
    message.embeddedAttachments = [...stored.embeddedAttachments, ...given.embeddedAttachments];
  return message;
}

/** One of OpenAI's calls, in either format, with only what names it and the shape of its arguments. */
function emptiedOpaqueCall(json: string): string {
  const { type, id, call_id, name, execution, ...rest } = JSON.parse(json);
  const call: Record<string, unknown> = { type, id, call_id, name, execution };
  for (const key of ["arguments", "input"])
    if (key in rest) call[key] = typeof rest[key] === "string" ? "" : {};
  for (const key of ["function", "custom"]) if (key in rest) call[key] = { name: "" };
  return JSON.stringify(call);
}

/** A call or a result with only what pairs it. */
function emptied({ kind, providerFields: fields }: Part): Part {
  const part = create(PartSchema);
  if (kind.case === "opaque") {
    part.kind = { ...kind, value: { ...kind.value, json: emptiedOpaqueCall(kind.value.json) } };
    // The marks say where in its message the block is written.
    part.providerFields = fields && {
      ...fields,
      json: JSON.stringify({ [FORM]: JSON.parse(fields.json || "{}")[FORM] }),
    };
  }
  if (kind.case === "toolCall") part.kind = { ...kind, value: { ...kind.value, arguments: "{}" } };
  if (kind.case === "toolResult") part.kind = { ...kind, value: { ...kind.value, parts: [] } };
  return part;
}

/** The given parts, with an empty stand-in for each stored call or result that they leave out. */
function withAllPairs(stored: readonly Part[], given: readonly Part[]): Part[] {
  const owed = stored.filter(pairingOf);
  const pairings = pairingsOf(stored);
  const parts: Part[] = [];
  let next = 0;
  for (const part of given) {
    const pairing = pairingOf(part);
    const at = pairing ? pairings.indexOf(pairing, next) : -1;
    if (at >= 0) {
      parts.push(...owed.slice(next, at).map(emptied));
      next = at + 1;
    }
    parts.push(part);
  }
  return parts.concat(owed.slice(next).map(emptied));
}

/** A part without its signature and provider fields, nor those of a result's output. */
function bare(part: Part): Part {
  const { kind } = part;
  if (kind.case !== "toolResult") return contentOf(part);
  return contentOf({
    ...part,
    kind: { ...kind, value: { ...kind.value, parts: kind.value.parts.map(bare) } },
  });
}

/**
 * The parts that a redaction leaves. A caller that edits what it read sends the provider fields back too, and
 * they may repeat the old text, so only a part that is unchanged keeps them and its signature.
 */
function redactedParts(stored: Message, given: readonly Part[]): Part[] {
  checkParts("parts", given, stored.role, limits.partsPerMessage);
  const keyOf = ({ signature, providerFields }: Part): string => `${signature}\n${providerFields?.json}`;
  const originals = new Map(stored.parts.map((part) => [keyOf(part), part]));
  const kept = given.map((part, at) => {
    const candidates = [stored.parts[at], originals.get(keyOf(part))];
    return candidates.some((original) => original && equals(PartSchema, original, part)) ? part : bare(part);
  });
  const parts = withAllPairs(stored.parts, kept);
  checkPairs("parts", stored.parts, parts);
  return parts;
}

/** `given` is what the caller sent. None deletes the message. */
export function redacted(stored: Message, given: readonly Part[], timeUs: number): Message {
  return {
    ...stored,
    parts: redactedParts(stored, given),
    metadataJson: "",
    providerFields: undefined,
    labels: given.length > 0 ? stored.labels : {},
    redacted: true,
    redactTime: timestampOfMicros(timeUs),
  };
}

/** A streamed reply keeps checksums of its last events, from which a few words could be guessed. */
export const withoutDigests = (node: Node): Node =>
  node.stream ? { ...node, stream: { ...node.stream, digests: new Uint8Array() } } : node;
