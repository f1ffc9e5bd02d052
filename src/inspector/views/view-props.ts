import type { Conversation, Message } from "../../client/index.js";
import type { LiveConversation } from "../model/live-conversation.js";
import type { Place } from "../route.js";

/** What each view of a conversation is given. */
export interface ViewProps {
  live: LiveConversation;
  conversation: Conversation;
  place: Place;
  /** The chain that is shown: the active one, unless the place's message is on another. */
  chain: { leafId: string; messages: Message[]; unloadedId: string };
}

/** What a dialog about one message is given. The message stays as it was when the dialog opened. */
export interface MessageDialogProps {
  conversation: Conversation;
  message: Message;
  onClose: () => void;
}
