import { create } from "@bufbuild/protobuf";
import {
  type GetUsageRequest,
  type GetUsageResponse,
  GetUsageResponseSchema,
  UsageGroup,
  UsageTotalsSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { pageSize } from "../../domain/checks.js";
import type { ModelUsage } from "../../domain/records.js";
import { plus, totalsOf, totalsOfModel } from "../../domain/usage.js";
import { badToken, PageBudget } from "../records/paging.js";

const MAX_ROWS = 10_000;
/** Sorts before any character of a day or a user's id. */
const SEPARATOR = "\0";
const ROW_KEY = /^(\d{4}-\d\d-\d\d)?\0[^\0]*\0/;

interface Row {
  readonly day: string;
  readonly userId: string;
  usage: ModelUsage;
}

/** Sums usage into one page of rows and a total. Its memory depends on the page's size, not on the report's. */
export class Report {
  damaged = false;
  readonly #byUser: boolean;
  readonly #byModel: boolean;
  readonly #pageSize: number;
  readonly #byModelTotals = new Map<string, ModelUsage>();
  #rows = new Map<string, Row>();
  /** The page's rows have keys between these. */
  readonly #after: string;
  #before: string | undefined;

  constructor({ groupBy, pageToken, pageSize: asked }: GetUsageRequest) {
    this.#byUser = groupBy.includes(UsageGroup.USER);
    this.#byModel = groupBy.includes(UsageGroup.MODEL);
    this.#pageSize = groupBy.length > 0 ? pageSize(asked, MAX_ROWS, MAX_ROWS) : 0;
    this.#after = Buffer.from(pageToken, "base64url").toString();
    if (pageToken && !ROW_KEY.test(this.#after)) throw badToken("page_token");
  }

  /** `day` is empty unless the report is by day. */
  add(day: string, user: string, usage: readonly ModelUsage[]): void {
    const userId = this.#byUser ? user : "";
    for (const sums of usage) {
      this.#addToTotal(sums);
      const key = day + SEPARATOR + userId + SEPARATOR + (this.#byModel ? sums.model : "");
      if (this.#pageSize === 0 || key <= this.#after || (this.#before && key >= this.#before)) continue;
      const row = this.#rows.get(key);
      if (row) row.usage = plus(row.usage, sums);
      else this.#rows.set(key, { day, userId, usage: sums });
      if (this.#rows.size > 2 * this.#pageSize) this.#dropLaterPages();
    }
  }

  #addToTotal(sums: ModelUsage): void {
    const totals = this.#byModelTotals;
    const model = totals.has(sums.model) || totals.size < limits.modelsInReport ? sums.model : "";
    const known = totals.get(model);
    totals.set(model, known ? plus(known, sums) : { ...sums, model });
  }

  #dropLaterPages(): void {
    const rows = [...this.#rows].sort(([a], [b]) => (a < b ? -1 : 1));
    this.#before = rows[this.#pageSize]?.[0] ?? this.#before;
    this.#rows = new Map(rows.slice(0, this.#pageSize));
  }

  response(): GetUsageResponse {
    this.#dropLaterPages();
    const total = totalsOf([...this.#byModelTotals.values()].sort((a, b) => (a.model < b.model ? -1 : 1)));
    const response = create(GetUsageResponseSchema, { total, damaged: this.damaged });
    const budget = new PageBudget();
    budget.takeMessage(UsageTotalsSchema, total);
    let last = "";
    for (const [key, { day, userId, usage }] of this.#rows) {
      const row = Object.assign(totalsOfModel(usage), {
        day,
        userId,
        model: this.#byModel ? usage.model : "",
      });
      if (!budget.takeMessage(UsageTotalsSchema, row)) break;
      response.rows.push(row);
      last = key;
    }
    if (this.#before || response.rows.length < this.#rows.size)
      response.nextPageToken = Buffer.from(last).toString("base64url");
    return response;
  }
}
