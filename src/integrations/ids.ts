import { limits } from "../common/limits.js";

/** The name if the server takes it as an id, else "", which leaves the field unset. */
export const asId = (name: unknown): string =>
  typeof name === "string" && !/\p{C}/u.test(name) && new TextEncoder().encode(name).length <= limits.idBytes
    ? name
    : "";
