export { type StateAccessorOptions, TurnstoreStateAccessor } from "./state-accessor.js";
