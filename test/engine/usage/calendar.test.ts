import { expect, test } from "vitest";
import { Calendar } from "../../../src/engine/usage/calendar.js";
import { DAY_MS, QUARTER_MS } from "../../../src/engine/usage/periods.js";

test.each([
  ["America/Santiago", "2024-04-07"],
  ["America/Santiago", "2024-09-08"],
  ["America/Havana", "2024-11-03"],
  ["Australia/Lord_Howe", "2024-10-06"],
  ["Pacific/Apia", "2011-12-30"],
  ["America/St_Johns", "1970-01-03"],
])("days in %s around %s are those that Intl gives", (timeZone, date) => {
  const [calendar, format] = [new Calendar(timeZone), new Intl.DateTimeFormat("sv", { timeZone })];
  const times = Array.from({ length: 400 }, (_, at) => Date.parse(date) - 2 * DAY_MS + at * QUARTER_MS);
  expect(times.map((time) => calendar.dayAt(time))).toEqual(times.map((time) => format.format(time)));
});
