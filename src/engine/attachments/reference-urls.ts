// In a UI message a file is a URL. With `media_by_reference`, an attachment is given and taken as a reference URL.

import { Format, type Media, type Message } from "../../common/api.js";
import { parseReferenceUrl, referenceUrl } from "../../common/attachments.js";
import { mapHolders, mediaOf, withMedia } from "../../domain/attachments.js";
import { invalid } from "../../domain/errors.js";
import { ANY_FILE } from "../../formats/media.js";

/** `prefix` is the path to the two fields in the request. */
export function checkReferenceFormat(
  prefix: string,
  { format, mediaByReference }: { format: Format; mediaByReference: boolean },
): void {
  if (mediaByReference && format && format !== Format.AI_SDK_UI)
    throw invalid(
      `${prefix}media_by_reference`,
      "is set together with a provider's format, which always has the bytes; only ai-sdk-ui takes it",
    );
}

const mapSources = (message: Message, change: (media: Media) => Media["source"] | undefined): Message =>
  mapHolders(message, (holder) => {
    const media = mediaOf(holder);
    const source = media && change(media);
    return source ? withMedia(holder, { ...media, source }) : holder;
  });

export const withReferenceUrls = (message: Message): Message =>
  mapSources(message, ({ source, mediaType }) =>
    source.case === "attachmentId"
      ? { case: "url", value: referenceUrl({ mediaType: mediaType || ANY_FILE, attachmentId: source.value }) }
      : undefined,
  );

export const withAttachmentIds = (message: Message): Message =>
  mapSources(message, ({ source }) => {
    const reference = source.case === "url" ? parseReferenceUrl(source.value) : undefined;
    return reference && { case: "attachmentId", value: reference.attachmentId };
  });
