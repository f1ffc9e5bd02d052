import type { DescField, DescMessage, MessageShape } from "@bufbuild/protobuf";
import { decode, withEncoded } from "../../wire/index.js";

const NO_FIELDS = new Uint8Array();

/** A response in wire form, so that stored bytes go out undecoded and a shared frame is encoded once. */
export class Encoded<Desc extends DescMessage> {
  #message: MessageShape<Desc> | undefined;

  constructor(
    readonly schema: Desc,
    readonly bytes: Uint8Array,
  ) {}

  /** A message with only one field set, to values that are encoded already. */
  static ofField<Desc extends DescMessage>(
    schema: Desc,
    field: DescField,
    values: readonly Uint8Array[],
  ): Encoded<Desc> {
    return new Encoded(schema, withEncoded(NO_FIELDS, field, values));
  }

  /** Decoded on first use, and shared: do not change it. */
  get message(): MessageShape<Desc> {
    this.#message ??= decode(this.schema, this.bytes);
    return this.#message;
  }
}
