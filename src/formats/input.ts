import { invalid, quote } from "../domain/errors.js";
import { isObject, type Json, JsonNumber, type JsonObject } from "./json.js";

/** A place in a caller's JSON. Getters look without judging; methods insist, and name the path. */
export class Input {
  constructor(
    readonly value: Json | undefined,
    readonly path: string,
  ) {}

  get(key: string): Input {
    return new Input(isObject(this.value) ? this.value.get(key) : undefined, `${this.path}.${key}`);
  }

  /** Null counts as absent, because SDKs dump their unset fields so. */
  get present(): boolean {
    return this.value !== undefined && this.value !== null;
  }

  get isList(): boolean {
    return Array.isArray(this.value);
  }

  get text(): string | undefined {
    return typeof this.value === "string" ? this.value : undefined;
  }

  /** The list's items; none if it is not a list. */
  get items(): Input[] {
    if (!Array.isArray(this.value)) return [];
    return this.value.map((item, index) => new Input(item, `${this.path}[${index}]`));
  }

  object(): JsonObject {
    return isObject(this.value) ? this.value : this.expected("an object");
  }

  list(): Input[] {
    return this.isList ? this.items : this.expected("a list");
  }

  string(): string {
    return this.text ?? this.expected("a string");
  }

  nonEmpty(): string {
    return this.text || this.expected("a string that is not empty");
  }

  /** A number of tokens; 0 if absent. */
  count(): bigint {
    if (!this.present) return 0n;
    const count = this.value instanceof JsonNumber ? Number(this.value.text) : Number.NaN;
    return Number.isSafeInteger(count) && count >= 0 ? BigInt(count) : this.expected("a count");
  }

  /** Looks up this message's role, and respells it in lower case so that its case is not kept. */
  role<T>(roles: Readonly<Record<string, T>>): T {
    const message = this.object();
    const role = this.get("role");
    const name = role.text?.toLowerCase() ?? "";
    if (!Object.hasOwn(roles, name)) role.expected(`one of ${Object.keys(roles).join(", ")}`);
    message.set("role", name);
    return roles[name] as T;
  }

  expected(what: string): never {
    throw invalid(this.path, `must be ${what}, but is ${describe(this.value)}`);
  }
}

function describe(value: Json | undefined): string {
  if (value === undefined) return "missing";
  if (typeof value === "string") return quote(value);
  if (value instanceof JsonNumber) return value.text.slice(0, 40);
  if (Array.isArray(value)) return "a list";
  return isObject(value) ? "an object" : String(value);
}
