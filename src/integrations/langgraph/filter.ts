import { isObject, sameJson } from "../json.js";

const isAmong = (value: unknown, list: unknown) =>
  Array.isArray(list) && list.some((member) => sameJson(value, member));

/** NaN, which is in no order, for what is neither a number nor the text of one. */
const numberOf = (value: unknown): number =>
  typeof value === "number" || (typeof value === "string" && value.trim()) ? Number(value) : Number.NaN;

/** Negative if the value is below the operand. A text that is no number, such as a date, compares as text. */
function compare(value: unknown, operand: unknown): number {
  if (typeof value === "string" && typeof operand === "string" && Number.isNaN(numberOf(operand)))
    return Buffer.compare(Buffer.from(value), Buffer.from(operand));
  return numberOf(value) - numberOf(operand);
}

const OPERATORS = new Map<string, (value: unknown, operand: unknown) => boolean>([
  ["$eq", sameJson],
  ["$ne", (value, operand) => !sameJson(value, operand)],
  ["$gt", (value, operand) => compare(value, operand) > 0],
  ["$gte", (value, operand) => compare(value, operand) >= 0],
  ["$lt", (value, operand) => compare(value, operand) < 0],
  ["$lte", (value, operand) => compare(value, operand) <= 0],
  ["$in", isAmong],
  ["$nin", (value, operand) => !isAmong(value, operand)],
]);

/** Whether a value passes a search's filter: operators, fields with filters of their own, or an equal value. */
export function passes(value: unknown, filter: unknown): boolean {
  if (!isObject(filter)) return sameJson(value, filter);
  return Object.entries(filter).every(([name, operand]) => {
    if (!name.startsWith("$")) return isObject(value) && passes(value[name], operand);
    const operator = OPERATORS.get(name);
    if (!operator) throw new TypeError(`A filter takes ${[...OPERATORS.keys()].join(", ")}, not ${name}`);
    return operator(value, operand);
  });
}
