import { type DescMessage, fromBinary, type MessageShape } from "@bufbuild/protobuf";

/** A response that is already in wire form, so that stored bytes go out undecoded and shared ones once. */
export class Encoded<Desc extends DescMessage> {
  #message: MessageShape<Desc> | undefined;

  constructor(
    readonly schema: Desc,
    readonly bytes: Uint8Array,
  ) {}

  /** Decoded on first use, and shared: do not change it. */
  get message(): MessageShape<Desc> {
    this.#message ??= fromBinary(this.schema, this.bytes);
    return this.#message;
  }
}
