import {
  type DescField,
  type DescMessage,
  type DescOneof,
  fromJson,
  type JsonValue,
} from "@bufbuild/protobuf";
import { bothGiven, invalid, quote, type TurnstoreError } from "./errors.js";

/** The decoder's own limit, past which its error stands. */
const MAX_DEPTH = 100;

/** Advice to add to a fault, by the full name of the message type that it is in. */
type Hints = Readonly<Record<string, string>>;

/** Finds the value that protobuf's JSON decoder refused, since its error has no path and no advice. */
export function jsonFault(
  schema: DescMessage,
  json: JsonValue,
  path: string,
  hints: Hints = {},
  depth = 0,
): TurnstoreError | undefined {
  if (depth >= MAX_DEPTH) return undefined;
  const hint = hints[schema.typeName] ?? "";
  if (typeof json !== "object" || json === null || Array.isArray(json))
    return invalid(path || "request", `must be an object (${schema.name})${hint}`);
  const chosen = new Map<DescOneof, string>();
  for (const [key, value] of Object.entries(json)) {
    const field = schema.fields.find(({ name, jsonName }) => key === name || key === jsonName);
    if (!field) {
      const names = schema.fields.map(({ jsonName }) => jsonName).join(", ") || "none";
      return invalid(
        path || "request",
        `${quote(key)} is not a field of ${schema.name}, which has ${names}${hint}`,
      );
    }
    if (value === null) continue;
    const at = path ? `${path}.${field.name}` : field.name;
    const rival = field.oneof && chosen.get(field.oneof);
    if (rival) return bothGiven(at, rival);
    if (field.oneof) chosen.set(field.oneof, field.name);
    const isList = field.fieldKind === "list";
    if (isList && !Array.isArray(value)) return invalid(at, "must be an array");
    for (const [index, item] of (isList ? (value as JsonValue[]) : [value]).entries()) {
      const fault = valueFault(field, item, isList ? `${at}[${index}]` : at, hints, depth);
      if (fault) return fault;
    }
  }
  return undefined;
}

function valueFault(
  field: DescField,
  value: JsonValue,
  path: string,
  hints: Hints,
  depth: number,
): TurnstoreError | undefined {
  // Well-known types are written as strings.
  if (field.message && !field.message.typeName.startsWith("google.protobuf."))
    return jsonFault(field.message, value, path, hints, depth + 1);
  try {
    fromJson(field.parent, { [field.name]: field.fieldKind === "list" ? [value] : value });
    return undefined;
  } catch (error) {
    return invalid(path, problemOf(field, value, error as Error, hints));
  }
}

function problemOf(field: DescField, value: JsonValue, error: Error, hints: Hints): string {
  if (field.enum) {
    const names = field.enum.values.flatMap(({ name, number }) => (number === 0 ? [] : [name]));
    return `must be one of ${names.join(", ")}${hints[field.parent.typeName] ?? ""}`;
  }
  if (/(json|arguments)$/.test(field.name) && typeof value !== "string")
    return "must be a string that holds the JSON text";
  switch (field.message?.name) {
    case "Duration":
      return 'must be a number of seconds, such as "90s"';
    case "Timestamp":
      return 'must be a time such as "2026-01-31T12:00:00Z"';
    case "FieldMask":
      return 'must be one string of lowerCamelCase names, such as "title,metadataJson"';
    default:
      return error.message
        .replace(/^cannot decode .*? from JSON: (list item #1: )?/, "")
        .replace(/\p{Cc}+/gu, " ");
  }
}
