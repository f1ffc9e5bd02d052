export { TurnstoreSessionStore, type TurnstoreSessionStoreOptions } from "./store.js";
