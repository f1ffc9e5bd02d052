import { type ErrorDetail, ErrorReason } from "../common/api.js";

export type ErrorFacts = Partial<Omit<ErrorDetail, "$typeName" | "$unknown" | "reason">>;

/** Any failure with a reason in the contract. The server turns the reason into a wire code. */
export class TurnstoreError extends Error {
  override readonly name = "TurnstoreError";

  constructor(
    readonly reason: ErrorReason,
    message: string,
    readonly facts: ErrorFacts = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function hasReason(error: unknown, reason: ErrorReason): error is TurnstoreError {
  return error instanceof TurnstoreError && error.reason === reason;
}

/** An error about one field of the request: `field: problem`. */
export function fieldError(reason: ErrorReason, field: string, problem: string): TurnstoreError {
  return new TurnstoreError(reason, `${field}: ${problem}`, { field });
}

export function invalid(field: string, problem: string): TurnstoreError {
  return fieldError(ErrorReason.INVALID_ARGUMENT, field, problem);
}

export function overLimit(field: string, problem: string): TurnstoreError {
  return fieldError(ErrorReason.LIMIT_EXCEEDED, field, problem);
}

export function dataLoss(what: string): TurnstoreError {
  return new TurnstoreError(ErrorReason.DATA_LOSS, `${what}; restore it from a backup, or delete it`);
}

export const shuttingDown = (): TurnstoreError =>
  new TurnstoreError(ErrorReason.SHUTTING_DOWN, "the server is shutting down; retry, or use another replica");

/** A caller's string inside an error message: quoted, short, and safe in a header or a terminal. */
export function quote(text: string): string {
  const short = text.length > 80 ? `${text.slice(0, 80).toWellFormed()}…` : text;
  return JSON.stringify(short).replace(
    /[\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export const bothGiven = (field: string, other: string): TurnstoreError =>
  invalid(field, `is set together with ${other}; give one of them`);
