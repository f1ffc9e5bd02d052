import { create } from "@bufbuild/protobuf";
import { Format, ProviderFieldsSchema } from "../../common/api.js";
import { Input } from "../../formats/input.js";
import { type JsonObject, object, stringifyJson } from "../../formats/json.js";
import type { Notes } from "./notes.js";
import type { Draft, Node } from "./source.js";
import { idOf, omit, unquote } from "./values.js";

const mediaKeys = ["image", "images", "video", "videos", "audio", "audios"];

const isText = (column: Input) => column.text !== undefined;
/** A data set that has been through CSV has its lists as JSON text. */
export const holdsList = (column: Input) => unquote(column).isList;
const isBlank = (column: Input) => column.text === "" || (column.isList && column.items.length === 0);

/** The columns of a row. Those that are not taken become its metadata, so that none is lost. */
export class Columns {
  readonly rest: JsonObject;

  constructor(
    readonly row: Input,
    private readonly notes: Notes,
  ) {
    this.rest = omit(row);
  }

  /** Of the columns with these names, the first that `fits`. A blank one counts only if there is no other. */
  take(keys: string[], fits: (column: Input) => boolean = () => true): Input {
    const { row } = this;
    const fitting = keys.filter((key) => row.has(key) && fits(row.get(key)));
    const taken = fitting.find((key) => !isBlank(row.get(key))) ?? fitting[0];
    for (const key of keys.filter((key) => row.has(key))) {
      if (key === taken || isBlank(row.get(key))) this.rest.delete(key);
      else this.notes.add(`the column "${key}" is not read, and is kept as metadata`);
    }
    return taken ? row.get(taken) : new Input(undefined, "");
  }
}

/**
 * What a row of a ShareGPT or Alpaca data set holds beside its turns, in LLaMA-Factory's columns. A preference
 * pair becomes a fork with the chosen answer active.
 */
export function readRow(
  columns: Columns,
  turns: Node[],
  readAnswer: (answer: Input) => Omit<Node, "id">,
  notes: Notes,
): Draft {
  const { row } = columns;
  const answers = ["rejected", "chosen"].flatMap((id) => {
    // A list is a whole conversation, and not an answer to this one.
    const answer = columns.take([id], ({ isList }) => !isList);
    return answer.present ? { ...readAnswer(answer), id, parentId: turns.at(-1)?.id } : [];
  });
  if (mediaKeys.some((key) => row.get(key).text || row.get(key).items.length > 0)) {
    notes.add("the media files that it names are not read");
  }
  const tools = unquote(columns.take(["tools"], holdsList)).items.map((tool) =>
    tool.has("function") ? tool.object() : object({ type: "function", function: tool.object() }),
  );
  const json = stringifyJson(object({ tools }));
  return {
    conversation: {
      id: idOf(columns.take(["id"])),
      userId: idOf(columns.take(["user_id"])),
      title: columns.take(["title"], isText).text,
      providerFields:
        tools.length > 0 ? [create(ProviderFieldsSchema, { format: Format.OPENAI_CHAT, json })] : [],
    },
    system: columns.take(["system", "system_prompt"], isText).text,
    metadata: columns.rest,
    nodes: [...turns, ...answers],
  };
}
