import type { Message, Part } from "../common/api.js";

/** A deep copy of messages. Far quicker than `structuredClone`, which also copies every string. */
export function copy<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copy) as T;
  if (value instanceof Uint8Array) return new Uint8Array(value) as T;
  const result = { ...value };
  for (const key in result) {
    const child = result[key];
    if (typeof child === "object") result[key] = copy(child);
  }
  return result;
}

function copyPart(part: Part): Part {
  const { kind } = part;
  const result: Part = {
    $typeName: part.$typeName,
    kind: kind.case === "text" ? { case: kind.case, value: kind.value } : copy(kind),
    signature: part.signature,
    signatureFormat: part.signatureFormat,
    embeddedAttachments: part.embeddedAttachments.map(copy),
  };
  if (part.providerFields) result.providerFields = copy(part.providerFields);
  if (part.$unknown) result.$unknown = copy(part.$unknown);
  return result;
}

/** Like `copy`, but several times as fast, because the fields are spelt out. It dominates cached reads. */
export function copyMessage(message: Message): Message {
  const result: Message = {
    $typeName: message.$typeName,
    id: message.id,
    seq: message.seq,
    parentId: message.parentId,
    role: message.role,
    parts: message.parts.map(copyPart),
    status: message.status,
    sidechain: message.sidechain,
    agentId: message.agentId,
    groupId: message.groupId,
    model: message.model,
    finishReason: message.finishReason,
    metadataJson: message.metadataJson,
    newRoot: message.newRoot,
    nextDeltaIndex: message.nextDeltaIndex,
    labels: { ...message.labels },
    redacted: message.redacted,
    embeddedAttachments: message.embeddedAttachments.map(copy),
  };
  if (message.createTime) result.createTime = { ...message.createTime };
  if (message.usage) result.usage = copy(message.usage);
  if (message.providerFields) result.providerFields = copy(message.providerFields);
  if (message.redactTime) result.redactTime = copy(message.redactTime);
  if (message.$unknown) result.$unknown = copy(message.$unknown);
  return result;
}
