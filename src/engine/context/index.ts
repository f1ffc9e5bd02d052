import type { StartFeature } from "../services.js";
import { getContext } from "./get-context.js";
import { SentContexts } from "./sent-contexts.js";

export const context: StartFeature = ({ cacheBytes }) => {
  const sent = new SentContexts(Math.ceil(cacheBytes / 2));
  return { handlers: { getContext: (services, request, call) => getContext(services, sent, request, call) } };
};
