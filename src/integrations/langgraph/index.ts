export { TurnstoreSaver, type TurnstoreSaverOptions } from "./saver.js";
export { TurnstoreStore, type TurnstoreStoreOptions } from "./store.js";
