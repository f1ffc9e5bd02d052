// What the workload writes explains itself. Each message has a mark, unique in the history, as its group id.
// Each write that can adds its request id to the working state, which so becomes a journal of what was applied.
import type { Message, WorkingState } from "../../../src/common/api.js";

export const markOf = ({ groupId }: Message) => groupId;

export const journalChanges = (requestId: string) => [
  { change: { case: "setVariable" as const, value: { name: requestId, valueJson: "9007199254740993" } } },
  { change: { case: "incrementSequence" as const, value: {} } },
];

export const journalOf = (state: WorkingState | undefined) => state?.variables.map(({ name }) => name) ?? [];

/** A live reply's deltas, by its mark. */
export const deltasOf = (mark: string) => [0, 1, 2, 3].map((index) => `${mark} ${index} 🙂;`);

export const replyText = ({ parts }: Message) => parts.map(({ kind }) => kind.value).join("");

export const deltasIn = (message: Message) => replyText(message).split(";").length - 1;

/** Some messages hold a secret, which names their mark. Only those are updated and redacted. */
export const secretOf = (mark: string) => `<secret ${mark}>`;

/** The marks of the secrets in a text. */
export const secretsIn = (text: string) =>
  [...text.matchAll(/<secret ([^>]+)>/g)].map(([, mark]) => mark as string);

export const holdsSecret = (message: Message) => secretsIn(replyText(message)).length > 0;

/** These end only by a DeleteConversation that names their uid, and the first of them never does. */
export const keptIds = ["kept-0", "kept/1", "kept-é"];

/** These also have users, sessions and lifetimes. */
export const briefIds = ["brief-0", "brief-1", "brief-2", "brief-3"];

export const allIds = [...keptIds, ...briefIds];
export const userIds = ["ann", "bo"];
export const sessionIds = ["s0", "s1"];

/** A file says whose it is. One that is written inline is large enough to become an attachment. */
export const fileOf = (tenant: string, name: string, size = 70_000) =>
  Buffer.alloc(size, `<file ${name} of ${tenant}>`);

/** The names of the files whose bytes are in a text. */
export const filesIn = (text: string) =>
  [...text.matchAll(/<file (\S+) of /g)].map(([, name]) => name as string);
