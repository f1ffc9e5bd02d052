// Not protobuf-es's encoder, which adds a character at a time and so takes gigabytes for a large file.
export { fromUint8Array as base64Encode } from "js-base64";
