import { create } from "@bufbuild/protobuf";
import { FieldMaskSchema } from "@bufbuild/protobuf/wkt";
import { type Conversation, ConversationSchema } from "../../common/api.js";
import { applySettings, isBesideHead, pathOf, type Setting, withSettings } from "../../domain/settings.js";
import type { Draft } from "./draft.js";

/** Sets the named settings, and reports them in the version's event. */
export async function changeSettings(
  draft: Draft,
  from: Conversation,
  names: readonly Setting[],
): Promise<void> {
  if (names.length === 0) return;
  const touchesRecord = names.some(isBesideHead);
  const beside = touchesRecord ? await draft.settings() : create(ConversationSchema);
  applySettings(draft.head, beside, from, names);
  if (touchesRecord) draft.saveSettings(beside);
  const { event } = draft;
  event.conversation = withSettings(event.conversation ?? create(ConversationSchema), from, names);
  event.updateMask = create(FieldMaskSchema, {
    paths: [...new Set([...(event.updateMask?.paths ?? []), ...names.map(pathOf)])],
  });
}
