import { readFile } from "node:fs/promises";
import { expect, onTestFinished, test } from "vitest";
import { assistantMessage, attachmentPart, createTurnstore, userMessage } from "../../../src/client/index.js";
import {
  button,
  client,
  inView,
  open,
  ownServer,
  page,
  pixel,
  recordRequests,
  see,
  server,
  tools,
  until,
  usePhone,
} from "../harness.js";

/** A valid image of a size that is stored as an attachment. */
const largeImage = (fill) => Buffer.concat([pixel, Buffer.alloc(70_000, fill)]);
const media = (source) => ({ kind: { case: "media", value: { mediaType: "image/png", source } } });
const loadedImages = (within = page) =>
  within.locator("main img").evaluateAll((images) => images.filter((image) => image.naturalWidth).length);

/** A WAV file of 8,000 one-byte samples a second. */
function sound(seconds) {
  const file = Buffer.alloc(44 + 8000 * seconds, 128);
  file.write("RIFF....WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data", "latin1");
  file.writeUInt32LE(file.length - 8, 4);
  file.writeUInt32LE(file.length - 44, 40);
  return file;
}

/** A WebM file of a few frames, which the browser records. */
async function clip() {
  const bytes = await page.evaluate(async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 640, height: 48 });
    const pen = canvas.getContext("2d");
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType: "video/webm" });
    const chunks = [];
    recorder.ondataavailable = ({ data }) => data.size && chunks.push(data);
    recorder.start(20);
    for (let frame = 0; chunks.length < 3; frame++) {
      pen.fillRect(frame, 0, 1, 48);
      await new Promise(requestAnimationFrame);
    }
    await new Promise((resolve) => Object.assign(recorder, { onstop: resolve }).stop());
    return [...new Uint8Array(await new Blob(chunks).arrayBuffer())];
  });
  return Buffer.from(bytes);
}

async function post(conversationId, ...files) {
  const uploads = await Promise.all(files.map(([bytes, mediaType]) => client.upload(bytes, { mediaType })));
  await client.append({ conversationId, messages: [userMessage(uploads.map(attachmentPart))] });
  return uploads;
}

export function attachmentTests() {
  test("loads each kind of attachment only when it is seen, whatever the server's public address", async () => {
    const { url } = await ownServer({ publicUrl: "http://127.0.0.1:1/elsewhere" });
    const client = createTurnstore({ url });
    const upload = await client.upload(pixel, { mediaType: "image/png", filename: "<i>.png" });
    const report = await client.upload(Buffer.from("<script>1</script>"), {
      mediaType: "text/html",
      filename: "report.html",
    });
    const generated = {
      json: JSON.stringify({ type: "image_generation_call", result: largeImage(3).toString("base64") }),
    };
    await client.append({
      conversationId: "files",
      messages: [
        userMessage([
          attachmentPart(upload),
          media({ case: "data", value: new Uint8Array(largeImage(1)) }),
          media({ case: "url", value: `data:image/png;base64,${largeImage(2).toString("base64")}` }),
          { kind: { case: "opaque", value: generated } },
          attachmentPart(report),
        ]),
        assistantMessage(`${"Line\n\n".repeat(60)}The end`),
      ],
    });
    const requests = recordRequests();
    const chain = page.waitForResponse("**/GetChain*");
    await page.goto(`${url}/#/c/files`);
    expect((await (await chain).body()).length).toBeLessThan(5000);
    await until(() => inView(page.getByText("The end"))).toBe(true);
    await see(/^Live$/);
    // Its row is drawn, above the screen.
    await see("<i>.png");
    expect(requests.filter((url) => /attachment/i.test(url))).toEqual([]);

    await page.keyboard.press("g");
    await until(loadedImages).toBe(4);
    expect(requests.join()).not.toContain(`/attachments/${report.id}`);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button("Download", page.locator(".attachment").filter({ hasText: "report.html" })).click(),
    ]);
    expect(download.suggestedFilename()).toBe("report.html");
    expect(await readFile(await download.path(), "utf8")).toBe("<script>1</script>");
  });

  test("plays audio and video, and says so of a file that is neither", async () => {
    await usePhone();
    await page.goto(server.url);
    await post("players", [sound(60), "audio/wav"], [await clip(), "video/webm"], [pixel, "audio/mpeg"]);
    await open("players");
    await see("could not be shown");
    const audio = page.locator("audio");
    await until(() => audio.evaluate(({ duration }) => duration)).toBe(60);
    await audio.evaluate((player) => Object.assign(player, { muted: true, currentTime: 50 }).play());
    await until(() => audio.evaluate(({ currentTime }) => currentTime)).toBeGreaterThan(50);
    const video = page.locator("video");
    await until(() => video.evaluate(({ videoWidth }) => videoWidth)).toBe(640);
    expect((await video.boundingBox()).width).toBeLessThan(360);
  });

  test("shows a very large image when asked, even after its URL has expired", async () => {
    const [{ id }] = await post("poster", [Buffer.concat([pixel, Buffer.alloc(20_000_000)]), "image/png"]);
    const tab = await tools.browser.newPage();
    onTestFinished(() => tab.close());
    await tab.clock.install();
    const fetched: string[] = [];
    await tab.route(`**/attachments/${id}*`, (route) =>
      fetched.push(route.request().url()) === 1 ? route.fulfill({ status: 403 }) : route.continue(),
    );
    const signing = tab.waitForResponse("**/GetAttachment*");
    await tab.goto(`${server.url}/#/c/poster`);
    await (await signing).finished();
    await see(/^Live$/, tab);
    await tab.clock.fastForward("02:00:00");
    expect(fetched).toEqual([]);
    await button("Show", tab).click();
    await until(() => loadedImages(tab)).toBe(1);
  });

  test("runs no script of an attachment, in the page or at the file's own address", async () => {
    const script = "<script>localStorage.ran = true</script>";
    const svg = Buffer.from(`<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">${script}</svg>`);
    const html = (type) => [Buffer.from(`<!doctype html><title>${type}</title>${script}`), type];
    const files = await post(
      "scripts",
      [svg, "image/svg+xml"],
      ...["text/html", "text/plain", "image/png"].map(html),
    );
    await open("scripts");
    await until(loadedImages).toBe(1);
    await see("could not be shown");
    const tab = await page.context().newPage();
    onTestFinished(() => tab.close());
    const outcomes: string[] = [];
    for (const { id } of files) {
      const opening = tab.goto(await client.attachmentUrl(id));
      outcomes.push(await opening.then(() => "shown", String));
    }
    const download = expect.stringMatching(/Download is starting|ERR_ABORTED/);
    expect(outcomes).toEqual([download, download, "shown", "shown"]);
    expect(await page.evaluate(() => localStorage.ran)).toBeUndefined();
  });
}
