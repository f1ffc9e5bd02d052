// What the server's formats and the clients' integrations must spell alike in a message's provider fields.

/** Marks that tell the writer which of several spellings to use, such as a list for a lone text. */
export const FORM = "$form";
/** Keys that the writer writes and the original lacked. */
export const ABSENT = "$absent";

/** The type of the AI SDK's UI part that begins a step. */
export const STEP_START = "step-start";
/** These keys of a UI tool part go with the result, so that a stored call stays the same once it is answered. */
export const RESULT_KEYS = [
  "state",
  "output",
  "errorText",
  "preliminary",
  "approval",
  "resultProviderMetadata",
];
