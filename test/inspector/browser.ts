import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { buildInspector } from "../../scripts/build-inspector.mjs";

// The headless shell comes first, since it has no browser window to draw.
export const chromiumPath = ["chromium-headless-shell", "chromium", "chromium-browser"]
  .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
  .find((path) => existsSync(path));

/** A browser that makes no connections of its own. */
export const launchBrowser = () =>
  chromium.launch({
    executablePath: chromiumPath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      // Starting a renderer for each page load is most of what that load costs.
      "--process-per-site",
      // An animated scroll ends early when a list corrects its offset, which depends on timing.
      "--disable-smooth-scrolling",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });

/** A browser, and a fresh build of the inspector to serve to it. */
export async function startBrowser() {
  const folder = await mkdtemp(join(tmpdir(), "turnstore-inspector-"));
  const inspectorDir = join(folder, "inspector");
  const [browser] = await Promise.all([launchBrowser(), buildInspector(inspectorDir)]);
  const close = async () => {
    await browser.close();
    await rm(folder, { recursive: true, force: true });
  };
  return { browser, folder, inspectorDir, close };
}
