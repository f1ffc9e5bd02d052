import type { VNode } from "preact";
import { type BranchOrigin, type Conversation, ConversationStatus } from "../../client/index.js";
import { connection } from "../model/connection.js";
import {
  count,
  dollars,
  duration,
  enumLabel,
  fromNow,
  fullTime,
  plural,
  tokenCount,
  totalCost,
} from "../model/display.js";
import { isMissing } from "../model/errors.js";
import { conversationLink, listLink } from "../route.js";
import { useNow, useRead } from "../ui/hooks.js";
import { Badge, Facts } from "../ui/notice.js";

export function StatusBadge({ conversation: { run, status } }: { conversation: Conversation }): VNode {
  if (run) return <Badge tone="live">running</Badge>;
  const tone = status === ConversationStatus.ACTIVE ? "" : "info";
  return <Badge tone={tone}>{enumLabel(ConversationStatus, status)}</Badge>;
}

export function Details({ conversation }: { conversation: Conversation }): VNode {
  const { userId, sessionId, tags, usage, expireTime, branchedFrom, run } = conversation;
  const now = useNow();
  return (
    <>
      <h2>Conversation</h2>
      <Facts
        facts={[
          ["Id", <code>{conversation.id}</code>],
          ["User", userId && <a href={listLink({ user: userId })}>{userId}</a>],
          ["Session", sessionId && <a href={listLink({ session: sessionId })}>{sessionId}</a>],
          ["Assistant", conversation.assistant],
          ["Model", conversation.model],
          ["Tags", tags.length > 0 && tags.map((tag) => <a href={listLink({ tag })}>{tag}</a>)],
          ["Branch of", branchedFrom && <Origin origin={branchedFrom} />],
          ["Messages", count(conversation.chainLength)],
          ["Exchanges", count(conversation.totalExchanges)],
          ["Version", count(conversation.version)],
          ["Created", fullTime(conversation.createTime)],
          ["Updated", fullTime(conversation.updateTime)],
          [
            "Expires",
            expireTime ? <span title={fullTime(expireTime)}>{fromNow(expireTime, now)}</span> : "never",
          ],
          ["Run since", fullTime(run?.startTime)],
        ]}
      />
      {usage && usage.responses > 0 && (
        <>
          <h2>Spent</h2>
          <Facts
            facts={[
              ["Cost", totalCost(usage)],
              ["Of it estimated", usage.estimatedCostNanoUsd > 0 && dollars(usage.estimatedCostNanoUsd)],
              ["Unpriced", usage.unpricedResponses > 0 && plural(usage.unpricedResponses, "response")],
              ["Input tokens", tokenCount(usage, "inputTokens")],
              ["Of them cached", usage.cacheReadTokens > 0 && count(usage.cacheReadTokens)],
              ["Output tokens", tokenCount(usage, "outputTokens")],
              ["Responses", count(usage.responses)],
              ["Mean first token", duration(usage.meanTimeToFirstToken)],
              ["Mean last token", duration(usage.meanTimeToLastToken)],
            ]}
          />
        </>
      )}
    </>
  );
}

/** A link to a branch's source, unless that is gone: its id may have been used again since. */
export function Origin({ origin: { conversationId, uid, messageId } }: { origin: BranchOrigin }): VNode {
  const { value, error } = useRead(
    (signal) => connection.client.getConversation({ conversationId }, { signal }),
    [conversationId],
  );
  if (value ? value.conversation?.uid !== uid : isMissing(error)) return <span>{conversationId} (gone)</span>;
  return <a href={conversationLink({ id: conversationId, message: messageId })}>{conversationId}</a>;
}
