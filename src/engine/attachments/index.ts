import type { StartFeature } from "../services.js";
import { attachMessages } from "./attach.js";
import { freeBlob } from "./blobs.js";
import { downloadAttachment, getAttachment, uploadAttachment } from "./handlers.js";
import { listUploads } from "./list-uploads.js";
import { ownedAttachments } from "./owned.js";
import { passToNewOwner } from "./owner-change.js";
import { sweepReference, sweepRelease, sweepUpload } from "./review.js";

export const attachments: StartFeature = (services) => ({
  handlers: { uploadAttachment, downloadAttachment, getAttachment, listUploads },
  owned: ownedAttachments(services),
  sweep: {
    attachment: (due, counts) => sweepUpload(services, due, counts),
    reference: (due, counts) => sweepReference(services, due, counts),
    release: (due, counts) => sweepRelease(services, due, counts),
    async blob({ name }, counts) {
      const freed = await freeBlob(services, name, services.clock.now());
      counts.freedRecords += freed;
      return false;
    },
  },
  onMessages: attachMessages,
  onOwnerChange: passToNewOwner,
});
