import { equals } from "@bufbuild/protobuf";
import { type Message, type Part, PartSchema, Role } from "./api.js";

export function holdsToolResults(message: Message): boolean {
  return message.parts.some((part) => part.kind.case === "toolResult");
}

/**
 * Whether a message holds tool results or continues those before it. APIs that allow only text in results
 * send a tool's image as a user message straight after them.
 */
export function belongsToResults(message: Message, afterResults: boolean): boolean {
  if (holdsToolResults(message)) return true;
  return (
    afterResults && message.role === Role.USER && message.parts.some((part) => part.kind.case === "media")
  );
}

/** `afterResults` is `belongsToResults` of the message before. */
export function opensTurn(message: Message, afterResults: boolean): boolean {
  return message.role === Role.USER && !belongsToResults(message, afterResults);
}

export const sameParts = (a: readonly Part[], b: readonly Part[]): boolean =>
  a.length === b.length && a.every((part, at) => equals(PartSchema, part, b[at] as Part));

/** A message's text parts, joined. */
export function textOf({ parts }: { parts: readonly Part[] }): string {
  return parts.reduce((text, { kind }) => (kind.case === "text" ? text + kind.value : text), "");
}
