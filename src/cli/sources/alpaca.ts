import { Role } from "../../common/api.js";
import type { Input } from "../../formats/input.js";
import { chain } from "./assemble.js";
import { replyParts, textParts } from "./content.js";
import { Columns, holdsList, readRow } from "./dataset.js";
import type { Source } from "./source.js";
import { asText, unquote } from "./values.js";

// A row of an instruction data set: `instruction`, `input` and `output`, or Dolly's `context` and `response`.

const isText = (row: Input, key: string) => row.get(key).text !== undefined;
const question = (text: string) => ({ role: Role.USER, parts: textParts(text) });
const answer = (text: Input) => ({ role: Role.ASSISTANT, parts: replyParts(asText(text)) });

export const document: Source["document"] = {
  // A body of the Responses API has an `input` too, but never a text as `output`.
  matches: (row) =>
    !row.has("messages", "contents") &&
    (isText(row, "instruction") || (isText(row, "input") && isText(row, "output"))),
  read(row, notes) {
    const columns = new Columns(row, notes);
    const history = unquote(columns.take(["history"], holdsList)).items.flatMap((pair) => {
      const [asked, answered] = pair.items;
      return asked && answered
        ? [question(asText(asked)), answer(answered)]
        : pair.expected("a question and its answer");
    });
    const prompt = [columns.take(["instruction"]), columns.take(["input", "context"])]
      .map(asText)
      .filter(Boolean)
      .join("\n");
    const output = columns.take(["output", "response"]);
    const turns = chain([...history, question(prompt), ...(output.present ? [answer(output)] : [])]);
    return readRow(columns, turns, answer, notes);
  },
};
