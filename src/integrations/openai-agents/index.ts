export { TurnstoreSession, type TurnstoreSessionOptions } from "./session.js";
