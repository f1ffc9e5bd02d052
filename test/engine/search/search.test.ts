// One suite for both engines.
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import {
  assistantMessage,
  durationFromMs,
  ErrorReason,
  Role,
  SearchOrder,
  timestampFromDate,
  toolCall,
  toolResult,
  userMessage,
} from "../../../src/client/node.js";
import { cli } from "../../cli/support.js";
import { hasSharedData, sharedData } from "../../support/needs.js";
import { Random } from "../../support/random.js";
import { engines, marked, nameOf, ownServer, placeFor, searchServer } from "./support.js";

const at = (day: number) => timestampFromDate(new Date(Date.UTC(2020, 0, day)));
const text = (value: string) => [{ kind: { case: "text" as const, value } }];
const numbered = (count: number, make: (index: number) => string) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`m${index}`, make(index)]));

for (const { name, place: kind } of engines) {
  describe.skipIf(!kind.available)(name, () => {
    let place: Awaited<ReturnType<typeof kind.create>>;
    let s: Awaited<ReturnType<typeof searchServer>>;
    beforeAll(async () => {
      place = await kind.create();
      s = await searchServer({ search: place.url });
    });
    beforeEach(async () => {
      await s.reset();
      expect(s.logged).toEqual([]);
    });
    afterAll(async () => {
      await s.close();
      await place.destroy();
    });

    test("words come in any order, a phrase in its own, and the last word may be unfinished", async () => {
      await s.say("c", { a: "From Houston to Denver", b: "Denver, then Houston", c: "Only Houston" });
      expect(await s.found("denver houston")).toEqual(["c/a", "c/b"]);
      expect(await s.found("denver,houston")).toEqual(["c/a", "c/b"]);
      expect(await s.found('"houston to denver"')).toEqual(["c/a"]);
      expect(await s.found("“then houston” denver")).toEqual(["c/b"]);
      expect(await s.found('"denver houston"')).toEqual([]);
      expect(await s.found('"houston to den')).toEqual(["c/a"]);
      expect(await s.found("houston den")).toEqual(["c/a", "c/b"]);
      for (const whole of ["den houston", "houston den ", '"den"']) expect(await s.found(whole)).toEqual([]);
    });

    test.each([
      ["Crème BRÛLÉE", "creme brulee", "[Crème] [BRÛLÉE]"],
      ["cafe\u0301 noir", "CAFÉ", "[cafe\u0301] noir"],
      ["Straße in Łódź", "strasse lodz", "[Straße] in [Łódź]"],
      ["ΟΔΌΣ İstanbul", "οδος istanbul", "[ΟΔΌΣ] [İstanbul]"],
      ["我喜欢吃北京烤鸭。", "烤鸭 喜欢", "我[喜欢]吃北京[烤鸭]。"],
      ["昨日東京タワーに行きました", "ﾀﾜｰ", "昨日東京[タワー]に行きました"],
      ["ฉันชอบกินข้าวผัด", "ข้าว ชอบ", "ฉัน[ชอบ]กิน[ข้าว]ผัด"],
      ["서울에서 만나요", "서울", "[서울에서] 만나요"],
      ["😀😀 user_id=omar_rossi_1241 👍", "rossi_1241 👍", "😀😀 user_id=omar_[rossi_1241] [👍]"],
      ["用GPT4写", "gpt4", "用[GPT4]写"],
      ["2024년 3월에 iPhone을 샀다", "iPhone을 2024년 3월", "[2024년] [3월에] [iPhone을] 샀다"],
      ["50m² of H₂O", "H₂O 50m²", "[50m²] of [H₂O]"],
    ])("%s is found by %s", async (written, query, shown) => {
      await s.say("c", { a: written, other: "鸭烤 欢喜 omar rossi" });
      expect((await s.hits(query)).map(marked)).toEqual([shown]);
    });

    test("nothing that a person types is syntax", async () => {
      await s.say("c", { a: "cats and not dogs", b: "cats" });
      expect(await s.found("cats AND NOT dogs*")).toEqual(["c/a"]);
      expect(await s.found("-cats")).toEqual(["c/a", "c/b"]);
      expect(await s.found("*** !")).toEqual([]);
      const pieces = [
        ..."\"'*:^&|!()<>-+\\%_?$#{}\0\n ",
        "NEAR",
        "OR",
        "words:",
        "<->",
        "ﷺ",
        "½",
        "\u0301",
        "cats",
      ];
      const random = new Random(1);
      for (let round = 0; round < 100; round++) {
        const query = Array.from({ length: 1 + random.below(8) }, () => random.pick(pieces)).join("");
        await expect(s.client.searchMessages({ query }), query).resolves.toBeDefined();
      }
      await s.say("odd", { a: `${pieces.join("")} ${"ﷺ".repeat(200)} ${"x".repeat(5000)} needle` });
      expect(await s.found("needle")).toEqual(["odd/a"]);
    });

    test("a bad request is refused, with its field", async () => {
      await s.say("c", { a: "word", b: "word" });
      const { nextPageToken } = await s.client.searchMessages({ query: "word", pageSize: 1 });
      const { LIMIT_EXCEEDED, INVALID_ARGUMENT } = ErrorReason;
      for (const [request, reason, field] of [
        [{ query: "x".repeat(1025) }, LIMIT_EXCEEDED, "query"],
        [{ query: "x ".repeat(65) }, LIMIT_EXCEEDED, "query"],
        [{ query: "other", pageToken: nextPageToken }, INVALID_ARGUMENT, "page_token"],
        [{ pageToken: "nonsense" }, INVALID_ARGUMENT, "page_token"],
        [{ tag: "a\nb" }, INVALID_ARGUMENT, "tag"],
      ])
        await expect(s.client.searchMessages(request)).rejects.toMatchObject({ reason, detail: { field } });
      expect(await s.found(Array.from({ length: 64 }, (_, index) => `w${index}`).join(" "))).toEqual([]);
    });

    test("it covers titles, text, calls and results, on every fork", async () => {
      const result = JSON.stringify({ note: "line\nzebra" }).replace("}", ',"city":"Z\\u00fcrich"}');
      await s.client.append({
        conversationId: "c",
        create: { title: "Zebra crossing", userId: "ann" },
        messages: [
          userMessage("a zebra?", { id: "asked" }),
          assistantMessage([toolCall("1", "look_up", { animal: "zebra" })], { id: "call" }),
          { ...toolResult("1", result), id: "result" },
          assistantMessage("zebra, said otherwise", { id: "fork", parentId: "asked" }),
          assistantMessage([{ kind: { case: "reasoning", value: { text: "zebra" } } }], { id: "thought" }),
        ],
      });
      expect(await s.found("zebra")).toEqual(["c/asked", "c/call", "c/fork", "c/result", "c/title"]);
      expect(await s.found("look_up")).toEqual(["c/call"]);
      expect(await s.hits("zurich")).toMatchObject([
        { messageId: "result", title: "Zebra crossing", role: Role.TOOL, userId: "ann" },
      ]);
      await s.client.updateConversation({ conversationId: "c", conversation: { title: "Pelican" } });
      expect(await s.found("crossing")).toEqual([]);
      expect(await s.found("pelican")).toEqual(["c/title"]);
    });

    test("a long message is searched throughout, and its snippet shows the words together", async () => {
      const filler = "to be or not ".repeat(6000);
      await s.say("c", { a: `needle ${filler} 😀 the needle, to thread ${filler}` });
      const [hit] = await s.hits("thread needle");
      expect(marked(hit)).toMatch(/^….* 😀 the \[needle\], to \[thread\] to be .*…$/);
      expect(hit.snippet.length).toBeLessThanOrEqual(242);
      expect(await s.found('"to thread"')).toEqual(["c/a"]);
      expect(await s.found('"thread needle"')).toEqual([]);
    });

    test("a long message with a phrase's words apart does not hide its conversation's hit", async () => {
      const apart = `denver to ${"be or not ".repeat(300)}`;
      await s.say("c", { a: "to denver", b: apart, c: apart });
      await s.say("none", { a: apart });
      for (const order of [SearchOrder.BEST, SearchOrder.NEWEST])
        expect(await s.found('"to denver"', { order, onePerConversation: true })).toEqual(["c/a"]);
    });

    test("a message with more different words than an engine holds is still indexed", async () => {
      const words = Array.from({ length: 200_000 }, (_, index) => `w${index.toString(36)}`);
      await s.say("c", { a: `needle ${words.join(" ")}` });
      expect(await s.found("needle")).toEqual(["c/a"]);
    });

    test("each filter narrows a search, and is one by itself", async () => {
      const write = (conversationId, create, messages) =>
        s.client.append({ conversationId, create, messages });
      await write("one", { userId: "ann", tags: ["work", "urgent"], title: "word" }, [
        userMessage("word", { id: "a", createTime: at(1) }),
        assistantMessage("word", { id: "b", createTime: at(2), labels: { rating: "down", seen: "" } }),
      ]);
      await write("two", { userId: "bob", tags: ["workshop"] }, [
        assistantMessage("word", { id: "c", createTime: at(3), labels: { rating: "up" } }),
      ]);
      for (const [filters, expected] of [
        [{ userId: "bob" }, ["two/c"]],
        [{ conversationId: "two" }, ["two/c"]],
        [{ conversationId: "two", userId: "ann" }, []],
        [{ conversationId: "missing" }, []],
        [{ role: Role.ASSISTANT }, ["one/b", "two/c"]],
        [{ labels: { rating: "down", seen: "" } }, ["one/b"]],
        [{ labels: { rating: "up", seen: "" } }, []],
        [{ tag: "work", endTime: at(9) }, ["one/a", "one/b"]],
        [{ startTime: at(2), endTime: at(3) }, ["one/b"]],
      ]) {
        expect(await s.found("word", filters)).toEqual(expected);
        expect(await s.found("", filters)).toEqual(expected);
      }
      expect(await s.ranked("")).toEqual(["two/c", "one/b", "one/a"]);
    });

    test("hits come best or newest first, in pages, and one for each conversation on request", async () => {
      await s.say(
        "rest",
        numbered(12, () => "other things"),
      );
      for (const [conversationId, id, content, day] of [
        ["x", "dense", "fig fig fig", 1],
        ["x", "long", `fig ${"and more ".repeat(40)}`, 4],
        ["y", "short", "a fig tree", 2],
        ["y", "longer", "a fig tree stood in the old garden by the wall", 3],
      ])
        await s.client.append({
          conversationId,
          messages: [userMessage(content, { id, createTime: at(day) })],
        });
      const newest = { order: SearchOrder.NEWEST };
      for (const pageSize of [1, 3, 100]) {
        const ranked = (more) => s.ranked("fig", { pageSize, ...more });
        expect(await ranked({})).toEqual(["x/dense", "y/short", "y/longer", "x/long"]);
        expect(await ranked(newest)).toEqual(["x/long", "y/longer", "y/short", "x/dense"]);
        expect(await ranked({ onePerConversation: true })).toEqual(["x/dense", "y/short"]);
        expect(await ranked({ onePerConversation: true, ...newest })).toEqual(["x/long", "y/longer"]);
      }
      const { nextPageToken: pageToken } = await s.client.searchMessages({
        query: "fig",
        pageSize: 2,
        ...newest,
      });
      await s.say("z", { latest: "fig" });
      const { hits } = await s.client.searchMessages({ query: "fig", pageToken, ...newest });
      expect(hits.map(nameOf)).toEqual(["y/short", "x/dense"]);
    });

    test("a conversation of many steps is indexed whole", async () => {
      await s.say(
        "c",
        numbered(700, (index) => `item n${index}`),
      );
      expect(await s.ranked("item", { pageSize: 100, order: SearchOrder.NEWEST })).toEqual(
        Array.from({ length: 700 }, (_, index) => `c/m${699 - index}`),
      );
    });

    test("a reply is found once it has ended", async () => {
      await s.say("c", { a: "hello" });
      const reply = await s.client.startReply({ conversationId: "c" });
      reply.text("a streamed ans");
      expect(await s.found("hello")).toEqual(["c/a"]);
      reply.text("wer");
      await reply.finish();
      expect((await s.hits("answer")).map(marked)).toEqual(["a streamed [answer]"]);
    });

    test("what is deleted, expired, erased, purged or given away is no hit", async () => {
      for (const id of ["deleted", "erased", "given"]) await s.say(id, { a: "secret" }, { userId: "ann" });
      await s.say("expired", { a: "secret" }, { userId: "ann", ttl: durationFromMs(60_000) });
      await s.say("purged", { a: "secret" }, { userId: "bob" });
      expect(await s.found("secret")).toHaveLength(5);
      s.clock.advance(61_000);
      expect(await s.found("secret")).toHaveLength(4);
      await s.client.deleteConversation({ conversationId: "deleted" });
      await s.say("deleted", { a: "reborn" });
      await s.client.replaceMessages({
        conversationId: "erased",
        erase: true,
        messages: [userMessage("new", { id: "b" })],
      });
      await s.client.purge({ userId: "bob" });
      await s.client.updateConversation({ conversationId: "given", conversation: { userId: "cy" } });
      expect(await s.found("secret")).toEqual(["given/a"]);
      expect(await s.found("secret", { userId: "ann" })).toEqual([]);
      expect(await s.found("secret", { userId: "cy" })).toEqual(["given/a"]);
      expect(await s.found("")).toEqual(["deleted/a", "erased/b", "given/a"]);
    });

    test("a branch has what it inherited and no more, even when its source is gone", async () => {
      await s.say("source", { a: "plum", off: "plum" });
      await s.client.append({
        conversationId: "source",
        messages: [userMessage("plum", { id: "b", parentId: "a" })],
      });
      await s.client.branch({ conversationId: "source", newConversationId: "branch" });
      await s.say("source", { later: "plum" });
      await s.say("branch", { own: "plum" });
      const inBranch = ["branch/a", "branch/b", "branch/own"];
      expect(await s.found("plum")).toEqual([
        ...inBranch,
        "source/a",
        "source/b",
        "source/later",
        "source/off",
      ]);
      await s.client.branch({ conversationId: "branch", newConversationId: "twig" });
      await s.client.updateConversation({ conversationId: "twig", conversation: { userId: "bob" } });
      await s.client.deleteConversation({ conversationId: "source" });
      await s.client.sweep({});
      const inTwig = ["twig/a", "twig/b", "twig/own"];
      expect(await s.found("plum")).toEqual([...inBranch, ...inTwig]);
      await s.client.deleteConversation({ conversationId: "branch" });
      await s.client.sweep({});
      expect(await s.found("plum", { userId: "bob" })).toEqual(inTwig);
    });

    test("many branches do not index their inherited messages again", async () => {
      await s.say(
        "b0",
        numbered(100, (index) => `n${index} `),
      );
      await s.found("n0");
      const before = await s.metric("indexed_texts_total");
      for (let index = 1; index <= 20; index++) {
        await s.client.branch({
          conversationId: `b${index - (index % 2 ? 1 : index)}`,
          newConversationId: `b${index}`,
        });
        await s.say(`b${index}`, { [`own${index}`]: "own" });
      }
      expect(await s.found("n42")).toHaveLength(21);
      expect((await s.metric("indexed_texts_total")) - before).toBeLessThanOrEqual(100 + 2 * 20);
    });

    test("an update changes one conversation's hits, and a redaction those of all that share the message", async () => {
      const update = (conversationId: string, message) => s.client.updateMessage({ conversationId, message });
      const branch = (newConversationId: string) =>
        s.client.branch({ conversationId: "source", newConversationId });
      await s.say("source", { a: "first", b: "draft", c: "private" });
      await s.found("draft");
      await update("source", { id: "b", parts: text("old") });
      await branch("earlier");
      expect(await s.found("old")).toEqual(["earlier/b", "source/b"]);
      await update("source", { id: "b", parts: text("new"), labels: { rating: "up" } });
      await branch("later");
      await update("earlier", { id: "a", parts: text("changed") });
      expect(await s.found("old")).toEqual(["earlier/b"]);
      expect(await s.found("new", { labels: { rating: "up" } })).toEqual(["later/b", "source/b"]);
      expect(await s.found("first")).toEqual(["later/a", "source/a"]);
      expect(await s.found("changed")).toEqual(["earlier/a"]);

      await s.client.redactMessage({ conversationId: "later", messageId: "c" });
      await s.client.redactMessage({ conversationId: "later", messageId: "b", parts: text("removed") });
      for (const word of ["private", "old", "new", "draft"]) expect(await s.found(word)).toEqual([]);
      expect(await s.found("removed")).toEqual(["earlier/b", "later/b", "source/b"]);
      expect(await s.found("", { conversationId: "source" })).toEqual(["source/a", "source/b"]);
    });

    test("reindexing a tenant, or everything, gives the same hits", async () => {
      await s.say("c", { a: "pear", b: "pear" });
      await s.client.branch({ conversationId: "c", newConversationId: "d", fromMessageId: "a" });
      const expected = await s.found("pear");
      for (const args of [["--tenant", "default"], []]) {
        const before = await s.metric("indexed_texts_total");
        const { stderr } = await cli(s.url, ["reindex", ...args]);
        expect(stderr).toBe("Indexed 2 conversations with 3 messages.\n");
        expect(await s.metric("indexed_texts_total")).toBeGreaterThanOrEqual(before + 2);
        expect(await s.found("pear")).toEqual(expected);
      }
    });
  });
}

test.skipIf(!hasSharedData() || !engines.every(({ place }) => place.available))(
  "both engines find the same in real airline conversations",
  async () => {
    const file = `${sharedData}tau-airline.openai-chat.jsonl`;
    const store = await placeFor(engines[0].place);
    const servers = [];
    for (const { place } of engines) servers.push(await ownServer({ store, search: await placeFor(place) }));
    expect((await cli(servers[0].url, ["import", file])).code).toBe(0);
    for (const query of ["XEWRD9", "omar_rossi_1241", "compensation", "Houston denver"]) {
      const [hits, others] = await Promise.all(servers.map((each) => each.hits(query, { pageSize: 100 })));
      expect(hits.length, query).toBeGreaterThan(0);
      expect(others.map(nameOf).sort()).toEqual(hits.map(nameOf).sort());
      for (const hit of hits) expect(marked(hit)).toMatch(new RegExp(`\\[(${query.replace(" ", "|")})`, "i"));
    }
  },
);
