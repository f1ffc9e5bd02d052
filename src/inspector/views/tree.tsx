import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { MessageStatus } from "../../client/index.js";
import { enumLabel, plural, preview, roleOf } from "../model/display.js";
import { type GraphRow, layOutTree } from "../model/graph.js";
import { historyEntry } from "../model/history.js";
import { conversationLink } from "../route.js";
import { useRemembered } from "../ui/hooks.js";
import { Badge } from "../ui/notice.js";
import { VirtualList } from "../ui/virtual-list.js";
import { Origin } from "./details.js";
import type { ViewProps } from "./view-props.js";

const rowHeight = 30;
const laneWidth = 18;

const keyOf = ({ message }: GraphRow) => message?.id ?? "";

export function TreeView({ live, conversation, place }: ViewProps): VNode | null {
  const { tree, headId, isFullyLoaded } = live;
  const origin = conversation.branchedFrom;
  const [unfolded, setUnfolded] = useRemembered(`unfolded ${conversation.uid}`, new Set<string>());
  const rows = useMemo(
    () =>
      isFullyLoaded
        ? layOutTree(tree, headId, new Set([place.message, origin?.messageId ?? ""]), unfolded)
        : [],
    [tree, tree.structureVersion, headId, isFullyLoaded, place.message, unfolded],
  );
  const index = useMemo(
    () => (place.message ? rows.findIndex((row) => keyOf(row) === place.message) : -1),
    [rows],
  );
  if (!isFullyLoaded) return null;

  const renderRow = (row: GraphRow) => {
    const id = keyOf(row);
    const message = tree.get(id);
    return (
      <div
        class={`reading row node ${row.line}`}
        aria-current={(message && id === place.message) || undefined}
      >
        <Lanes row={row} />
        {!message ? (
          <span class="muted" tabIndex={-1} data-row>
            Start
          </span>
        ) : row.folded > 0 ? (
          <button type="button" class="more" onClick={() => setUnfolded(new Set(unfolded).add(id))} data-row>
            {plural(row.folded, "more message")}
          </button>
        ) : (
          <a class="row" href={conversationLink({ id: place.id, message: id })} data-row>
            <span class={`role ${roleOf(message)}`}>{roleOf(message)}</span>
            {message.sidechain && <Badge tone="sidechain">{message.agentId || "sidechain"}</Badge>}
            <bdi class="hint">{preview(message)}</bdi>
            {message.status !== MessageStatus.COMPLETE && (
              <Badge tone="warning">{enumLabel(MessageStatus, message.status)}</Badge>
            )}
            {id === headId && <Badge tone="accent">head</Badge>}
          </a>
        )}
        {origin?.messageId === id && (
          <Badge tone="origin">
            <span class="wide-only">branched </span>from <Origin origin={origin} />
          </Badge>
        )}
      </div>
    );
  };
  return (
    <>
      <p class="reading legend">
        <span class="active">Active chain</span>
        <span class="other">Alternative</span>
        <span class="sidechain">Sub-agent</span>
      </p>
      <VirtualList
        label="Tree"
        scrollKey={historyEntry()}
        items={rows}
        keyOf={keyOf}
        rowHeight={rowHeight}
        target={{ name: place.message, index }}
      >
        {renderRow}
      </VirtualList>
    </>
  );
}

function Lanes({ row: { message, passing, forks, line, below, folded } }: { row: GraphRow }): VNode {
  const xOf = (lane: number) => (lane + 0.5) * laneWidth;
  const x = xOf(passing.length);
  const y = rowHeight / 2;
  return (
    <svg class="lanes" width={x + laneWidth / 2} height={rowHeight} aria-hidden="true">
      {forks && <path class={line} d={`M${x - laneWidth} 0Q${x - laneWidth} ${y} ${x} ${y}`} />}
      {passing.map((passes, lane) => passes && <path class={passes} d={`M${xOf(lane)} 0V${rowHeight}`} />)}
      {folded > 0 ? (
        <path class={`${line} dotted`} d={`M${x} 0V${rowHeight}`} />
      ) : (
        <>
          {message && !forks && <path class={line} d={`M${x} 0V${y}`} />}
          {below && <path class={below} d={`M${x} ${y}V${rowHeight}`} />}
          <circle class={line} cx={x} cy={y} r={message ? 4 : 2} />
        </>
      )}
    </svg>
  );
}
