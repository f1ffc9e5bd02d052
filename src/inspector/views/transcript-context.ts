import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Message } from "../../client/index.js";
import type { MessageTree } from "../model/tree.js";
import type { Place } from "../route.js";

export type MessageDialog = "branch" | "labels" | "edit" | "redact";

/** What every message of a transcript needs. */
interface TranscriptContextValue {
  tree: MessageTree;
  /** How the run was stopped that left a message's calls open, if it was. */
  stopLabel: (message: Message) => string | undefined;
  /** Called when a call without a result is shown. */
  onOpenCall: () => void;
  place: Place;
  openDialog: (name: MessageDialog, message: Message) => void;
}

export const TranscriptContext = createContext<TranscriptContextValue | undefined>(undefined);

export const useTranscript = () => useContext(TranscriptContext) as TranscriptContextValue;
