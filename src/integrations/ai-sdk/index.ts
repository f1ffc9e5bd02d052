export type { Generate, GenerateContext } from "./answer.js";
export { type Alternatives, type ChatReplyOptions, type SaveOptions, TurnstoreChats } from "./chats.js";
export type { LoadOptions } from "./files.js";
export type { ResumeOptions } from "./resume.js";
export type { StoredMessage } from "./stopped.js";
export type { Submission } from "./submission.js";
