import { invalid, quote } from "../domain/errors.js";
import { isObject, type Json, JsonNumber, type JsonObject } from "./json.js";

/**
 * A value in a caller's JSON, with its path. Getters accept any value. `object`, `list`, `string` and the
 * like throw an error that names the path if the value has the wrong type.
 */
export class Input {
  constructor(
    readonly value: Json | undefined,
    /** Its key or index in `parent` or, with none, its whole path. */
    private readonly step: string | number,
    private readonly parent?: Input,
  ) {}

  /** Built on demand, since it is rarely needed but for an error. */
  get path(): string {
    const { parent, step } = this;
    if (!parent) return String(step);
    return typeof step === "number" ? `${parent.path}[${step}]` : `${parent.path}.${step}`;
  }

  get(key: string): Input {
    return new Input(isObject(this.value) ? this.value.get(key) : undefined, key, this);
  }

  at(...keys: string[]): Input {
    return keys.reduce<Input>((input, key) => input.get(key), this);
  }

  /** Null counts as absent, because SDKs dump their unset fields so. */
  get present(): boolean {
    return this.value !== undefined && this.value !== null;
  }

  /** Whether any of these keys is present. */
  has(...keys: string[]): boolean {
    return keys.some((key) => this.get(key).present);
  }

  hasType(pattern: RegExp): boolean {
    return pattern.test(this.get("type").text ?? "");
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
    return this.value.map((item, index) => new Input(item, index, this));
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

  /** Looks up this message's role in any letter case, and changes the JSON to the lower-case spelling. */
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
