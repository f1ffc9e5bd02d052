import { base64Decode } from "@bufbuild/protobuf/wire";
import { base64Encode } from "../common/base64.js";

// Bedrock's JSON has bytes in base64, and AWS's SDK takes and gives them raw. Given base64, it would encode it again.

type Members = Record<string, unknown>;

const isObject = (value: unknown): value is Members => typeof value === "object" && value !== null;

/** JSON text for `FORMAT_BEDROCK`, from a request, a message, a response or an event of AWS's SDK. */
export function toBedrockJson(value: unknown): string {
  return JSON.stringify(value, function (this: Members, key, member) {
    // `member` has been through a Buffer's own toJSON.
    const raw = this[key];
    return raw instanceof Uint8Array ? base64Encode(raw) : member;
  });
}

/** The fields of a Converse request for AWS's SDK, from JSON text in `FORMAT_BEDROCK`. */
export function fromBedrockJson<Request = Members>(json: string): Request {
  const body = JSON.parse(json);
  decodeBytes([body.system, body.messages]);
  return body;
}

function decodeBytes(holder: unknown, holderKey = ""): void {
  for (const [key, value] of isObject(holder) ? Object.entries(holder) : []) {
    const isBytes = key === "redactedContent" || (key === "bytes" && holderKey === "source");
    if (isBytes && typeof value === "string") {
      // With toJSON, the body can still be sent over plain HTTP.
      (holder as Members)[key] = Object.defineProperty(base64Decode(value), "toJSON", { value: () => value });
    } else if (key !== "input" && key !== "json") {
      // Those two hold a tool's own JSON.
      decodeBytes(value, key);
    }
  }
}
