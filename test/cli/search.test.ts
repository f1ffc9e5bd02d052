import { expect, test } from "vitest";
import { assistantMessage, timestampFromDate, userMessage } from "../../src/client/node.js";
import { setUp, valuesOf } from "./support.js";

const context = setUp();

async function write() {
  const createTime = timestampFromDate(new Date("2020-06-15T12:00Z"));
  await context.server.client.append({
    conversationId: "trip",
    create: { title: "To \x1b[31mDenver", userId: "ann" },
    messages: [
      userMessage("😀 Fly me\nfrom Houston\x07", { id: "q", createTime }),
      assistantMessage("Houston it is", { id: "a", labels: { rating: "down", 'a="\\': "b=c" } }),
    ],
  });
  await context.server.client.sweep({});
  while ((await context.server.client.searchMessages({})).indexBehind);
}

test("it shows each hit with its matches marked, and controls as text", async () => {
  await write();
  const { stdout, stderr } = await context.cli(["search", "houston", "fly"]);
  expect(stdout).toMatch(
    /^trip {2}To \\u001b\[31mDenver · user q · 2020-06-1\d\n {2}😀 Fly me from Houston\\u0007\n$/,
  );
  expect(stderr).toBe("");
  const coloured = await context.cli(["search", "fly"], { columns: 80 });
  expect(coloured.stdout).toContain("😀 \x1b[33mFly\x1b[39m me");
  expect((await context.cli(["search", "nowhere"])).stderr).toBe("Nothing matches.\n");
});

test.each([
  ["houston --newest", ["a", "q"]],
  ["houston --newest -n 1", ["a"]],
  ["houston --newest --one-per-conversation", ["a"]],
  ["--label rating=down", ["a"]],
  [String.raw`--label "a=\"\\"=b=c`, ["a"]],
  ["--role user --user ann --conversation trip", ["q"]],
  ["--since 2020-06-15 --before 2020-06-16", ["q"]],
  ["--tag none", []],
])("search %s", async (args, ids) => {
  await write();
  const { stdout } = await context.cli(["search", "--json", ...args.split(" ")]);
  expect(valuesOf(stdout).map(({ messageId }) => messageId)).toEqual(ids);
});

test("it says when there are more hits, and --all pages through them", async () => {
  const messages = Array.from({ length: 130 }, () => userMessage("again"));
  await context.server.client.append({ conversationId: "c", messages });
  await write();
  expect((await context.cli(["search", "again"])).stderr).toBe(
    "These are the first 20. --all shows the rest.\n",
  );
  expect(valuesOf((await context.cli(["search", "again", "--all", "--json"])).stdout)).toHaveLength(130);
});

test.each(["--label rating", "--since yesterday", "--before 2030-02-31"])("%s is refused", async (args) => {
  expect(await context.cli(["search", ...args.split(" ")])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("Give "),
  });
});
