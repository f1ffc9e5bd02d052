export { TurnstoreStateAccessor, type TurnstoreStateAccessorOptions } from "./state-accessor.js";
