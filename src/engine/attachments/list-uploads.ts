import { create } from "@bufbuild/protobuf";
import { ListUploadsResponseSchema } from "../../common/api.js";
import { checkOptionalId, pageSize } from "../../domain/checks.js";
import { Index, parseEntry, scopePrefix, under } from "../../storage/layout.js";
import { userFor } from "../call.js";
import { badToken } from "../records/paging.js";
import { ignoringDamage } from "../records/salvage.js";
import { firstPage } from "../records/store.js";
import type { Handler } from "../services.js";
import { describe, StoredAttachment } from "./record.js";

/** A page covers so many of the owner's attachments, and has those of them that are unused uploads. */
export const listUploads: Handler<"listUploads"> = async (services, request, { caller }) => {
  const { pageToken } = request;
  checkOptionalId("user_id", request.userId);
  if (pageToken && !/^[\da-f]{14}\/[!-~]{1,400}$/.test(pageToken)) throw badToken("page_token");
  const userId = userFor(caller, "user_id", request.userId);
  const prefix = scopePrefix(Index.attachments, caller.tenant, { userId });
  const limit = pageSize(request.pageSize, 100, 1000);
  const entries = await firstPage(
    services.store.entries({ ...under(prefix), after: prefix + pageToken }, limit + 1),
  );
  const uploadAt = async (entry: string) => {
    const stored = new StoredAttachment(services, caller.tenant, parseEntry(entry).id);
    const record = await ignoringDamage(() => stored.load());
    if (!record || record.keepUntilMs <= services.clock.now()) return [];
    return record.uploadReferenced && (await stored.isReferenced()) ? [] : [describe(stored.id, record)];
  };
  return create(ListUploadsResponseSchema, {
    attachments: (await Promise.all(entries.slice(0, limit).map(uploadAt))).flat(),
    nextPageToken: entries.length > limit ? entries[limit - 1]?.slice(prefix.length) : "",
  });
};
