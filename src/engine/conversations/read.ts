import { ErrorReason } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { expiresAt, nextDeadline } from "../../domain/expiry.js";
import type { Head } from "../../domain/records.js";
import type { Address } from "../../storage/layout.js";
import type { Call } from "../call.js";
import type { Services } from "../services.js";
import { View } from "../tree/view.js";
import { addressOf, notFound, requireHead } from "./address.js";

/** A lapse or an expiry is committed before it is shown, so that replicas with different clocks agree on it. */
export async function withDeadlinesApplied(
  { clock, queue }: Services,
  address: Address,
  head: Head | undefined,
): Promise<Head | undefined> {
  if (!head || nextDeadline(head) > clock.now()) return head;
  try {
    // Every decision begins by applying the deadlines that have passed.
    return await queue.bypass(address, (tx) => tx.head);
  } catch (error) {
    if (!hasReason(error, ErrorReason.STORAGE_FULL)) throw error;
    return expiresAt(head) > clock.now() ? head : undefined;
  }
}

export async function currentHead(services: Services, address: Address): Promise<Head | undefined> {
  return withDeadlinesApplied(services, address, (await services.heads.load(address))?.value);
}

/** Reads a conversation as of its current head, whoever owns it. Undefined if there is none. */
export async function tryRead<Result>(
  services: Services,
  address: Address,
  { signal }: Partial<Call>,
  use: (view: View) => Promise<Result>,
): Promise<Result | undefined> {
  const run = (view: View): Promise<Result> => use(view).finally(() => view.reader.close());
  const head = await currentHead(services, address);
  if (!head) return undefined;
  const view = new View(services, address, head, { signal });
  const treeUnchanged = async (): Promise<boolean> =>
    !view.sawAbsence || (await services.heads.load(address))?.value.tree === head.tree;
  try {
    const result = await run(view);
    if (await treeUnchanged()) return result;
  } catch (error) {
    if (!hasReason(error, ErrorReason.DATA_LOSS) && (await treeUnchanged())) throw error;
  }
  // Either a record is damaged or a write overtook this read. Reading in the write queue tells which.
  return services.queue.submit(
    address,
    ({ head, batch }) => head && run(new View(services, address, head, { uncommitted: batch, signal })),
  );
}

/** Reads a conversation that must exist and be the caller's. */
export async function read<Result extends object>(
  services: Services,
  call: Call,
  id: string,
  use: (view: View) => Promise<Result>,
): Promise<Result> {
  const address = addressOf(call.caller, id);
  await services.pace.turn();
  const result = await tryRead(services, address, call, (view) => {
    requireHead(call.caller, address, view.head);
    return use(view);
  });
  if (!result) throw notFound(address);
  return result;
}
