import { create, toJsonString } from "@bufbuild/protobuf";
import { CheckResponseSchema, type Damage, DamageSchema, type Turnstore } from "../../client/node.js";
import { escapeControls, type Io, printIfRead, tell } from "../terminal.js";
import { counted } from "../view/wording.js";

export async function check(
  client: Turnstore,
  { tenant, json }: { tenant?: string; json?: boolean },
  io: Io,
): Promise<void> {
  let totals = create(CheckResponseSchema);
  let damaged = 0;
  for await (totals of client.admin.check({ tenant })) {
    for (const damage of totals.damaged) {
      damaged++;
      const line = json ? toJsonString(DamageSchema, damage) : describe(damage);
      // The exit code must tell of damage even if the reader has left.
      await printIfRead(io.stdout, `${escapeControls(line)}\n`);
    }
  }
  const checked = `${counted(totals.checkedConversations, "conversation")}, ${counted(Number(totals.checkedMessages), "message")} and ${counted(totals.checkedSessions, "session")}`;
  if (damaged > 0)
    throw new Error(`checked ${checked}: ${damaged} damaged; restore from a backup, or delete`);
  tell(io, `Checked ${checked}: no damage.`);
}

function describe({ tenant, conversationId, sessionId, cause }: Damage): string {
  const what = conversationId ? `conversation ${conversationId}` : `session ${sessionId}`;
  return `${what} (tenant ${tenant}): ${cause}`;
}
