import { create } from "@bufbuild/protobuf";
import { type Timestamp, TimestampSchema } from "@bufbuild/protobuf/wkt";

export function timeAt(microseconds: number): Timestamp {
  return create(TimestampSchema, {
    seconds: BigInt(Math.floor(microseconds / 1e6)),
    nanos: (microseconds % 1e6) * 1000,
  });
}
