import type { DescEnum, DescField } from "@bufbuild/protobuf";
import { FormatSchema, type ProviderFields } from "../common/api.js";
import { measureJson } from "../common/json-scan.js";
import { limits } from "../common/limits.js";
import { invalid, overLimit, quote } from "./errors.js";

export function sizeText(bytes: number): string {
  if (bytes % 2 ** 20 === 0) return `${bytes / 2 ** 20} MiB`;
  return bytes % 1024 === 0 ? `${bytes / 1024} KiB` : `${bytes} bytes`;
}

export function checkBytes(field: string, size: number, most: number): void {
  if (size > most)
    throw overLimit(field, `is ${size} bytes, over the limit of ${sizeText(most)}; shorten it`);
}

export function checkSize(field: string, text: string, most: number): void {
  if (text.length * 3 > most) checkBytes(field, Buffer.byteLength(text), most);
}

export function checkCount(field: string, count: number, most: number): void {
  if (count > most) throw overLimit(field, `has ${count} entries, over the limit of ${most}; send fewer`);
}

export function checkId(field: string, id: string): void {
  if (id === "") throw invalid(field, `is empty; give 1 to ${limits.idBytes} bytes`);
  if (id.length * 3 > limits.idBytes && Buffer.byteLength(id) > limits.idBytes) {
    throw invalid(field, `is over the limit of ${limits.idBytes} bytes for an id; shorten it`);
  }
  if (/[\p{Cc}\p{Cs}]/u.test(id)) {
    throw invalid(field, `${quote(id)} has a control character or a lone surrogate; remove it`);
  }
}

export function checkOptionalId(field: string, id: string | undefined): void {
  if (id) checkId(field, id);
}

/** Enums are open on the wire, so a number that the schema lacks gets this far. */
export function checkEnum(field: string, schema: DescEnum, value: number, required = false): void {
  if (schema.values.some(({ number }) => number === value) && !(required && value === 0)) return;
  const names = schema.values.slice(1).map(({ name }) => name);
  throw invalid(
    field,
    `${value === 0 ? "is missing" : `${value} is unknown`}; use one of ${names.join(", ")}`,
  );
}

/** Those of a message's changeable fields that an update mask names. `*` names them all. */
export function namedInMask<Name extends string>(
  fields: Record<NoInfer<Name>, DescField>,
  changeable: readonly Name[],
  paths: readonly string[],
): Name[] {
  const known = changeable.map((name) => fields[name].name);
  const unknown = paths.find((path) => path !== "*" && !known.includes(path));
  if (unknown !== undefined)
    throw invalid("update_mask", `${quote(unknown)} cannot be changed; name any of ${known.join(", ")}`);
  return changeable.filter((name) => paths.includes("*") || paths.includes(fields[name].name));
}

export function checkJson(field: string, json: string, most: number = limits.messageBytes): void {
  checkSize(field, json, most);
  if (measureJson(json).depth > limits.jsonDepth)
    throw overLimit(field, `nests deeper than the limit of ${limits.jsonDepth}; flatten it`);
  try {
    JSON.parse(json);
  } catch {
    throw invalid(field, `${quote(json)} is not JSON; send a JSON value as text`);
  }
}

export function checkJsonObject(field: string, json: string, most?: number): void {
  checkJson(field, json, most);
  if (!json.trimStart().startsWith("{")) throw invalid(field, "is not a JSON object; send one as text");
}

export function checkMetadata(field: string, json: string): void {
  if (json) checkJson(field, json, limits.metadataBytes);
}

export function checkProviderFields(field: string, fields: ProviderFields | undefined): void {
  if (!fields) return;
  checkEnum(`${field}.format`, FormatSchema, fields.format);
  checkJsonObject(`${field}.json`, fields.json);
}

/** The size of a page: the default for 0, and never more than the most. */
export const pageSize = (asked: number, usual: number, most: number): number =>
  Math.min(asked || usual, most);
